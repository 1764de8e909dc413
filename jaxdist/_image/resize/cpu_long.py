"""Axes on a CPU that are too long for NumPy to tabulate, or whose sizes are symbolic."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.fusion import isolated
from jaxdist._core.parts import ceil_divide
from jaxdist._image.filters import Array
from jaxdist._image.resize.band import MOST_UNROLLED, Axis, Band, Rule
from jaxdist._image.resize.coordinates import Line, as_value
from jaxdist._image.resize.cpu_table import Unrolled, apply_table, stored, unrolled_table
from jaxdist._image.resize.passes import Pass, Plan, take, with_sizes

SHORTEST_PERIOD = 2**14  # a shorter period is repeated, so that the inner loop is long


def with_stored_positions(plan: Plan) -> Plan:
    """Return the same plan, with each output's position computed once and not for every tap."""
    axes = tuple(axis._replace(line=_StoredLine(*axis.line)) for axis in plan.axes)
    return plan._replace(axes=axes, rule=partial(_with_first_stored, plan.rule))


def long_product(pass_: Pass, x: jax.Array) -> Callable[[], jax.Array] | None:
    """Return a way to run this pass without its whole table, if it is long and there is one."""
    if pass_.is_constant or not isinstance(pass_.size * pass_.columns, int):
        return None
    if period := _period(pass_):
        return partial(_multiply_periodic, pass_, period, x)
    return partial(_multiply_without_table, pass_, x) if _table_outweighs_data(x, pass_) else None


class _StoredLine(Line):
    """A `Line` whose costly quotient is computed once. The remainder follows cheaply from it."""

    def split(self, index: Array) -> tuple[Array, Array, Array]:
        if isinstance(index, np.ndarray):
            return super().split(index)
        span, steps, shift = (as_value(size, index) for size in self)
        whole = isolated(Line(*self).floor, index)
        return whole, 2 * (index * span - whole * steps) + shift, 2 * steps  # overflow cancels out


def _with_first_stored(rule: Rule, axis: Axis, outputs: Array) -> Band:
    band = rule(axis, outputs)
    return band._replace(first=stored(band.first))


class _Period(NamedTuple):
    """After the first `edge` rows of a matrix, a block of `rows` comes `repeats` times."""

    edge: int
    rows: int
    columns: int  # the shift from one block to the next
    repeats: int
    short: Pass  # the same matrix with the block only once


def _period(pass_: Pass) -> _Period | None:
    """Find the period that a long axis has if its sizes share a factor, as sample rates do."""
    if not pass_.taps.is_exact:
        return None
    columns, rows = Fraction(pass_.line.span, pass_.line.steps).as_integer_ratio()
    edge = 2 * (pass_.taps.radius + 1) * ceil_divide(rows, columns)
    times = ceil_divide(SHORTEST_PERIOD, max(rows, columns))
    rows, columns = rows * times, columns * times
    repeats = (pass_.size - 2 * edge) // rows
    short = pass_.shortened((repeats - 1) * rows, (repeats - 1) * columns)
    pays = repeats > 1 and short.is_constant
    return _Period(edge, rows, columns, repeats, short) if pays else None


def _multiply_periodic(pass_: Pass, period: _Period, x: jax.Array) -> jax.Array:
    edge, rows, columns, repeats, short = period
    axis = x.ndim + pass_.axis
    table = unrolled_table(short.matrix(), short.columns, pass_.weight_dtype)

    def blocks(which: slice, shifts: np.ndarray) -> jax.Array:
        starts, weights, masks = (part[..., None, which] for part in table[:3])
        starts += jnp.asarray(shifts, np.int32)[None, :, None]
        product = partial(apply_table, Unrolled(starts, weights, masks, table.width), axis=axis)
        return lax.collapse(isolated(product, x), axis, axis + 2)

    shifts = columns * np.arange(repeats)
    head, middle = blocks(slice(edge), shifts[:1]), blocks(slice(edge, edge + rows), shifts)
    return jnp.concatenate([head, middle, blocks(slice(edge + rows, None), shifts[-1:])], axis)


def _table_outweighs_data(x: jax.Array, pass_: Pass) -> bool:
    """Return whether there are few taps, and as few rows to share them as in an audio signal."""
    rows = math.prod(with_sizes(x.shape, {pass_.axis: 1}))
    has_few_rows = isinstance(rows, int) and rows < 4
    return has_few_rows and not pass_.transposed and pass_.taps.width <= MOST_UNROLLED


def _multiply_without_table(pass_: Pass, x: jax.Array) -> jax.Array:
    """Divide by the sum of the weights last, so that one loop computes and applies them."""
    taps, others = pass_.taps, [i for i in range(x.ndim) if i != x.ndim + pass_.axis]
    sums, totals = [], []
    for tap in range(taps.width):
        pixels = taps.first + tap
        inside = jnp.clip(pixels, 0, pass_.columns - 1)
        weights = jnp.where(taps.repeat_edge | (pixels == inside), taps.weigh(pixels), 0)
        weights = lax.expand_dims(weights[0], others)
        values = take(x, inside[0], pass_.axis).astype(weights.dtype)
        sums.append(weights * jnp.where(weights == 0, 0, values))
        totals.append(weights)
    return reduce(jnp.add, sums) / reduce(jnp.add, totals)
