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
from jaxdist._core.masking import with_exact_values
from jaxdist._image.resize.band import Axis, Band, Table, window
from jaxdist._image.resize.coordinates import Line, as_value, half_pixel
from shape_poly import Dim

LONGEST_SIDE = 2**24  # float32 holds every whole number up to here
NEAR_A_WHOLE = 4  # an edge within this many relative epsilons of a whole number is that number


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
        """Return the cover of a box as large as the image, since the number of taps is static."""
        return max_dim(half_pixel(self.n_in, self.whole.steps).cover(outputs), outputs)

    def split(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        real = partial(lax.convert_element_type, new_dtype=self.slope.dtype)
        whole, rest, unit = self._split_whole(index)
        rest = real(rest) + (self.offset + self.slope * real(index)) * real(unit)
        carry = _floor(rest / real(unit))
        return self.origin + whole + carry, rest - real(carry * unit), real(unit)

    def _split_whole(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        if not isinstance(self.whole.steps, int) or self.whole.steps > 2**14:
            return self.whole.split(index)
        # One division compiles much faster than `Line`'s long division. `lax.div` truncates, so the
        # dividend is made positive.
        span, steps, shift = (as_value(size, index) for size in self.whole)
        dividend, unit = 2 * lax.rem(span, steps) * index + shift + 2 * steps, 2 * steps
        whole = lax.div(span, steps) * index + lax.div(dividend, unit) - 1
        return whole, lax.rem(dividend, unit), unit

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
    """One axis of a box, which may reach past the image."""

    axis: Axis
    outputs: jax.Array  # the place of each along the box, from its lower edge
    low: jax.Array  # the first and last pixels that it touches
    high: jax.Array
    shares: jax.Array  # how much of those two it covers, relative to the pixel it covers most
    flips: jax.Array

    def coverage(self, pixels: jax.Array) -> jax.Array:
        """Return the factor on each pixel's weight, which fades it in as an edge moves over it."""
        inner = ((pixels > self.low) & (pixels < self.high)).astype(self.shares.dtype)
        last = jnp.where(pixels == self.high, self.shares[1], inner)
        return jnp.where(pixels == self.low, self.shares[0], last)

    def in_image(self, pixels: jax.Array) -> jax.Array:
        return (pixels >= 0) & (pixels < as_value(self.axis.n_in, pixels))

    def in_order(self, outputs: jax.Array) -> jax.Array:
        """Return the places of outputs along the box from its lower edge, and the reverse."""
        return jnp.where(self.flips, as_value(self.axis.n_out - 1, outputs) - outputs, outputs)


def checked_edges(edges: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return a side's two edges, or placeholders for bad ones, and whether they are good."""
    edges = edges.astype(working_dtype(edges.dtype))
    in_range = (abs(edges) <= LONGEST_SIDE).all()
    placeholder = np.array([0, 1], edges.dtype)
    edges = jnp.where(in_range, edges, placeholder)
    whole = lax.stop_gradient(jnp.rint(edges))
    slack = NEAR_A_WHOLE * jnp.finfo(edges.dtype).eps * jnp.maximum(abs(whole), 1)
    edges = with_exact_values(edges, abs(edges - whole) <= jnp.minimum(slack, 1 / 8), whole)
    touches_a_pixel = (edges != whole[:1]).any()
    return jnp.where(touches_a_pixel, edges, placeholder), in_range & touches_a_pixel


def side_of(edges: jax.Array, n_in: Dim, n_out: Dim, dtype: np.dtype) -> Side:
    """Return the side between two checked `edges`, with weights of this `dtype`."""
    flips = edges[1] < edges[0]
    edges = jnp.where(flips, edges[::-1], edges)
    wholes = _floor(jnp.concatenate([edges, -edges[1:]]))
    low, whole_high, high = wholes[0], wholes[1], -wholes[2] - 1
    fractions = (edges - wholes[:2].astype(edges.dtype)).astype(dtype)
    slope = (fractions[1] - fractions[0]) / as_value(n_out, fractions)

    covered = jnp.stack([1 - fractions[0], fractions[1] + (whole_high - high).astype(dtype)])
    most = jnp.where(high - low == 1, covered.max(), 1)
    shares = jnp.where(low == high, 1, covered / most)

    span, steps = whole_high - low, as_value(n_out, low)
    line: Any = BoxLine(Line(span, n_out, span - steps), low, fractions[0] + slope / 2, slope, n_in)
    outputs = jnp.arange(n_out, dtype=np.int32)[None]
    outputs = jnp.where(flips, steps - 1 - outputs, outputs)
    return Side(Axis(n_in, n_out, True, line, dtype), outputs, low, high, shares, flips)


def table_of(side: Side, taps: Band, is_area: bool) -> tuple[Table, jax.Array]:
    """Return each output's weights in the image, and their total outside it, `(outputs,)`."""
    first = jnp.clip(taps.first, side.low, side.high)
    pixels = window(first, taps.width)
    if taps.repeat_edge:
        weights = _with_repeated_edges(side, taps, pixels)
    elif is_area:  # its weights are coverage already
        weights = jnp.where(pixels <= side.high, taps.weigh(pixels), 0)
    else:
        weights = taps.weigh(pixels) * side.coverage(pixels)
    # A box of no width covers no area, and then gives the pixel that it lies in.
    covers_nothing = (weights == 0).all(0, keepdims=True)
    weights = jnp.where(covers_nothing & (pixels == first), 1, weights)
    weights *= 1 / weights.sum(0, keepdims=True)
    inside = jnp.where(side.in_image(pixels), weights, 0)
    outside = jnp.where(side.in_image(pixels), 0, weights).sum(0)
    return Table(first, inside), with_exact_values(
        outside, (inside == 0).all(0), side.axis.dtype.type(1)
    )


def _with_repeated_edges(side: Side, taps: Band, pixels: jax.Array) -> jax.Array:
    """Give what lies past the box to its end pixels, and their uncovered share to the next ones."""
    tapped = window(taps.first, taps.width)
    weights, nearest = taps.weigh(tapped)[:, None], jnp.clip(tapped, side.low, side.high)[:, None]
    kept, inward = side.coverage(nearest), jnp.where(nearest == side.low, nearest + 1, nearest - 1)
    parts = jnp.where(pixels[None] == inward, 1 - kept, 0)
    return (weights * jnp.where(pixels[None] == nearest, kept, parts)).sum(0)


def nearest_pixels(side: Side, taps: Band) -> jax.Array:
    return jnp.clip(taps.first[0], side.low, side.high)


def nearest_exact_pixels(side: Side) -> jax.Array:
    """Break the ties of a box of whole numbers as `resize` does for "nearest-exact"."""
    axis = side.axis
    line: Any = axis.line
    exact = line.plus_half().floor(side.outputs)
    if isinstance(axis.n_out, int):
        stride = _rounded_quotient(line.whole.span, axis.n_out)
        centres = (side.outputs.astype(np.float32) + 0.5) * stride
        is_whole = (line.offset == 0) & (line.slope == 0)
        exact = jnp.where(is_whole, side.low + centres.astype(np.int32), exact)
    return jnp.clip(exact[0], side.low, side.high)


def _rounded_quotient(dividend: jax.Array, divisor: int) -> jax.Array:
    """Return the nearest float32, from a table, because XLA's division may be an ulp off."""
    fractions = np.arange(divisor) / divisor
    parts = np.float32(fractions), np.float32(fractions - np.float32(fractions))
    high, low = (jnp.asarray(part)[dividend % divisor] for part in parts)
    whole = (dividend // divisor).astype(np.float32)
    total = whole + high
    return total + ((whole - total + high) + low)


def _floor(x: jax.Array) -> jax.Array:
    """Return the floor as an integer that XLA computes only once.

    XLA may repeat a computation in several loops, and round it differently in each. Near a whole
    number, the pixels that are read would then be one away from those that were weighed.
    """
    return lax.optimization_barrier(computed_once(jnp.floor(x).astype(np.int32)))
