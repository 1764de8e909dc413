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
from jaxdist._core.kernels import Array
from jaxdist._core.parts import ceil_divide
from jaxdist._resize.band import MOST_UNROLLED
from jaxdist._resize.coordinates import Line, as_value
from jaxdist._resize.cpu_table import Table, apply_table, stored, tabulate
from jaxdist._resize.passes import Pass, Plan, take, with_sizes
from jaxdist._resize.taps import Axis, Rule, Taps

SHORTEST_PERIOD = 2**14  # a shorter one is taken several times, so that the inner loop is long


def with_stored_positions(plan: Plan) -> Plan:
    """Return the same plan, in which a program finds each position once and not for every tap."""
    steps = tuple(step._replace(line=_StoredLine(*step.line)) for step in plan.steps)
    return plan._replace(steps=steps, rule=partial(_with_first_stored, plan.rule))


def long_product(one: Pass, x: jax.Array) -> Callable[[], jax.Array] | None:
    """Return a way to run this pass without its whole table, if it is long and there is one."""
    if one.is_constant or not isinstance(one.size * one.columns, int):
        return None
    if period := _period(one):
        return partial(_multiply_periodic, one, period, x)
    return partial(_multiply_without_table, one, x) if _is_signal(x, one) else None


class _StoredLine(Line):
    """Stores the quotient of its long division, from which the remainder is cheap."""

    def split(self, index: Array) -> tuple[Array, Array, Array]:
        if isinstance(index, np.ndarray):
            return super().split(index)
        span, steps, shift = (as_value(size, index) for size in self)
        whole = isolated(Line(*self).floor, index)
        return whole, 2 * (index * span - whole * steps) + shift, 2 * steps  # exact though it wraps


def _with_first_stored(rule: Rule, axis: Axis) -> Taps:
    taps = rule(axis)
    return taps._replace(first=stored(taps.first))


class _Period(NamedTuple):
    """After the first `edge` rows of a matrix, a block of `rows` comes `repeats` times."""

    edge: int
    rows: int
    columns: int  # by which each block lies further right
    repeats: int
    short: Pass  # has the block once


def _period(one: Pass) -> _Period | None:
    """Find the period that a long axis has if its sizes share a factor, as sample rates do."""
    if not one.taps.is_exact:
        return None
    columns, rows = Fraction(one.line.span, one.line.steps).as_integer_ratio()
    edge = 2 * (one.taps.radius + 1) * ceil_divide(rows, columns)
    times = ceil_divide(SHORTEST_PERIOD, max(rows, columns))
    rows, columns = rows * times, columns * times
    repeats = (one.size - 2 * edge) // rows
    short = one.shortened((repeats - 1) * rows, (repeats - 1) * columns)
    pays = repeats > 1 and short.is_constant
    return _Period(edge, rows, columns, repeats, short) if pays else None


def _multiply_periodic(one: Pass, period: _Period, x: jax.Array) -> jax.Array:
    edge, rows, columns, repeats, short = period
    axis = x.ndim + one.axis
    table = tabulate(short.matrix(), short.columns, one.table(0).dtype)

    def blocks(which: slice, shifts: np.ndarray) -> jax.Array:
        starts, weights, masks = (part[..., None, which] for part in table[:3])
        starts += jnp.asarray(shifts, np.int32)[None, :, None]
        product = partial(apply_table, Table(starts, weights, masks, table.width), axis=axis)
        return lax.collapse(isolated(product, x), axis, axis + 2)

    shifts = columns * np.arange(repeats)
    head, middle = blocks(slice(edge), shifts[:1]), blocks(slice(edge, edge + rows), shifts)
    return jnp.concatenate([head, middle, blocks(slice(edge + rows, None), shifts[-1:])], axis)


def _is_signal(x: jax.Array, one: Pass) -> bool:
    """Return whether a few taps serve so few rows that a table would be larger than the data."""
    rows = math.prod(with_sizes(x.shape, {one.axis: 1}))
    has_few_rows = isinstance(rows, int) and rows < 4
    return has_few_rows and not one.transposed and one.taps.width <= MOST_UNROLLED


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
