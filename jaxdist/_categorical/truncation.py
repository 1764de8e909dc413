"""Top-k, top-p and min-p."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._categorical import ops
from jaxdist._sampling.indexing import as_index
from jaxdist._sampling.ops import row_sum
from jaxdist._sampling.rows import Normalized, Rows, rowwise
from jaxdist._sampling.weights import impossible, nan_unless, weigher

Cut = jax.Array | None


@functools.partial(jax.jit, static_argnums=4)
def truncate(rows: Rows, top_k: Cut, top_p: Cut, min_p: Cut, keep_ties: bool) -> jax.Array:
    """Return the entries with the classes that are cut made impossible."""
    run = rowwise(per_class=True)(lambda *args: _truncate(keep_ties, *args))
    return run(rows, top_k, top_p, min_p)


def _truncate(keep_ties: bool, rows: Normalized, top_k: Cut, top_p: Cut, min_p: Cut) -> jax.Array:
    entries, masked, good = rows.given, impossible(rows.from_logits), rows.good
    keep = functools.partial(ops.keep, keep_ties=keep_ties)
    if top_k is not None:
        good &= top_k >= 1
        count = jnp.where(good, as_index(top_k), 1)
        entries = jnp.where(keep(lax.stop_gradient(entries), count, by_mass=False), entries, masked)
    weights = weigher(rows.peak, rows.from_logits)(lax.stop_gradient(entries))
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
        heaviest = weigher(rows.peak, rows.from_logits)(rows.peak)
        entries = jnp.where(weights >= min_p * heaviest, entries, masked)
    return jnp.where(good, entries, nan_unless(good, entries.dtype))
