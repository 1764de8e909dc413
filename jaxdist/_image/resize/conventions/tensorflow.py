"""TensorFlow's `tf.image.resize`."""

import numpy as np

from jaxdist._image import filters
from jaxdist._image.filters import Array
from jaxdist._image.resize import rules
from jaxdist._image.resize.band import Axis, Band
from jaxdist._image.resize.conventions import common, picking


def _cubic(axis: Axis, outputs: Array) -> Band:
    """Interpolate at float32 positions rounded to 1/1024 of a pixel, the step of a lookup table."""
    xp = outputs.__array_namespace__()
    centres = picking.picked(axis, outputs, picking.centre_in_float32, np.float32)
    positions = axis.real(xp.rint(centres * 1024) / 1024 - 0.5)
    first = xp.floor(positions).astype(outputs.dtype) - 1
    fraction = positions - xp.floor(positions)

    def weigh(pixels: Array) -> Array:
        return filters.cubic(axis.real(first + 1 - pixels) + fraction, coefficient=-0.5)

    return Band(first, 4, weigh, 2 + picking.float32_radius(axis), is_exact=False)


CONVENTION = common.Convention(
    antialias=False,
    plain={
        "nearest": common.NEAREST_IN_FLOAT32,
        **common.only(common.PLAIN, "linear", "lanczos3", "lanczos5"),
        "cubic": _cubic,
        "area": rules.area,
    },
    antialiased={
        "nearest": common.NEAREST_IN_FLOAT32,
        **common.only(common.ANTIALIASED, "linear", "cubic", "lanczos3", "lanczos5"),
        "area": rules.area,
    },
)
