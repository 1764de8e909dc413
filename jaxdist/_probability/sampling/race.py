"""Distinct draws by the Gumbel top-k trick: the classes in falling order of logit plus noise.

Seen as a race, each class arrives after an exponential time at the rate of its weight.
`lax.top_k` is of no use here: it gathers a sharded batch, and orders by one float alone.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._probability.rows.indexing import (
    count_to,
    if_at_most,
    pad,
    positions,
    size_as_index,
    take_classes,
)
from jaxdist._probability.rows.weights import is_negative, log_weights
from jaxdist._probability.sampling.noise import gumbel
from shape_poly import Dim

BLOCK = 64


class Times(NamedTuple):
    """The logarithm of each class's arrival time: +inf if it is masked, and -inf if it is bad."""

    rounded: jax.Array
    error: jax.Array  # what the rounding lost: all of the noise, next to a logit such as -1e9


def arrival_times(seeds: jax.Array, rows: jax.Array, from_logits: bool) -> Times:
    logits, bad = widen(rows), ~(rows < math.inf)
    if not from_logits:
        logits = log_weights(rows, rows.max(-1, keepdims=True), from_logits)
        bad |= is_negative(rows)
    noise = gumbel(seeds, rows.shape[-1:], logits.dtype)
    finite = jnp.where(jnp.isfinite(logits), logits, 0)
    score = finite + noise
    rounded = jnp.where(bad, -math.inf, jnp.where(logits > -math.inf, -score, math.inf))
    return Times(rounded, (score - finite) - noise)


def in_order(times: Times, classes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the rounded times and the `classes`, earliest first."""
    classes = jnp.broadcast_to(classes, times.rounded.shape)
    rounded, _, classes = lax.sort((*times, classes), num_keys=2, is_stable=False)
    return rounded, classes


def draw(
    seeds: jax.Array,
    rows: jax.Array,
    *,
    num_draws: Dim,
    from_logits: bool,
    needed: jax.Array | None = None,
) -> jax.Array:
    """Return `num_draws` distinct indices for each row, all -1 if there are not so many.

    If only the first `needed` are going to be used, that many are enough.
    """
    times = arrival_times(seeds, rows, from_logits)

    def winners(times: Times, classes: jax.Array) -> jax.Array:
        rounded, classes = (_first(x, num_draws) for x in in_order(times, classes))
        if needed is None:
            last, spare = rounded[..., -1:], size_as_index(rows.shape[-1] - num_draws)
        else:
            last = lax.dynamic_slice_in_dim(rounded, needed - 1, 1, -1)
            spare = size_as_index(rows.shape[-1]) - needed
        good = jnp.isfinite(rounded[..., :1]) & jnp.isfinite(last) & (spare >= 0)
        return jnp.where(good, classes, -1)

    return if_at_most(
        rows.shape[-1],
        4 * BLOCK * jax.core.min_dim(num_draws, 2**22),
        lambda: winners(times, positions(rows)),
        lambda: winners(*_shortlist(times, num_draws)),
    )


def _shortlist(times: Times, count: Dim) -> tuple[Times, jax.Array]:
    """Return the `count` blocks with the earliest arrivals. They hold the first `count` classes."""
    *batch, size = times.rounded.shape
    num_blocks = (size + BLOCK - 1) // BLOCK
    blocks = Times(
        *(pad(x, num_blocks * BLOCK, math.inf).reshape(*batch, num_blocks, BLOCK) for x in times)
    )
    never: Any = np.array(math.inf, times.rounded.dtype)
    earliest = lax.reduce(blocks, Times(never, never), _earlier, [len(batch) + 1])
    chosen = _first(in_order(earliest, positions(earliest.rounded))[1], count)[..., None]
    taken = (jnp.take_along_axis(x, chosen, -2, mode="promise_in_bounds") for x in blocks)
    classes = BLOCK * chosen + count_to(BLOCK, chosen.ndim)
    return Times(*(lax.collapse(x, -2) for x in taken)), lax.collapse(classes, -2)


def _earlier(a: Times, b: Times) -> Times:
    a_wins = (a.rounded < b.rounded) | ((a.rounded == b.rounded) & (a.error < b.error))
    return Times(*(lax.select(a_wins, x, y) for x, y in zip(a, b, strict=True)))


def _first(x: jax.Array, count: Dim) -> jax.Array:
    if isinstance(count, int) and isinstance(x.shape[-1], int) and count <= x.shape[-1]:
        return lax.slice_in_dim(x, 0, count, axis=-1)
    return take_classes(x, count_to(count, x.ndim))
