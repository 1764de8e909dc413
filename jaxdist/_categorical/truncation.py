"""Top-k, top-p and min-p. Each cut is a threshold found bit by bit: nothing is sorted."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.exponents import bits_of
from jaxdist._core.fusion import computed_once
from jaxdist._sampling.folds import add, members
from jaxdist._sampling.rows import Normalized, rowwise
from jaxdist._sampling.weights import impossible, weigher


@rowwise(per_class=True)
def truncate(
    rows: Normalized, top_k: jax.Array | None, top_p: jax.Array | None, min_p: jax.Array | None
) -> jax.Array:
    """Return the entries with the classes that are cut made impossible."""
    entries, masked, good = rows.given, impossible(rows.from_logits), rows.good
    if top_k is not None:
        entries = jnp.where(_among_top_k(lax.stop_gradient(entries), top_k), entries, masked)
    weights = weigher(rows.peak, rows.from_logits)(lax.stop_gradient(entries))
    if top_p is not None:
        top_p = lax.stop_gradient(top_p).astype(weights.dtype)
        # Once a byte for each class is stored, the result can take the memory of the weights.
        kept = computed_once((_in_nucleus(weights, top_p) | (top_p == 1)).astype(np.int8))
        entries = jnp.where(kept, entries, masked)
        good &= (top_p >= 0) & (top_p <= 1)
    if min_p is not None:
        min_p = min_p.astype(weights.dtype)
        entries = jnp.where(weights >= min_p * weights.max(-1, keepdims=True), entries, masked)
        good &= (min_p >= 0) & (min_p <= 1)
    return jnp.where(good, entries, jnp.nan)


def _among_top_k(entries: jax.Array, k: jax.Array) -> jax.Array:
    ranks = _rank(entries)

    def enough_from(threshold: jax.Array) -> jax.Array:
        counts = add((x >= threshold).astype(np.int32) for x in members(ranks, 0))
        return counts.sum(-1, keepdims=True) >= k

    return ranks >= _highest(enough_from, ranks[..., :1], width=8 * ranks.dtype.itemsize)


def _in_nucleus(weights: jax.Array, top_p: jax.Array) -> jax.Array:
    def mass_from(bits: jax.Array) -> jax.Array:
        threshold = lax.bitcast_convert_type(bits, weights.dtype)
        masses = add(jnp.where(x >= threshold, x, 0) for x in members(weights, 0))
        return masses.sum(-1, keepdims=True)

    total = add(members(weights, 0)).sum(-1, keepdims=True)
    wanted = jnp.maximum(top_p * total, jnp.finfo(total.dtype).tiny)  # the mode always stays
    width = 8 * weights.dtype.itemsize - 1
    return bits_of(weights) >= _highest(
        lambda bits: mass_from(bits) >= wanted, bits_of(wanted), width
    )


def _rank(x: jax.Array) -> jax.Array:
    """Return unsigned integers that order like the floats `x`, equal for both zeros."""
    bits = bits_of(x)
    sign = jnp.iinfo(bits.dtype).min
    return jnp.where(bits < 0, -bits, bits | sign).astype(f"uint{8 * bits.dtype.itemsize}")


def _highest(holds: Callable[[jax.Array], jax.Array], like: jax.Array, width: int) -> jax.Array:
    """Return for each row the highest integer of `width` bits at which `holds`, or else 0."""

    def try_bit(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        return jnp.where(holds(found | bit), found | bit, found), None

    bits = jnp.array([1 << place for place in reversed(range(width))], like.dtype)
    return lax.scan(try_bit, jnp.zeros_like(like), bits)[0]
