"""Three ways to find targets in sorted rows. Each counts the entries that are at most a target.

A number may be wider than one integer, so it is a sequence of arrays (words), the most significant
first. The last entry of a row exceeds every target.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.indexing import count_halvings, if_at_most, positions, take_classes

Words = Sequence[jax.Array]
Search = Callable[[Words, Words], jax.Array]

MOST_COMPARISONS = 2**16  # for each row; about what an accelerator does in a few launches


def bisect(rows: Words, targets: Words) -> jax.Array:
    """Search in halving steps, with a gather at each."""
    num_steps = count_halvings(rows[0].shape[-1])

    def refine(step: jax.Array, count: jax.Array) -> jax.Array:
        jump = 1 << (num_steps - 1 - step)
        probe = [take_classes(word, count + (jump - 1)) for word in rows]
        return jnp.where(_at_most(probe, targets), count + jump, count)

    start = jnp.zeros_like(_at_most([word[..., :1] for word in rows], targets), np.int32)
    return lax.fori_loop(np.int32(0), num_steps, refine, start)


def merge(rows: Words, targets: Words) -> jax.Array:
    """Sort the targets in among the entries, count, and sort them back. Nothing is gathered."""
    numbers = jnp.broadcast_to(positions(targets[0]), targets[0].shape)
    origin = jnp.concatenate([jnp.full_like(rows[0], -1, np.int32), numbers], -1)
    words = [jnp.concatenate(pair, -1) for pair in zip(rows, targets, strict=True)]
    *_, origin = lax.sort((*words, origin), num_keys=len(words) + 1, is_stable=False)
    _, counts = lax.sort((origin, jnp.cumsum(origin < 0, -1, np.int32)), is_stable=False)
    return lax.slice_in_dim(counts, rows[0].shape[-1], counts.shape[-1], axis=-1)


def compare_all_or(search: Search) -> Search:
    """Return a search that compares every entry with every target if they are few."""

    def choose_search(rows: Words, targets: Words) -> jax.Array:
        def compare_all() -> jax.Array:
            below = _at_most([x[..., None, :] for x in rows], [x[..., None] for x in targets])
            return below.sum(-1, np.int32)

        longest = MOST_COMPARISONS // (targets[0].shape[-1] + 1)
        return if_at_most(rows[0].shape[-1], longest, compare_all, lambda: search(rows, targets))

    return choose_search


def _at_most(a: Words, b: Words) -> jax.Array:
    if len(a) == 1:
        return a[0] <= b[0]
    return (a[0] < b[0]) | ((a[0] == b[0]) & _at_most(a[1:], b[1:]))
