"""The probability of given classes, the distribution function, and its inverse."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

import shape_poly
from jaxdist._core.bad_rows import with_marked_gradient
from jaxdist._core.dtypes import is_floating
from jaxdist._probability.likelihood import primitives
from jaxdist._probability.rows.bits import rank_of
from jaxdist._probability.rows.indexing import (
    LARGEST_INDEX,
    as_index,
    is_class,
    positions,
    size_as_index,
)
from jaxdist._probability.rows.normalized import Normalized
from jaxdist._probability.rows.rowwise import rowwise
from jaxdist._probability.rows.search import bisect
from jaxdist._probability.rows.weights import is_possible, nan_unless


@rowwise(marks=False)  # its gradient then needs no lookup
def log_prob(rows: Normalized, value: jax.Array, where: jax.Array | None = None) -> jax.Array:
    return log_prob_at(rows, value, where)


def log_prob_at(rows: Normalized, value: jax.Array, where: jax.Array | None = None) -> jax.Array:
    index = as_index(value)
    good_or_masked = rows.good if where is None else rows.good | ~where.astype(bool)
    if rows.from_logits:
        # This is linear in the logits, so a bad row needs no placeholder entries: that saves the
        # backward pass a slow step for each value.
        logits, log_total = _constant_unless(rows.good, rows.entries), jnp.log(rows.total)
        log_total += nan_unless(good_or_masked, log_total.dtype)
        found = primitives.log_prob_of_logits(
            logits, index, rows.peak, log_total, shape=logits.shape
        )
    else:
        found = _look_up(rows.entries, index, rows.log_probs)
        found = jnp.where(is_class(index, rows.entries.shape[-1]), found, -jnp.inf)
        found += nan_unless(good_or_masked, found.dtype)
    good = rows.good & (value == value) if is_floating(value.dtype) else rows.good
    found = with_marked_gradient(nan_where_nan(value, found), good, rows.entries)
    return (found if where is None else jnp.where(where, found, 0)).astype(rows.dtype)


@rowwise()
def prob(rows: Normalized, value: jax.Array) -> jax.Array:
    index = as_index(value)
    found = _look_up(rows.entries, index, rows.probs)
    found = jnp.where(is_class(index, rows.entries.shape[-1]), found, 0)
    return rows.result(nan_where_nan(value, found))


@rowwise()
def cdf(rows: Normalized, value: jax.Array) -> jax.Array:
    index = as_index(value)
    found = jnp.where(index < 0, 0, primitives.pick(_cumulative(rows), index))
    found = jnp.where(index >= size_as_index(rows.entries.shape[-1] - 1), 1, found)
    return rows.result(nan_where_nan(value, found))


@rowwise()
def quantile(rows: Normalized, q: jax.Array) -> jax.Array:
    cumulative = lax.stop_gradient(_cumulative(rows))
    q = lax.stop_gradient(q).astype(cumulative.dtype)
    index = bisect([rank_of(cumulative)], [rank_of(q) - 1])  # the sums that are below `q`
    # Rounding hides classes of tiny probability at either end, so those come from the support.
    possible = is_possible(rows.entries, rows.from_logits)
    classes = positions(possible)
    first = jnp.where(possible, classes, LARGEST_INDEX).min(-1, keepdims=True)
    last = jnp.where(possible, classes, 0).max(-1, keepdims=True)
    index = jnp.where(q == 1, last, jnp.maximum(index, first))
    return jnp.where(rows.good & (q >= 0) & (q <= 1), index, -1)


def nan_where_nan(value: jax.Array, found: jax.Array) -> jax.Array:
    return found + nan_unless(value == value, found.dtype) if is_floating(value.dtype) else found


def _look_up(
    entries: jax.Array, index: jax.Array, normalize: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    if shape_poly.decide(index.size, ">=", entries.size):  # normalise whichever are fewer
        return primitives.pick(normalize(entries), index)
    return normalize(primitives.pick(entries, index))


@jax.custom_jvp
def _constant_unless(varies: jax.Array, x: jax.Array) -> jax.Array:
    return x


_constant_unless.defjvps(None, lambda dx, _, varies, x: jnp.where(varies, dx, 0))


def _cumulative(rows: Normalized) -> jax.Array:
    """Return cumulative probabilities that never fall, skip zero weights, and end at 1."""
    weights = rows.weights(rows.entries)
    sums = jnp.cumsum(weights, -1)
    # XLA adds in a tree, so its sums have none of these properties.
    steady = lax.cummax(lax.stop_gradient(jnp.where(weights > 0, sums, 0)), sums.ndim - 1)
    sums = steady + (sums - lax.stop_gradient(sums))
    total = sums[..., -1:]
    return jnp.where(sums < total, sums / total, 1 + (sums - total) / total)
