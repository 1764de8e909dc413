"""`jax.image.resize`, with the methods and options that `resize` adds to it."""

from jaxdist._image.resize import rules
from jaxdist._image.resize.conventions import common

CONVENTION = common.Convention(
    antialias=True,
    plain={
        "nearest": rules.nearest,
        "nearest-exact": common.NEAREST_IN_FLOAT32,
        **common.PLAIN,
        "cubic-pytorch": common.SHARP_CUBIC,
        "area": rules.area,
    },
    antialiased={
        "nearest": rules.nearest,
        "nearest-exact": common.NEAREST_IN_FLOAT32,
        **common.ANTIALIASED,
        "cubic-pytorch": common.ANTIALIASED["cubic"],
        "area": rules.area,
    },
    aligns=("nearest", *common.FILTERS, "cubic-pytorch", "area"),
)
