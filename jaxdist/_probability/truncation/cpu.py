"""Top-k and top-p on a CPU: the threshold is found bit by bit, in vectorised passes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.fusion import computed_once
from jaxdist._probability.rows.bits import rank_of
from jaxdist._probability.rows.cpu import add
from jaxdist._probability.rows.groups import members
from jaxdist._probability.truncation import default


def keep_largest(
    values: jax.Array, wanted: jax.Array, *, by_mass: bool, keep_ties: bool
) -> jax.Array:
    kept = default.keep_largest(_threshold, values, wanted, by_mass=by_mass, keep_ties=keep_ties)
    # With the mask stored as bytes, XLA can reuse the buffer of `values` for the caller's result.
    return computed_once(kept.astype(np.int8)).astype(bool)


def _threshold(values: jax.Array, wanted: jax.Array, by_mass: bool) -> jax.Array:
    ranks = rank_of(values)
    bits = np.array([1 << place for place in range(8 * ranks.dtype.itemsize)], ranks.dtype)[::-1]
    # Weights are never negative, so their rank is their own bits with the top bit set.
    known = bits[0] * by_mass

    def try_bit(found: jax.Array, bit: Any) -> tuple[jax.Array, None]:
        tried = found | bit
        threshold = lax.bitcast_convert_type(tried ^ known, values.dtype) if by_mass else tried
        slices = members(values if by_mass else ranks, 0)
        sums = add(default.contributions(x, x >= threshold, by_mass) for x in slices)
        return jnp.where(sums.sum(-1, wanted.dtype, keepdims=True) >= wanted, tried, found), None

    return lax.scan(try_bit, jnp.full_like(wanted, known, ranks.dtype), bits[by_mass:])[0]
