"""OpenCV's `cv2.resize`."""

from functools import partial

import numpy as np

from jaxdist._image.filters import Array
from jaxdist._image.resize import rules
from jaxdist._image.resize.band import Axis, Band
from jaxdist._image.resize.conventions import common, picking
from jaxdist._image.resize.coordinates import as_value
from shape_poly._tracing.numbers.float64 import divide


def corner(outputs: Array, sizes: picking.Sizes) -> Array:
    return outputs * divide(np.float64(1), sizes.factor or divide(sizes.n_out, sizes.n_in))


def _growing_area(axis: Axis, outputs: Array) -> Band:
    """Give the first pixel that the output covers its share, and the next one all the rest."""
    xp = outputs.__array_namespace__()
    whole, rest, unit = axis.line.borders().split(outputs)
    picked = picking.nearest(axis, outputs, corner)
    total = as_value(2 * axis.line.span, whole)
    share = xp.where(picked.first == whole, xp.minimum(unit - rest, total), total)

    def weigh(pixels: Array) -> Array:
        tap = pixels - picked.first
        return axis.real(xp.where(tap == 0, share, xp.where(tap == 1, total - share, 0)))

    return Band(picked.first, 2, weigh, picked.radius, repeat_edge=True, is_exact=False)


CONVENTION = common.Convention(
    antialias=False,
    plain={
        "nearest": partial(picking.nearest, picker=corner),
        "linear": common.PLAIN["linear"],
        "cubic": common.SHARP_CUBIC,
        "lanczos4": partial(common.PLAIN["lanczos4"], repeat_edge=True),
        "area": rules.area,
    },
    antialiased={"area": rules.area},
    when_growing={"area": _growing_area},
    rounds_size=True,
    skips_same_shape=True,
)
