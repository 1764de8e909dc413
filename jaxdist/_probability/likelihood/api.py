"""The log-probability of each of a sequence of draws."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.bad_rows import with_marked_gradient
from jaxdist._core.checks import ArrayLike, as_array, as_flag, broadcast_shape, is_empty
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._probability.likelihood import pointwise, primitives
from jaxdist._probability.rows.indexing import (
    as_index,
    positions,
    size_as_index,
    take_classes,
)
from jaxdist._probability.rows.normalized import (
    Normalized,
    Rows,
    as_rows,
    normalize,
    require_good_values,
)
from jaxdist._probability.rows.weights import log_weights, rounded, weigher


def multinomial_log_prob(
    draws: ArrayLike, weights: ArrayLike, *, replacement: bool = True, from_logits: bool = False
) -> jax.Array:
    """Return the log-probability of each draw that `multinomial` made.

    Without replacement it is that of each draw given those before it, so the sum over the last
    axis is the Plackett-Luce log-likelihood of the ranking. A draw that cannot happen (a masked
    class, a repeat, an index outside the classes) gives `-inf`. Memory is linear in draws plus
    classes.

    Args:
        draws: Class indices of shape `(*batch, n)`.
        weights: Shape `(*batch, K)`. The two batch shapes broadcast.
        replacement: Whether a class could be drawn again.
        from_logits: If true, `weights` holds logarithms, and `-inf` masks a class.

    Returns:
        An array of shape `(*batch, n)`, with the dtype of `weights`.

    Raises:
        ValueError: If a row has a negative, NaN or infinite weight, or no positive one. When
            traced, such a row gives NaN throughout instead.

    Examples:
        >>> import jax.numpy as jnp, jaxdist
        >>> log_probs = jaxdist.multinomial_log_prob([2, 0, 1], [1, 1, 2], replacement=False)
        >>> jnp.exp(log_probs).round(2).tolist()
        [0.5, 0.5, 1.0]
    """
    function = "multinomial_log_prob"
    replacement = as_flag(function, "replacement", replacement)
    rows = as_rows(function, "weights", weights, as_flag(function, "from_logits", from_logits))
    draws = as_array(function, "draws", draws)
    if draws.ndim == 0:
        raise ValueError(
            f"{function}: `draws` is a scalar. Pass an array whose last axis lists the draws."
        )
    batches = {"draws[..., 0]": draws.shape[:-1], "weights[..., 0]": rows.entries.shape[:-1]}
    broadcast_shape(function, **batches)
    require_good_values(function, "weights", rows)
    return _log_prob(rows, draws, replacement)


@functools.partial(jax.jit, static_argnums=2)
def _log_prob(rows: Rows, draws: jax.Array, replacement: bool) -> jax.Array:
    def aligned(*args: Rows | jax.Array) -> jax.Array:
        rank = max(leaf.ndim for leaf in jax.tree.leaves(args))
        rows, draws = jax.tree.map(lambda x: lax.expand_dims(x, range(rank - x.ndim)), args)
        if replacement or is_empty(draws.shape + rows.entries.shape):
            return pointwise.log_prob_at(normalize(rows), draws)
        found = _given_those_before(normalize(rows), draws)
        return with_marked_gradient(found, ~jnp.isnan(found), rows.entries)

    spec = broadcast_spec(spec_of(rows.entries)[:-1], spec_of(draws)[:-1])
    return partitioned(aligned, rows, draws, spec=spec)


def _given_those_before(rows: Normalized, draws: jax.Array) -> jax.Array:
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
