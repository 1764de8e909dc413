"""Folding long rows to a sixteenth of their length, in the form that XLA runs fast.

On CPU a reduction first writes all of its operand to memory. An elementwise sum of 16 slices of
the row is one vectorised pass.
"""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._sampling.indexing import if_at_most, size_as_index, take_classes
from jaxdist._sampling.weights import Weigh
from shape_poly import Dim

GROUP = 16
LONGEST_PLAIN_SUM = 2048  # shorter rows give slices too short to pay for themselves


def count_groups(rows: jax.Array) -> Dim:
    """Return `n = ceil(K / 16)`. Group `i` consists of the classes `i, i + n, i + 2n, …`."""
    return (rows.shape[-1] + GROUP - 1) // GROUP


def members(rows: jax.Array, filler: float) -> list[jax.Array]:
    """Return 16 arrays, each with one member of every group, or `filler` past the last class."""
    n = count_groups(rows)
    padded = pad(rows, GROUP * n, filler)
    return [lax.slice_in_dim(padded, i * n, (i + 1) * n, axis=-1) for i in range(GROUP)]


def for_each_member(fn: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Return rows in which member `i` of each group is `fn(x, i)`, for one `x` to a group."""
    shape = (*x.shape[:-1], GROUP, x.shape[-1])
    return lax.collapse(fn(x[..., None, :], lax.broadcasted_iota(np.int32, shape, x.ndim - 1)), -2)


def take_groups(rows: jax.Array, group: jax.Array, filler: float) -> jax.Array:
    """Return rows that consist of the listed groups alone."""
    index = for_each_member(lambda g, i: g + i * size_as_index(count_groups(rows)), group)
    return jnp.where(index < size_as_index(rows.shape[-1]), take_classes(rows, index), filler)


def add(weights: Iterable[jax.Array]) -> jax.Array:
    """Return the elementwise sum of arrays that are never negative."""
    total = functools.reduce(lax.add, weights)
    # This changes no value, but stops XLA from moving the additions into a sum that follows.
    return jnp.where(total < 0, 0, total)


def largest(entries: Iterable[jax.Array]) -> jax.Array:
    """Return the elementwise maximum. It may miss a NaN, which spares a test for each element."""
    return functools.reduce(lambda a, b: lax.select(lax.gt(a, b), a, b), entries)


def row_sum(weigh: Weigh, rows: jax.Array) -> jax.Array:
    """Return the sum of `weigh(rows)`, which is never negative, over the last axis, and keep it."""

    def plain(x: jax.Array) -> jax.Array:
        return weigh(x).sum(-1, keepdims=True)

    def in_slices(x: jax.Array) -> jax.Array:
        size = jax.core.max_dim(x.shape[-1], GROUP)  # for an export, which cannot tell it is long
        x, end = pad(x, size, 0), size // GROUP * GROUP
        # Those of `members` are faster, but only strided slices leave a sharded row where it is.
        sums = add(weigh(lax.slice_in_dim(x, i, end, GROUP, axis=-1)) for i in range(GROUP))
        return sums.sum(-1, keepdims=True) + plain(lax.slice_in_dim(x, end, size, axis=-1))

    return if_at_most(
        rows.shape[-1],
        LONGEST_PLAIN_SUM,
        lambda: plain(rows),
        lambda: lax.platform_dependent(rows, cpu=in_slices, default=plain),
    )


def pad(x: jax.Array, size: Dim, filler: float) -> jax.Array:
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1], 0)]
    return lax.pad(x, np.array(filler, x.dtype), padding)
