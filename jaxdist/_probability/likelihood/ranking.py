"""The Plackett-Luce likelihood of draws without replacement."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._probability.likelihood import pointwise, primitives
from jaxdist._probability.rows.indexing import as_index, positions, size_as_index, take_classes
from jaxdist._probability.rows.normalized import Normalized
from jaxdist._probability.rows.weights import log_weights, rounded, weigher


def log_prob_given_those_before(rows: Normalized, draws: jax.Array) -> jax.Array:
    """Divide each draw's weight by that of itself, the later draws, and the classes never drawn.

    Subtracting earlier draws from the total would cancel catastrophically after a heavy one.
    """
    if rows.from_logits:  # relative to the peak, those far below it would lose their differences
        logits = jnp.where(rows.good, rounded(rows.entries, jnp.finfo(rows.given.dtype).nmant), 0)
    else:
        logits = rows.log_weights(rows.entries)
    batch, size = jnp.broadcast_shapes(logits.shape[:-1], draws.shape[:-1]), logits.shape[-1]
    index = jnp.broadcast_to(as_index(draws), (*batch, draws.shape[-1]))
    first_seen, never = (
        primitives.first_occurrences(index, size=size),
        size_as_index(index.shape[-1]),
    )
    is_new = take_classes(first_seen, index) == positions(index)
    drawn = jnp.where(is_new, primitives.pick(logits, index), -jnp.inf)
    undrawn = jnp.where(first_seen == never, logits, -jnp.inf)
    # Each sum is relative to the largest logit in it, so that none underflows.
    undrawn_peak = lax.stop_gradient(undrawn).max(-1, keepdims=True)
    peaks = lax.cummax(lax.stop_gradient(drawn), drawn.ndim - 1, reverse=True)
    peaks = jnp.maximum(jnp.maximum(peaks, undrawn_peak), jnp.finfo(peaks.dtype).min)
    weigh = weigher(peaks, from_logits=True)
    undrawn_total = weigher(undrawn_peak, from_logits=True)(undrawn).sum(-1, keepdims=True)
    totals = primitives.sums_to_the_end(weigh(drawn), peaks) + undrawn_total * weigh(undrawn_peak)
    found = log_weights(drawn, peaks, True) - jnp.log(jnp.where(totals > 0, totals, 1))
    return rows.result(pointwise.nan_where_nan(draws, jnp.where(drawn > -jnp.inf, found, -jnp.inf)))
