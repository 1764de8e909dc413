"""The lowering for a CPU: each pass in the form that XLA compiles to one tight loop.

Much of this steers XLA's fusion, which left alone computes a pass anew for each tap of the next.
"""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import is_floating
from jaxdist._core.fusion import isolated, opaque_true
from jaxdist._core.kernels import Array
from jaxdist._core.parts import ceil_divide, in_parts, small_part
from jaxdist._resize import casts
from jaxdist._resize.band import MOST_UNROLLED, Band
from jaxdist._resize.coordinates import Line, as_value
from jaxdist._resize.passes import Pass, Plan, take, with_sizes
from jaxdist._resize.taps import Axis, Rule, Taps
from shape_poly import Dim, dimension_as_value

# Storing more elements than this means fresh pages of main memory, at the price of a dozen taps.
LARGEST_STORED = 2**23
SHORTEST_VECTORISED = 16  # contiguous elements that share their taps, such as channels
SHORTEST_PERIOD = 2**14  # a shorter one is taken several times, so that the inner loop is long


class Table(NamedTuple):
    """Row `i` has `weights[k, p, i]` in column `starts[p, i] + k`, for each `k < width`.

    A wide row is cut into several parts `p`. The width is a value, not a size, because JAX's
    reasoning about symbolic sizes grows exponentially with the nesting of their formulas.
    """

    starts: jax.Array
    weights: jax.Array
    masks: jax.Array  # all bits set where the weight is not zero: twice as fast as selecting
    width: jax.Array


class _StoredLine(Line):
    """A line whose long division is done once, where XLA would repeat it for every tap."""

    def split(self, index: Array) -> tuple[Array, Array, Array]:
        if isinstance(index, np.ndarray):
            return super().split(index)
        span, steps, shift = (as_value(size, index) for size in self)
        whole = isolated(Line(*self).floor, index)
        return whole, 2 * (index * span - whole * steps) + shift, 2 * steps  # exact though it wraps


def _with_first_stored(rule: Rule, axis: Axis) -> Taps:
    taps = rule(axis)
    return taps._replace(first=_stored(taps.first))


def _stored(indices: Array) -> Array:
    """Keep XLA from computing these anew for every tap and every row."""
    return indices if isinstance(indices, np.ndarray) else isolated(jnp.copy, indices)


