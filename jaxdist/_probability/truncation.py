"""Top-k, top-p and min-p. Each cut is a threshold found bit by bit: nothing is sorted."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.long_rows import group_sums
from jaxdist._probability.rows import Normalized, rowwise
from jaxdist._probability.weights import bits_of, impossible, relative_weights


@rowwise(per_class=True)
def truncate(
    rows: Normalized, top_k: jax.Array | None, top_p: jax.Array | None, min_p: jax.Array | None
) -> jax.Array:
    """Return the entries with the classes that are cut made impossible."""
    entries, masked, good = rows.entries, impossible(rows.from_logits), rows.good
    if top_k is not None:
        entries = jnp.where(_among_top_k(lax.stop_gradient(entries), top_k), entries, masked)
    weights = relative_weights(lax.stop_gradient(entries), rows.peak, rows.from_logits)
    if top_p is not None:
        top_p = lax.stop_gradient(top_p).astype(weights.dtype)
        entries = jnp.where(_in_nucleus(weights, top_p) | (top_p == 1), entries, masked)
        good &= (top_p >= 0) & (top_p <= 1)
    if min_p is not None:
        min_p = min_p.astype(weights.dtype)
        entries = jnp.where(weights >= min_p * weights.max(-1, keepdims=True), entries, masked)
        good &= (min_p >= 0) & (min_p <= 1)
    return jnp.where(good, entries, jnp.nan)


def _among_top_k(entries: jax.Array, k: jax.Array) -> jax.Array:
    def count_from(threshold: jax.Array) -> jax.Array:
        def reaches(x: jax.Array) -> jax.Array:
            return (_rank(x) >= threshold).astype(np.int32)

        return group_sums(reaches, entries, -np.inf).sum(-1, np.int32, keepdims=True)

    ranks = _rank(entries)
    width = 8 * ranks.dtype.itemsize
    return ranks >= _highest(lambda threshold: count_from(threshold) >= k, ranks[..., :1], width)


def _in_nucleus(weights: jax.Array, top_p: jax.Array) -> jax.Array:
    def mass_from(threshold: jax.Array) -> jax.Array:
        return group_sums(lambda x: jnp.where(bits_of(x) >= threshold, x, 0), weights, 0.0).sum(
            -1, keepdims=True
        )

    bits = bits_of(weights)
    # Never 0, so that the most likely class stays.
    wanted = jnp.maximum(top_p * mass_from(bits.dtype.type(0)), jnp.finfo(weights.dtype).tiny)
    width = 8 * bits.dtype.itemsize - 1
    return bits >= _highest(
        lambda threshold: mass_from(threshold) >= wanted, bits_of(wanted), width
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
