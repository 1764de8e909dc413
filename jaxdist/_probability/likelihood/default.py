"""The default lowerings, which read like the definitions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.indexing import (
    count_halvings,
    count_to,
    each_row,
    is_class,
    nearest_class,
    positions,
    size_as_index,
    take_classes,
)
from jaxdist._probability.rows.weights import log_weights
from shape_poly import Dim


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


def log_prob_of_logits(
    pick_classes: Callable[[jax.Array, jax.Array], jax.Array],
    logits: jax.Array,
    index: jax.Array,
    peak: jax.Array,
    log_total: jax.Array,
    *,
    shape: tuple[Dim, ...],
) -> jax.Array:
    """`pick_classes` is `primitives.pick`, whose transpose is written by hand."""
    found = log_weights(pick_classes(logits, index), peak, True) - log_total
    return jnp.where(is_class(index, shape[-1]), found, -jnp.inf - lax.stop_gradient(log_total))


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