def resample(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    steps = tuple(step._replace(line=_StoredLine(*step.line)) for step in plan.steps)
    plan = plan._replace(steps=steps, rule=partial(_with_first_stored, plan.rule))
    untouched = x.shape[x.ndim + max(step.axis for step in plan.steps) + 1 :]
    vectorised = _count(untouched) >= SHORTEST_VECTORISED
    loops = [_Loop(one, vectorised) for one in plan.passes(transposed)]
    shrinking = list(itertools.takewhile(lambda loop: loop.one.shrinks, loops))
    if len(shrinking) < 2 or shrinking[0].one.copies:
        return _chain(x, loops)
    return _chain(_shrink(x, shrinking), loops[len(shrinking) :])


def multiply(x: jax.Array, first: jax.Array, weights: jax.Array, axis: int, **_: Any) -> jax.Array:
    """Return what `default.multiply` does."""
    width = weights.shape[0]

    def weigh(columns: jax.Array) -> jax.Array:
        found = jnp.take_along_axis(weights, columns - first, 0, mode="clip")
        return jnp.where((columns >= first) & (columns - first < as_value(width, first)), found, 0)

    table = _tabulate(Band(first, width, weigh), x.shape[axis], weights.dtype)
    return isolated(lambda x, table: _multiply(table, x, x.ndim + axis), x, table)


class _Loop:
    """A pass with its table."""

    def __init__(self, one: Pass, vectorised: jax.Array):
        self.one, self._vectorised = one, vectorised
        if not one.copies:
            self.table = _tabulate(one.matrix(), one.columns, one.table(0).dtype)

    def may_fuse(self, input_is_large: jax.Array | bool) -> jax.Array:
        """Return whether to compute the input anew for every tap that uses it, as XLA likes to.

        That pays only if the taps are few, and they skip pixels or memory is the bottleneck.
        """
        uses = jnp.float32(self.table.width) * _count([self.one.size]) / _count([self.one.columns])
        few = (self.table.width <= 4) & (uses <= 4)
        return few & ((uses <= 1) | self._vectorised | input_is_large)

    def __call__(self, x: jax.Array) -> jax.Array:
        one = self.one
        if one.copies:
            return one.copy(x, one.taps.first[0])
        if not one.is_constant and (period := _period(one)):
            return one.sum(x, lambda: _multiply_periodic(one, period, x))
        if _is_long_signal(x, one):
            return one.sum(x, lambda: _multiply_without_table(one, x))
        # A branch that XLA cannot see through makes it store `x`.
        needed = one.needed & (self.may_fuse(_count(x.shape) > LARGEST_STORED) | opaque_true())
        return one.sum(x, lambda: _multiply(self.table, x, x.ndim + one.axis), needed)


class _Period(NamedTuple):
    """After the first `edge` rows of a matrix, a block of `rows` comes `repeats` times."""

    edge: int
    rows: int
    columns: int  # by which each block lies further right
    repeats: int
    short: Pass  # has the block once


def _period(one: Pass) -> _Period | None:
    """Find the period that a long axis has if its sizes share a factor, as sample rates do."""
    if not (isinstance(one.size * one.columns, int) and one.taps.is_exact):
        return None
    columns, rows = Fraction(one.line.span, one.line.steps).as_integer_ratio()
    edge = 2 * (one.taps.radius + 1) * ceil_divide(rows, columns)
    times = ceil_divide(SHORTEST_PERIOD, max(rows, columns))
    rows, columns = rows * times, columns * times
    repeats = (one.size - 2 * edge) // rows
    short = one.shortened((repeats - 1) * rows, (repeats - 1) * columns)
    return (
        _Period(edge, rows, columns, repeats, short) if repeats > 1 and short.is_constant else None
    )


def _multiply_periodic(one: Pass, period: _Period, x: jax.Array) -> jax.Array:
    edge, rows, columns, repeats, short = period
    axis = x.ndim + one.axis
    table = _tabulate(short.matrix(), short.columns, one.table(0).dtype)

    def blocks(which: slice, shifts: np.ndarray) -> jax.Array:
        starts, weights, masks = (part[..., None, which] for part in table[:3])
        starts += jnp.asarray(shifts, np.int32)[None, :, None]
        done = isolated(lambda x: _multiply(Table(starts, weights, masks, table.width), x, axis), x)
        return lax.collapse(done, axis, axis + 2)

    shifts = columns * np.arange(repeats)
    head, middle = blocks(slice(edge), shifts[:1]), blocks(slice(edge, edge + rows), shifts)
    return jnp.concatenate([head, middle, blocks(slice(edge + rows, None), shifts[-1:])], axis)


def _is_long_signal(x: jax.Array, one: Pass) -> bool:
    """Return whether the program makes the weights, and would use each too seldom to store it."""
    others = math.prod(with_sizes(x.shape, {one.axis: 1}))
    if one.is_constant or one.transposed or not isinstance(others * one.size * one.columns, int):
        return False
    return others < 4 and one.taps.width <= MOST_UNROLLED


def _multiply_without_table(one: Pass, x: jax.Array) -> jax.Array:
    """Divide by the sum of the weights last, so that one loop computes and applies them."""
    taps, others = one.taps, [i for i in range(x.ndim) if i != x.ndim + one.axis]
    sums, totals = [], []
    for tap in range(taps.width):
        pixels = taps.first + tap
        inside = jnp.clip(pixels, 0, one.columns - 1)
        weights = jnp.where(taps.repeat_edge | (pixels == inside), taps.weigh(pixels), 0)
        weights = lax.expand_dims(weights[0], others)
        values = take(x, inside[0], one.axis).astype(weights.dtype)
        sums.append(weights * jnp.where(weights == 0, 0, values))
        totals.append(weights)
    return reduce(jnp.add, sums) / reduce(jnp.add, totals)


def _chain(x: jax.Array, loops: Sequence[_Loop]) -> jax.Array:
    return reduce(lambda x, loop: loop(x), loops, x)


def _shrink(x: jax.Array, loops: Sequence[_Loop]) -> jax.Array:
    """Chain the passes: in strips, if what the first one stores would be large."""
    first, second = loops[:2]
    between = with_sizes(x.shape, {first.one.axis: first.one.size})
    if all(isinstance(size, int) for size in between) and math.prod(between) <= LARGEST_STORED:
        return _chain(x, loops)
    stores = first.one.needed & second.one.needed & ~second.may_fuse(input_is_large=False)
    is_large = stores & (_count(between) > LARGEST_STORED)
    return lax.cond(is_large, lambda: _chain_in_strips(x, loops), lambda: _chain(x, loops))


def _chain_in_strips(x: jax.Array, loops: Sequence[_Loop]) -> jax.Array:
    first, *rest = loops
    axis, size = x.ndim + first.one.axis, small_part(first.one.size)

    def strip(*rows: jax.Array) -> jax.Array:
        table = Table._make([*rows, first.table.width])
        return casts.from_sums(_multiply(table, x, axis), first.one.dtype)

    def fill(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
        rows = (lax.dynamic_slice_in_dim(part, start, size, -1) for part in first.table[:3])
        done = _chain(isolated(strip, *rows), rest)
        return lax.dynamic_update_slice_in_dim(total, done, start, axis)

    shape = with_sizes(x.shape, {loop.one.axis: loop.one.size for loop in loops})
    return in_parts(fill, jnp.zeros_like(x, rest[-1].one.dtype, shape), first.one.size, size)


def _count(shape: Sequence[Dim]) -> jax.Array:
    """Return the number of elements as a float, which does not overflow."""
    return math.prod(
        (jnp.float32(dimension_as_value(size)) for size in shape), start=jnp.float32(1)
    )


def _tabulate(band: Band, columns: Dim, dtype: np.dtype) -> Table:
    xp, end = band.first.__array_namespace__(), as_value(columns, band.first)
    parts = ceil_divide(band.width, MOST_UNROLLED)
    width = ceil_divide(xp.minimum(as_value(band.width, end), end), as_value(parts, end))
    unrolled = ceil_divide(band.width, parts) if isinstance(band.width, int) else MOST_UNROLLED

    # A part that would run past the end moves back, and gives no weight to what it gains.
    wanted = _stored(xp.maximum(band.first, 0) + width * xp.arange(parts, dtype=end.dtype)[:, None])
    starts = xp.minimum(wanted, end - width)
    read = starts[None] + xp.arange(unrolled, dtype=end.dtype)[:, None, None]
    weights = band.weigh(read.reshape(unrolled * parts, read.shape[2])).reshape(read.shape)
    weights = xp.where(read >= wanted[None], weights, 0).astype(dtype)
    masks = -(weights != 0).astype(f"i{dtype.itemsize}")
    integers = (jnp.asarray(value, np.int32) for value in (starts, width))
    return Table(next(integers), jnp.asarray(weights), jnp.asarray(masks), next(integers))


def _multiply(table: Table, x: jax.Array, axis: int) -> jax.Array:
    """Return the product along `axis`. An element of weight zero never enters the sum."""
    starts, weights, masks, width = table
    split = (*x.shape[:axis], *starts.shape, *x.shape[axis + 1 :])
    # With indices of another shape, XLA moves the gathered axis first and copies it back later.
    starts = starts.ravel()[None]
    # This clamp changes nothing, but seeing it lets the compiler drop the one in every gather.
    last = as_value(x.shape[axis], starts) - width
    starts = jnp.clip(lax.optimization_barrier(starts), 0, last)
    dtype, shape = weights.dtype, (*x.shape[:axis], *starts.shape, *x.shape[axis + 1 :])

    @jax.jit  # traced once for all taps
    def add_tap(total: jax.Array, tap: jax.Array) -> jax.Array:
        weight, mask = (
            lax.broadcast_in_dim(
                jnp.broadcast_to(part[tap], table.starts.shape).ravel(), shape, (axis + 1,)
            )
            for part in (weights, masks)
        )
        pixels: Array = take(x, starts + tap, axis).astype(dtype)
        if is_floating(x.dtype):
            bits = lax.bitcast_convert_type(pixels, mask.dtype)
            pixels = lax.bitcast_convert_type(bits & mask, dtype)
        # At symbolic sizes, XLA drops the taps past the width once it knows the sizes.
        return lax.select(tap < width, total + weight * pixels, total)

    parts = reduce(add_tap, np.arange(len(weights), dtype=starts.dtype), jnp.zeros(shape, dtype))
    # XLA gives a plain sum to a library that is 20 times slower over a short leading axis, and
    # with it all arithmetic that leads to the sum, storing every tap. The odd spelling keeps our
    # sum from that, and the select keeps our taps from a sum of the caller's.
    parts = lax.select(opaque_true(), parts, jnp.zeros_like(parts)).reshape(split)
    return lax.reduce(parts, dtype.type(0), lambda a, b: a - (-b), [axis])
