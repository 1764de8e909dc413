"""Pillow's `Image.resize`, with its fixed-point arithmetic for bytes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from jaxdist._image.filters import Array
from jaxdist._image.resize.band import Axis, Band, Rule
from jaxdist._image.resize.conventions import common, picking
from jaxdist._image.resize.conventions.picking import Sizes
from jaxdist._image.resize.coordinates import LONGEST_AXIS, Line, as_value
from shape_poly import Dim
from shape_poly._tracing.numbers.float64 import divide, multiply, rounded

FRACTION_BITS = 22  # of the weights for 8-bit images


def centre(outputs: Array, sizes: Sizes) -> Array:
    """Return each output's centre. Pillow adds up the strides, and so their rounding errors."""
    if isinstance(outputs, np.ndarray):
        strides = np.full(outputs.shape, sizes.stride)
        strides[..., 0] /= 2
        return np.cumsum(strides, -1)
    most = sizes.n_out if isinstance(sizes.n_out, np.generic) else LONGEST_AXIS
    return _running_sum(outputs, jnp.asarray(sizes.stride), int(most).bit_length() + 3)


@jax.jit(static_argnums=2)
def _running_sum(counts: jax.Array, stride: jax.Array, binades: int) -> jax.Array:
    """Return `stride / 2 + stride + ...`, rounded at each of `counts` additions.

    Between two powers of two, each addition but the first adds the same rounded stride.
    """

    def binade(_: int, carry: Any) -> Any:
        index, first, top, sums = carry
        second = rounded(first + stride)
        step = rounded(rounded(second + stride) - second)
        later = jnp.where(counts == index, first, second + multiply(counts - index - 1, step))
        rest = jnp.rint((top - second) / step)
        rest = jnp.maximum(jnp.where(second + multiply(rest, step) < top, rest + 1, rest), 0)
        after = jnp.where(rest > 0, second + multiply(rest - 1, step), first) + stride
        is_empty = first >= top
        following = jnp.where(is_empty, index, index + 1 + rest), jnp.where(is_empty, first, after)
        return *following, 2 * top, jnp.where(counts >= index, later, sums)

    start = multiply(stride, np.float64(0.5))
    top = lax.reduce_precision(start, 11, 0)  # the nearest power of two
    return lax.fori_loop(0, binades, binade, (0 * start, start, top, 0 * counts))[-1]


def covered(outputs: Array, sizes: Sizes) -> tuple[Array, Array]:
    """Return the first pixel whose centre each output covers, and the one after the last."""
    xp, stride = outputs.__array_namespace__(), sizes.stride
    width, centres = xp.maximum(stride, 1), multiply(outputs + 0.5, stride)
    half = multiply(width, np.float64(0.5))
    low, high = (xp.trunc(rounded(centres + side) + 0.5) for side in (-half, half))

    def is_covered(pixel: Array) -> Array:
        distance = (rounded(pixel - centres) + 0.5) * divide(np.float64(1), width)
        return (distance > -0.5) & (distance <= 0.5)

    return xp.where(is_covered(low), low, low + 1), xp.where(is_covered(high - 1), high, high - 1)


def _box(axis: Axis, outputs: Array) -> Band:
    """Weigh equally every pixel whose centre the output covers."""
    count = axis.covering(1) + 1
    first, stop = picking.picked(axis, outputs, covered)  # rounding decides a centre on a border

    def weigh(pixels: Array) -> Array:
        return axis.real((pixels >= first) & (pixels < stop))

    return Band(first, count, weigh, 1, is_exact=False)


def in_fixed_point(normalized_rule: Rule, axis: Axis, outputs: Array) -> Band:
    """Return rows with integer weights, which Pillow rounds from float64."""
    line = axis.line
    if not isinstance(outputs, np.ndarray):  # A size has to become a value without x64.
        line = Line(*(n if type(n) is int else as_value(n, outputs) for n in line))
    wide = axis._replace(line=line, dtype=np.dtype(float), widest=axis.widest or axis.line)
    with jax.enable_x64():
        band = normalized_rule(wide, outputs)

    @jax.enable_x64()
    def weigh(pixels: Array) -> Array:
        weights = band.weigh(pixels)
        xp = weights.__array_namespace__()
        return xp.trunc(weights * 2**FRACTION_BITS + xp.sign(weights) / 2).astype(np.int32)

    return band._replace(weigh=weigh)


def from_fixed_point(sums: jax.Array) -> jax.Array:
    return (sums + (1 << FRACTION_BITS - 1)) >> FRACTION_BITS


def _order(losses: Sequence[Dim]) -> Dim:
    """Pillow 13 starts with the width, unless the height loses more than twice as many pixels."""
    return losses[0] - 2 * max_dim(losses[1], 0) if len(losses) == 2 else 0


_nearest = partial(picking.nearest, picker=centre)

CONVENTION = common.Convention(
    antialias=True,
    plain={"nearest": _nearest},
    antialiased={
        "nearest": _nearest,
        **common.only(common.ANTIALIASED, "linear", "cubic", "lanczos3"),
        "area": _box,
    },
    fixed_point_order=_order,
)
