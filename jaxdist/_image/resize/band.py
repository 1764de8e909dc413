"""The banded matrix that resizes one axis, and its transpose, which is banded too."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import jax
import numpy as np

from jaxdist._image.filters import Array
from jaxdist._image.resize.casts import to_fixed_point
from jaxdist._image.resize.coordinates import Line, as_value
from jaxdist._image.resize.taps import Axis, Rule, Taps, window
from shape_poly import Dim

MOST_UNROLLED = 14  # XLA fuses a value into at most 15 of its uses, and every tap uses `first`


class Band(NamedTuple):
    """Some rows of a matrix. Each is 0 but for `width` columns from `first` on.

    Rows lie along the last axis: `first` has shape `(1, rows)`, and `weigh` takes `(n, rows)`.
    """

    first: Array
    width: Dim
    weigh: Callable[[Array], Array]  # from column indices to their entries; 0 outside the matrix


class Totals(NamedTuple):
    """For each output, the factor that makes its weights sum to 1, and their sum past each edge."""

    scale: Array
    below: Array | None = None
    above: Array | None = None


def forward_rows(taps: Taps, low: Array, high: Array, unroll: bool = True) -> Band:
    """Return the rows with these taps, on an axis whose pixels run from `low` to `high`."""
    totals = totals_of(taps, low, high, unroll)
    return Band(taps.first, taps.width, lambda pixels: _weights(taps, totals, pixels, low, high))


def in_fixed_point(rows_of: Callable[[Axis], Band], axis: Axis) -> Band:
    """Return rows with Pillow's integer weights, which it rounds from float64."""
    line = axis.line
    if not isinstance(axis.outputs, np.ndarray):  # A size has to become a value without x64.
        line = Line(*(n if type(n) is int else as_value(n, axis.outputs) for n in line))
    wide = axis._replace(line=line, dtype=np.dtype(float), widest=axis.widest or axis.line)
    with jax.enable_x64():
        rows = rows_of(wide)
    return rows._replace(weigh=jax.enable_x64()(lambda pixels: to_fixed_point(rows.weigh(pixels))))


def transposed_rows(rule: Rule, axis: Axis, radius: int, totals: Totals, pixels: Array) -> Band:
    """Return the transpose's rows for these input `pixels`. `totals` are those of all outputs."""
    xp = pixels.__array_namespace__()
    last_pixel, last_output = (as_value(size - 1, pixels) for size in (axis.n_in, axis.n_out))

    def weigh(outputs: Array) -> Array:
        clipped = xp.clip(outputs, 0, last_output)
        theirs = Totals(*(t if t is None else xp.asarray(t)[0][clipped] for t in totals))
        weights = _weights(rule(axis._replace(outputs=clipped)), theirs, pixels, 0, last_pixel)
        return xp.where(outputs == clipped, weights, 0)

    line = axis.line.inverse()
    width = 2 * radius if axis.shrinks else line.cover(2 * radius)
    return Band(first_within(radius, line, not axis.shrinks, pixels), width, weigh)


def first_within(radius: int, line: Line, rows_are_coarse: bool, rows: Array) -> Array:
    """Return the first column that is less than `radius` coarse pixels from each row."""
    return (line.floor_before(rows, radius) if rows_are_coarse else line.floor(rows) - radius) + 1


def totals_of(taps: Taps, low: Array, high: Array, unroll: bool = True) -> Totals:
    xp = taps.first.__array_namespace__()

    def total(counts: Callable[[Array], Array]) -> Array:
        def term(pixels: Array) -> Array:
            return xp.where(counts(pixels), taps.weigh(pixels), 0)

        if unroll:
            return sum_over_window(term, taps.first, taps.width)
        return term(window(taps.first, taps.width)).sum(0, keepdims=True)

    inside = total(lambda pixels: (pixels >= low) & (pixels <= high))
    edges = [total(lambda p: p < low), total(lambda p: p > high)] if taps.repeat_edge else []
    everything = reduce(add, edges, inside)
    return Totals(1 / xp.where(everything == 0, 1, everything), *edges)


def sum_over_window(
    term: Callable[[Array], Array], first: Array, count: Dim, axis: int = 0
) -> Array:
    """Return the sum of `term(first + k)` for each `k < count`, keeping the window's `axis`."""
    if isinstance(count, int) and count <= MOST_UNROLLED:  # fuses into one loop or kernel
        return reduce(add, (term(first + k) for k in range(count)))
    terms = term(window(first, count))
    return terms.sum(axis, dtype=terms.dtype, keepdims=True)


def trimmed(band: Band) -> Band:
    """Return a band of NumPy arrays without the zeros at the ends of its rows."""
    used = band.weigh(window(band.first, band.width)) != 0
    start, stop = used.argmax(0), band.width - used[::-1].argmax(0)
    width = np.max(stop - start, where=used.any(0), initial=1)
    return Band(band.first + start[None], int(width), band.weigh)


def _weights(taps: Taps, totals: Totals, pixels: Array, low: Array, high: Array) -> Array:
    xp, weights = pixels.__array_namespace__(), taps.weigh(pixels)
    if taps.repeat_edge:
        weights += xp.where(pixels == low, totals.below, 0)
        weights += xp.where(pixels == high, totals.above, 0)
    return xp.where((pixels >= low) & (pixels <= high), weights * totals.scale, 0)
