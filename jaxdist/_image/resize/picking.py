"""The pixels that other libraries pick where an output lies on a border, by their own rounding.

Each works on a row of outputs: in NumPy at concrete sizes, and else in float64 inside the program.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image.filters import Array
from jaxdist._image.resize.coordinates import LONGEST_AXIS
from shape_poly._tracing.numbers.float64 import divide, multiply, rounded


class Sizes(NamedTuple):
    """An axis in float64. `factor` places the outputs if it is given."""

    n_in: Any
    n_out: Any
    factor: float | None

    @property
    def stride(self) -> Any:
        """The input pixels from one output to the next."""
        return np.float64(1 / self.factor) if self.factor else divide(self.n_in, self.n_out)


def in_float32(value: Any) -> Any:
    """Round to float32 and stay in float64. XLA would drop a pair of conversions."""
    is_traced = isinstance(value, jax.Array)
    return lax.reduce_precision(value, 8, 23) if is_traced else np.float64(np.float32(value))


def corner_in_float32(outputs: Array, sizes: Sizes) -> Array:
    return in_float32(in_float32(outputs) * in_float32(sizes.stride))


def centre_in_float32(outputs: Array, sizes: Sizes) -> Array:
    return in_float32(in_float32(in_float32(outputs) + 0.5) * in_float32(sizes.stride))


def opencv_corner(outputs: Array, sizes: Sizes) -> Array:
    return outputs * divide(np.float64(1), sizes.factor or divide(sizes.n_out, sizes.n_in))


def pillow_centre(outputs: Array, sizes: Sizes) -> Array:
    """Pillow adds up the strides one by one, so its rounding errors add up too."""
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


def pillow_box(outputs: Array, sizes: Sizes) -> tuple[Array, Array]:
    """Return the first pixel whose centre each output covers, and the one after the last."""
    xp, stride = outputs.__array_namespace__(), sizes.stride
    width, centres = xp.maximum(stride, 1), multiply(outputs + 0.5, stride)
    half = multiply(width, np.float64(0.5))
    low, high = (xp.trunc(rounded(centres + side) + 0.5) for side in (-half, half))

    def is_covered(pixel: Array) -> Array:
        distance = (rounded(pixel - centres) + 0.5) * divide(np.float64(1), width)
        return (distance > -0.5) & (distance <= 0.5)

    return xp.where(is_covered(low), low, low + 1), xp.where(is_covered(high - 1), high, high - 1)
