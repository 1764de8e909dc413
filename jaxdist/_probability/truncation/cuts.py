"""Which classes top-k or top-p keeps. A lowering has only to find the threshold.

Top-k wants a count of classes, and top-p (`by_mass`) a sum of weights. Values are compared by their
*rank*: the unsigned integer from `rank_of`, which sorts as the float does.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._probability.rows.bits import rank_of

# Takes (values, wanted, by_mass). Returns for each row the highest rank such that the values of
# that rank and above have the wanted count, or sum if `by_mass`; or 0 if there is none.
FindThreshold = Callable[[jax.Array, jax.Array, bool], jax.Array]


def contributions(values: jax.Array, chosen: jax.Array, by_mass: bool) -> jax.Array:
    """Return what each value adds to the count or the sum of those that are `chosen`."""
    return jnp.where(chosen, values, 0) if by_mass else chosen.astype(np.int32)


def keep(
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
