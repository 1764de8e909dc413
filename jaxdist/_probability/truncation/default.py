"""The definitions of top-k, top-p and min-p. A platform has only to find a threshold its own way.

Top-k wants a count of classes, and top-p (`by_mass`) a sum of weights. Values are compared by their
*rank*: the unsigned integer from `rank_of`, which sorts as the float does.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.bits import rank_of
from jaxdist._probability.rows.indexing import as_index, positions
from jaxdist._probability.rows.normalized import Rows, normalize
from jaxdist._probability.rows.primitives import row_sum
from jaxdist._probability.rows.weights import impossible, nan_unless, weigher

# Takes (values, wanted, by_mass). Returns for each row the highest rank such that the values of
# that rank and above have the wanted count, or sum if `by_mass`; or 0 if there is none.
FindThreshold = Callable[[jax.Array, jax.Array, bool], jax.Array]


def truncate(
    keep_largest: Callable[..., jax.Array],
    entries: jax.Array,
    *settings: jax.Array,
    names: tuple[str, ...],
    keep_ties: bool,
    from_logits: bool = True,
) -> jax.Array:
    """Apply the cuts that `names` lists. `keep_largest` is the primitive of that name."""
    top_k, top_p, min_p = map(
        dict(zip(names, settings, strict=True)).get, ["top_k", "top_p", "min_p"]
    )
    rows = normalize(Rows(entries, from_logits))
    masked, good = impossible(from_logits), rows.good
    keep = functools.partial(keep_largest, keep_ties=keep_ties)
    if top_k is not None:
        good &= top_k >= 1
        count = jnp.where(good, as_index(top_k), 1)
        entries = jnp.where(keep(lax.stop_gradient(entries), count, by_mass=False), entries, masked)
    weights = weigher(rows.peak, from_logits)(lax.stop_gradient(entries))
    if top_p is not None:
        top_p = lax.stop_gradient(top_p).astype(weights.dtype)
        good &= (top_p >= 0) & (top_p <= 1)
        total = rows.total if top_k is None else row_sum(lambda x: x, weights)
        # The mode always stays.
        mass = jnp.maximum(top_p * lax.stop_gradient(total), jnp.finfo(total.dtype).tiny)
        entries = jnp.where(keep(weights, mass, by_mass=True) | (top_p == 1), entries, masked)
    if min_p is not None:
        min_p = min_p.astype(weights.dtype)
        good &= (min_p >= 0) & (min_p <= 1)
        heaviest = weigher(rows.peak, from_logits)(rows.peak)
        entries = jnp.where(weights >= min_p * heaviest, entries, masked)
    return jnp.where(good, entries, nan_unless(good, entries.dtype))


def keep_largest(
    find: FindThreshold, values: jax.Array, wanted: jax.Array, *, by_mass: bool, keep_ties: bool
) -> jax.Array:
    """Return a mask of the fewest largest `values` that have the `wanted` count or sum."""
    ranks, threshold = rank_of(values), find(values, wanted, by_mass)
    if keep_ties:
        return ranks >= threshold
    above, tied = ranks > threshold, ranks == threshold
    earlier_ties = jnp.cumsum(tied, -1, np.int32) - 1
    before = earlier_ties.astype(values.dtype) * values if by_mass else earlier_ties
    before += contributions(values, above, by_mass).sum(-1, wanted.dtype, keepdims=True)
    # Always keep the first tie, since this sum may round differently from the search's.
    return above | (tied & ((before < wanted) | (earlier_ties == 0)))


def contributions(values: jax.Array, chosen: jax.Array, by_mass: bool) -> jax.Array:
    """Return what each value adds to the count or the sum of those that are `chosen`."""
    return jnp.where(chosen, values, 0) if by_mass else chosen.astype(np.int32)


def threshold_by_sorting(values: jax.Array, wanted: jax.Array, by_mass: bool) -> jax.Array:
    ranks, values = (jnp.flip(x, -1) for x in lax.sort((rank_of(values), values)))
    reached = jnp.cumsum(values, -1) if by_mass else positions(values) + 1
    return jnp.where(reached >= wanted, ranks, 0).max(-1, keepdims=True)
