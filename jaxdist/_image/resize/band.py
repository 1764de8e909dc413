"""The banded matrix that resizes one axis, and its transpose, which is banded too.

A *rule* turns an `Axis` into a `Band`, whose weights are a function. A `Table` stores them.

A *tap* is one input pixel that an output reads. A *coarse pixel* is an output pixel where the axis
shrinks, and an input pixel where it grows.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from jaxdist._image.filters import Array, Filter
from jaxdist._image.resize.coordinates import Line, as_value
from shape_poly import Dim

MOST_UNROLLED = 14  # XLA fuses a value into at most 15 of its uses, and every tap uses `first`


class Axis(NamedTuple):
    """The resizing of one axis: its sizes, and where its outputs lie."""

    n_in: Dim
    n_out: Dim
    shrinks: bool
    line: Line
    dtype: np.dtype  # of the weights
    position: int = -1  # in the array's shape; from the end, so that it survives batching
    factor: float | None = None  # if given, it places the outputs, and the sizes do not
    optional: bool = False  # left out if its symbolic sizes turn out to be equal
    widest: Line | None = None  # for a `line` that is traced, one that covers no fewer pixels

    def covering(self, support: int) -> Dim:
        """Return how many input pixels it takes to cover `support` coarse pixels."""
        return (self.widest or self.line).cover(support) if self.shrinks else support

    def real(self, value: Array) -> Array:
        return value.astype(self.dtype)

    def locate(self, outputs: Array) -> tuple[Array, Array]:
        """Return the pixel at or before each output, and the fraction of a pixel from there."""
        whole, rest, unit = self.line.split(outputs)
        return whole, self.real(rest) / self.real(unit)


class Band(NamedTuple):
    """Some rows of a matrix. Each is 0 but for `width` columns from `first` on.

    Rows lie along the last axis: `first` has shape `(1, rows)`, and `weigh` takes `(n, rows)`.
    A rule's rows may reach past the ends and need not sum to 1, until they are `normalized`.
    """

    first: Array
    width: Dim
    weigh: Callable[[Array], Array]  # from column indices to their entries
    # What a rule says about its rows:
    radius: int = 0  # an output reads only what is nearer than this many coarse pixels
    repeat_edge: bool = False  # a pixel past the end is the edge pixel, instead of left out
    copies: bool = False  # each output is its first pixel, bit for bit
    is_exact: bool = True  # no library's rounding enters, so equal fractions get equal weights
    widened: Filter | None = None  # the filter, if it widens with the stride


class Table(NamedTuple):
    """A band as arrays: row `i` has `weights[k, i]` in column `first[0, i] + k`."""

    first: Array
    weights: Array


# From an axis and a 2-D array of output indices to their rows. A rule works in NumPy, for weights
# made while tracing, and in JAX, for those made at run time.
Rule = Callable[[Axis, Array], Band]


def window(first: Array, count: Dim) -> Array:
    """Return the `(count, n)` consecutive indices that start at `first`, of shape `(1, n)`."""
    return first + first.__array_namespace__().arange(count, dtype=first.dtype)[:, None]


def normalized(band: Band, last: Array, unroll: bool = True) -> Band:
    """Return a rule's rows so that each sums to 1 over the pixels from 0 to `last`."""
    totals = _totals(band, last, unroll)
    return band._replace(weigh=lambda p: _weights(band, totals, p, last), repeat_edge=False)


def transposed(rule: Rule, axis: Axis, whole: Band) -> Callable[[Array], Band]:
    """Return a function from input pixels to their rows of the normalized matrix's transpose.

    `whole` is what the rule gives for all outputs.
    """
    totals = _totals(whole, as_value(axis.n_in - 1, whole.first))
    line, radius = axis.line.inverse(), whole.radius

    def rows(pixels: Array) -> Band:
        xp = pixels.__array_namespace__()
        last_pixel, last_output = (as_value(size - 1, pixels) for size in (axis.n_in, axis.n_out))

        def weigh(outputs: Array) -> Array:
            clipped = xp.clip(outputs, 0, last_output)
            theirs = [xp.asarray(total)[0][clipped] for total in totals]
            weights = _weights(rule(axis, clipped), theirs, pixels, last_pixel)
            return xp.where(outputs == clipped, weights, 0)

        width = 2 * radius if axis.shrinks else line.cover(2 * radius)
        return Band(first_within(radius, line, not axis.shrinks, pixels), width, weigh, radius)

    return rows


def first_within(radius: int, line: Line, rows_are_coarse: bool, rows: Array) -> Array:
    """Return the first column that is less than `radius` coarse pixels from each row."""
    return (line.floor_before(rows, radius) if rows_are_coarse else line.floor(rows) - radius) + 1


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
    return band._replace(first=band.first + start[None], width=int(width))


def _totals(band: Band, last: Array, unroll: bool = True) -> list[Array]:
    """Return the factor that makes each row sum to 1, then its sums past any repeated edges."""
    xp = band.first.__array_namespace__()

    def total(counts: Callable[[Array], Array]) -> Array:
        def term(pixels: Array) -> Array:
            return xp.where(counts(pixels), band.weigh(pixels), 0)

        if unroll:
            return sum_over_window(term, band.first, band.width)
        return term(window(band.first, band.width)).sum(0, keepdims=True)

    inside = total(lambda pixels: (pixels >= 0) & (pixels <= last))
    edges = [total(lambda p: p < 0), total(lambda p: p > last)] if band.repeat_edge else []
    everything = reduce(add, edges, inside)
    return [1 / xp.where(everything == 0, 1, everything), *edges]


def _weights(band: Band, totals: Sequence[Array], pixels: Array, last: Array) -> Array:
    xp, weights, (scale, *edges) = pixels.__array_namespace__(), band.weigh(pixels), totals
    if band.repeat_edge:
        below, above = edges
        weights += xp.where(pixels == 0, below, 0)
        weights += xp.where(pixels == last, above, 0)
    return xp.where((pixels >= 0) & (pixels <= last), weights * scale, 0)
