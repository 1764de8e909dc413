"""Top-k, top-p and min-p. For logits all three are one primitive, which a C++ kernel can take."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._probability.rows.indexing import LARGEST_INDEX, as_index
from jaxdist._probability.rows.normalized import Rows
from jaxdist._probability.rows.rowwise import rowwise
from jaxdist._probability.truncation import default
from jaxdist._probability.truncation.primitives import keep_largest, truncate_logits


@functools.partial(jax.jit, static_argnums=2)
def truncate(rows: Rows, cuts: dict[str, jax.Array], keep_ties: bool) -> jax.Array:
    """Return the entries with the classes that are cut made impossible."""

    @rowwise(per_class=True, normalized=False)
    def run(rows: Rows, *settings: jax.Array) -> jax.Array:
        options: Any = {"names": tuple(cuts), "keep_ties": keep_ties}
        if not rows.from_logits:
            return default.truncate(
                keep_largest, rows.entries, *settings, from_logits=False, **options
            )
        kept = truncate_logits(*lax.stop_gradient((rows.entries, *settings)), **options)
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
