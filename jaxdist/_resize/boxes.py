"""From a traced box to the pixels and weights of each output, by the rules of `resize`."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from jaxdist._core.dtypes import working_dtype
from jaxdist._core.fusion import computed_once
from jaxdist._resize import band
from jaxdist._resize.coordinates import Line, as_value, half_pixel
from jaxdist._resize.taps import Axis, Taps, window
from shape_poly import Dim

LONGEST_SIDE = 2**24  # float32 holds every whole number up to here


class BoxLine(NamedTuple):
    """A `Line` through a traced box: exact for its whole pixels, plus a float for its fractions."""

    whole: Line  # between the floors of the box's two edges, relative to `origin`
    origin: jax.Array
    offset: jax.Array  # output `i` lies `offset + slope * i` further
    slope: jax.Array
    n_in: Dim

    def plus_half(self) -> "BoxLine":
        return self._replace(whole=self.whole.plus_half())

    def borders(self) -> "BoxLine":
        return self._replace(whole=self.whole.borders(), offset=self.offset - self.slope / 2)

    def cover(self, outputs: int) -> Dim:
        """Return the cover of the largest possible box, since the number of taps is static."""
        return max_dim(half_pixel(self.n_in, self.whole.steps).cover(outputs), outputs)

    def split(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        real = partial(lax.convert_element_type, new_dtype=self.slope.dtype)
        whole, rest, unit = self._split_whole(index)
        rest = real(rest) + (self.offset + self.slope * real(index)) * real(unit)
        carry = _floor(rest / real(unit))
        return self.origin + whole + carry, rest - real(carry * unit), real(unit)

    def _split_whole(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        largest = 4 * (self.n_in + 1) * (self.whole.steps + 1)
        if not isinstance(largest, int) or largest >= 2**31:
            return self.whole.split(index)
        # One division compiles much faster than `Line`'s long division. `lax.div` truncates, so the
        # dividend is made positive.
        span, steps, shift = (as_value(size, index) for size in self.whole)
        dividend, unit = 2 * span * index + shift + 2 * steps, 2 * steps
        return lax.div(dividend, unit) - 1, lax.rem(dividend, unit), unit

    def floor(self, index: jax.Array) -> jax.Array:
        return self.split(index)[0]

    def floor_before(self, index: jax.Array, outputs: int) -> jax.Array:
        """Return the floor of the position that lies this many coarse pixels earlier."""
        whole, rest, unit = self.split(index)
        return whole + _floor(rest / unit - outputs / self.density(rest))

    def density(self, like: jax.Array) -> jax.Array:
        """Return how many outputs there are to a pixel, or 1 where the box grows."""
        stride = as_value(self.whole.span, like) / as_value(self.whole.steps, like) + self.slope
        return 1 / jnp.where(stride > 1, stride, 1)


class Side(NamedTuple):
    """One axis of a box, cut to the image."""

    axis: Axis
    low: jax.Array  # the first and last pixels that it touches
    high: jax.Array
    is_valid: jax.Array


def side_of(edges: jax.Array, n_in: Dim, n_out: Dim, dtype: np.dtype) -> Side:
    """Return the side between two `edges`, with weights of this `dtype`."""
    edges = edges.astype(working_dtype(edges.dtype))
    is_finite, end = jnp.isfinite(edges).all(), as_value(n_in, edges)
    # Not `clip`, which halves the derivative of an edge that lies on the image's border.
    inside = jnp.where(is_finite & (edges >= 0), jnp.where(edges <= end, edges, end), 0)
    flips = inside[1] < inside[0]
    inside = jnp.where(flips, inside[::-1], inside)
    wholes = _floor(jnp.concatenate([inside, -inside[1:]]))
    low, whole_high, high = wholes[0], wholes[1], -wholes[2] - 1
    fractions = (inside - wholes[:2].astype(inside.dtype)).astype(dtype)
    slope = (fractions[1] - fractions[0]) / as_value(n_out, fractions)

    span, steps = whole_high - low, as_value(n_out, low)
    line: Any = BoxLine(Line(span, n_out, span - steps), low, fractions[0] + slope / 2, slope, n_in)
    outputs = jnp.arange(n_out, dtype=np.int32)[None]
    outputs = jnp.where(flips, steps - 1 - outputs, outputs)
    axis = Axis(n_in, n_out, True, line, outputs, dtype)
    return Side(axis, jnp.minimum(low, high.clip(0)), high.clip(0), low <= high)


def table_of(side: Side, taps: Taps) -> tuple[jax.Array, jax.Array]:
    """Return each output's first pixel, `(1, outputs)`, and weights, `(taps, outputs)`."""
    first = jnp.clip(taps.first, side.low, side.high)
    pixels = window(first, taps.width)
    weights = band.forward_rows(taps, side.low, side.high, unroll=False).weigh(pixels)
    # A box of no width covers no area, and then gives the pixel that it lies in.
    covers_nothing = (weights == 0).all(0, keepdims=True)
    return first, jnp.where(covers_nothing & (pixels == first), 1, weights)


def nearest_pixels(side: Side, taps: Taps) -> jax.Array:
    return jnp.clip(taps.first[0], side.low, side.high)


def nearest_exact_pixels(side: Side) -> jax.Array:
    """Break the ties of a box of whole numbers as `resize` does for "nearest-exact"."""
    axis = side.axis
    line: Any = axis.line
    exact = line.plus_half().floor(axis.outputs)
    if axis.is_concrete:
        # A table, because XLA's division is not always correctly rounded.
        strides = jnp.asarray(np.arange(axis.n_in + 1) / axis.n_out, np.float32)
        centres = (axis.outputs.astype(np.float32) + 0.5) * strides[line.whole.span]
        is_whole = (line.offset == 0) & (line.slope == 0)
        exact = jnp.where(is_whole, side.low + centres.astype(np.int32), exact)
    return jnp.clip(exact[0], side.low, side.high)


def _floor(x: jax.Array) -> jax.Array:
    """Return the floor as an integer that XLA computes only once.

    XLA may repeat a computation in several loops, and round it differently in each. Near a whole
    number, the pixels that are read would then be one away from those that were weighed.
    """
    return lax.optimization_barrier(computed_once(jnp.floor(x).astype(np.int32)))
