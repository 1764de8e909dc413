"""Top-k, top-p and min-p. For logits all three are one primitive, which a C++ kernel can take."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.lowering import Lowerings, Op
from jaxdist._probability.likelihood import native, padded, primitives
from jaxdist._probability.rows.indexing import LARGEST_INDEX, as_index
from jaxdist._probability.rows.normalized import Rows, normalize, rowwise
from jaxdist._probability.rows.weights import impossible, nan_unless, weigher
from jaxdist._probability.sampling.primitives import row_sum


@functools.partial(jax.jit, static_argnums=2)
def truncate(rows: Rows, cuts: dict[str, jax.Array], keep_ties: bool) -> jax.Array:
    """Return the entries with the classes that are cut made impossible."""

    @rowwise(per_class=True, normalized=False)
    def run(rows: Rows, *settings: jax.Array) -> jax.Array:
        options: Any = {"names": tuple(cuts), "keep_ties": keep_ties}
        if not rows.from_logits:
            return _truncate(rows.entries, *settings, from_logits=False, **options)
        kept = _truncate_logits(*lax.stop_gradient((rows.entries, *settings)), **options)
        return _kept_of(rows.entries, kept)

    return run(rows, *(_as_count(x) if name == "top_k" else x for name, x in cuts.items()))


def _as_count(top_k: jax.Array) -> jax.Array:
    """Return how many classes to keep: all of them for 0 and -1, and a bad count below that."""
    cuts_nothing = (top_k == 0) | ((top_k < 0) & (top_k + 1 == 0))
    return jnp.where(cuts_nothing, LARGEST_INDEX, as_index(top_k))


@jax.custom_jvp
def _kept_of(logits: jax.Array, kept: jax.Array) -> jax.Array:
    """Return `kept`, which has the derivatives of `logits` where it is finite."""
    return kept


@_kept_of.defjvp
def _kept_of_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _kept_of(*primals), jnp.where(jnp.isfinite(primals[1]), tangents[0], 0)


def _truncate(
    entries: jax.Array,
    *settings: jax.Array,
    names: tuple[str, ...],
    keep_ties: bool,
    from_logits: bool = True,
) -> jax.Array:
    top_k, top_p, min_p = map(
        dict(zip(names, settings, strict=True)).get, ["top_k", "top_p", "min_p"]
    )
    rows = normalize(Rows(entries, from_logits))
    masked, good = impossible(from_logits), rows.good
    keep = functools.partial(primitives.keep, keep_ties=keep_ties)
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


_truncate_logits = Op("truncate_logits", Lowerings(_truncate, native=native.truncate))
_truncate_logits.when_padded(padded.truncate_logits)
