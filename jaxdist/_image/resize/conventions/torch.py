"""PyTorch's `torch.nn.functional.interpolate`."""

from jax.core import min_dim

from jaxdist._image.filters import Array
from jaxdist._image.resize import rules
from jaxdist._image.resize.band import Axis, Band
from jaxdist._image.resize.conventions import common, picking
from jaxdist._image.resize.conventions.picking import Sizes, in_float32
from jaxdist._image.resize.coordinates import Line, as_value, corners
from shape_poly import Dim


def _corner(outputs: Array, sizes: Sizes) -> Array:
    return in_float32(in_float32(outputs) * in_float32(sizes.stride))


def _nearest(axis: Axis, outputs: Array) -> Band:
    """Copy the pixel under each lower border, but ignore a factor that just doubles the size."""
    band = picking.nearest(axis, outputs, _corner)
    if axis.factor is None:
        return band
    doubles = as_value(axis.n_out - 2 * axis.n_in, outputs) == 0
    pixel = outputs.__array_namespace__().where(doubles, outputs // 2, band.first)
    return rules.copying(axis, pixel, band.radius + 1, is_exact=False)


def _adaptive_pool(axis: Axis, outputs: Array) -> Band:
    """Weigh equally every pixel that the output touches."""
    band = rules.area(axis, outputs)
    return band._replace(weigh=lambda pixels: axis.real(band.weigh(pixels) != 0))


def _antialiased_corners(n_in: Dim, n_out: Dim) -> Line:
    """The spacing of `corners` with the offset of `half_pixel`, so that no corner is aligned."""
    span, steps, _ = corners(n_in, n_out)
    return Line(span, steps, span * min_dim(n_out - 1, 1) - steps)


CONVENTION = common.Convention(
    antialias=False,
    plain={
        "nearest": _nearest,
        "nearest-exact": common.NEAREST_IN_FLOAT32,
        "linear": common.PLAIN["linear"],
        "cubic": common.SHARP_CUBIC,
        "cubic-pytorch": common.SHARP_CUBIC,
        "area": _adaptive_pool,
    },
    antialiased={
        **common.only(common.ANTIALIASED, "linear", "cubic", "lanczos3"),
        "cubic-pytorch": common.ANTIALIASED["cubic"],
    },
    aligns=("linear", "cubic", "cubic-pytorch"),
    antialiased_corners=_antialiased_corners,
    ignores_factor=[_adaptive_pool],
    skips_same_size=[_nearest, common.PLAIN["linear"], *common.ANTIALIASED.values()],
)
