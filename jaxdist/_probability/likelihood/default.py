"""The default lowerings, which read like the definitions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.bits import rank_of
from jaxdist._probability.rows.indexing import (
    count_halvings,
    count_to,
    each_row,
    nearest_class,
    positions,
    size_as_index,
    take_classes,
)
from jaxdist._probability.truncation import cuts
from shape_poly import Dim


def _threshold(values: jax.Array, wanted: jax.Array, by_mass: bool) -> jax.Array:
    ranks, values = (jnp.flip(x, -1) for x in lax.sort((rank_of(values), values)))
    reached = jnp.cumsum(values, -1) if by_mass else positions(values) + 1
    return jnp.where(reached >= wanted, ranks, 0).max(-1, keepdims=True)


keep = functools.partial(cuts.keep, _threshold)


def pick(rows: jax.Array, index: jax.Array, *, shape: tuple[Dim, ...]) -> jax.Array:
    """Return the entries at `index`. The rows have `shape`."""
    return take_classes(rows, index)


def place(values: jax.Array, index: jax.Array, *, shape: tuple[Dim, ...]) -> jax.Array:
    """The transpose of `pick`."""
    if index.shape == (*shape[:-1], 1):  # unlike a scatter, this fuses with the rest of a gradient
        is_picked = count_to(shape[-1], len(shape)) == nearest_class(index, shape[-1])
        return jnp.where(is_picked, values, 0)
    like = jnp.zeros_like(values, shape=shape)
    return jax.linear_transpose(lambda rows: take_classes(rows, index), like)(values)[0]


def first_occurrences(index: jax.Array, *, size: Dim) -> jax.Array:
    """Return where each of `size` classes first occurs in `index`, or its length if nowhere."""

    def of_row(index: jax.Array) -> jax.Array:
        never = jnp.full(size, size_as_index(index.shape[0]))
        return never.at[index].min(positions(index), mode="drop", wrap_negative_indices=False)

    return each_row(of_row, index.ndim - 1)(index)


def sums_to_the_end(weights: jax.Array, peaks: jax.Array) -> jax.Array:
    """Return for each `i` the sum over `j ≥ i` of `weights[j] * exp(peaks[j] - peaks[i])`.

    The peaks are finite and never rise. It is a parallel scan: each step doubles a sum's range.
    """
    size = weights.shape[-1]

    def double(step: jax.Array, sums: jax.Array) -> jax.Array:
        later_sums, later_peaks = (jnp.roll(x, -(1 << step), -1) for x in (sums, peaks))
        inside = positions(sums) < size_as_index(size) - (1 << step)
        return sums + later_sums * jnp.exp(jnp.where(inside, later_peaks - peaks, -jnp.inf))

    return lax.fori_loop(np.int32(0), count_halvings(size), double, weights)


def sums_from_the_start(weights: jax.Array, peaks: jax.Array) -> jax.Array:
    """The transpose of `sums_to_the_end`."""
    return jnp.flip(sums_to_the_end(jnp.flip(weights, -1), -jnp.flip(peaks, -1)), -1)
