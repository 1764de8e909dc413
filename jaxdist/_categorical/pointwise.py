"""The probability of given classes, the distribution function, and its inverse."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._core.dtypes import is_floating, widen
from jaxdist._sampling.indexing import count_passed, positions, size_as_index, take_classes
from jaxdist._sampling.rows import Normalized, rowwise
from jaxdist._sampling.weights import is_possible

LARGEST_INDEX = 2**31 - 128  # the largest float32 that int32 holds


@rowwise()
def log_prob(rows: Normalized, value: jax.Array) -> jax.Array:
    index = _as_index(value)
    if rows.from_logits:
        # This is linear in the logits, so a bad row needs no harmless entries: that saves the
        # backward pass a slow step for each value.
        logits = take_classes(_constant_unless(rows.good, rows.entries), index)
        found = logits - rows.peak - jnp.log(rows.total)
    else:
        found = _look_up(rows.entries, index, rows.log_probs)
    return _inside_classes(rows, value, found, outside=-jnp.inf)


@rowwise()
def prob(rows: Normalized, value: jax.Array) -> jax.Array:
    found = _look_up(rows.entries, _as_index(value), rows.probs)
    return _inside_classes(rows, value, found, outside=0.0)


@rowwise()
def cdf(rows: Normalized, value: jax.Array) -> jax.Array:
    index = _as_index(value)
    result = jnp.where(index < 0, 0, take_classes(_cumulative(rows), index))
    result = jnp.where(index >= size_as_index(rows.entries.shape[-1] - 1), 1, result)
    return rows.result(jnp.where(jnp.isnan(value), jnp.nan, result))


@rowwise()
def quantile(rows: Normalized, q: jax.Array) -> jax.Array:
    cumulative = lax.stop_gradient(_cumulative(rows))
    q = lax.stop_gradient(q).astype(cumulative.dtype)
    index = count_passed(cumulative, lambda sums: sums < q)
    # Rounding hides classes of tiny probability at either end, so those come from the support.
    possible = is_possible(rows.entries, rows.from_logits)
    classes = positions(possible)
    first = jnp.where(possible, classes, LARGEST_INDEX).min(-1, keepdims=True)
    last = jnp.where(possible, classes, 0).max(-1, keepdims=True)
    index = jnp.where(q == 1, last, jnp.maximum(index, first))
    return jnp.where(rows.good & (q >= 0) & (q <= 1), index, -1)


def _look_up(
    entries: jax.Array, index: jax.Array, normalize: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    if shape_poly.decide(index.size, ">=", entries.size):  # normalise whichever are fewer
        return take_classes(normalize(entries), index)
    return normalize(take_classes(entries, index))


def _inside_classes(
    rows: Normalized, value: jax.Array, found: jax.Array, outside: float
) -> jax.Array:
    index = _as_index(value)
    inside = (index >= 0) & (index < size_as_index(rows.entries.shape[-1]))
    otherwise = jnp.where(jnp.isnan(value), jnp.nan, outside)
    return jnp.where(inside, rows.result(found), rows.result(otherwise))


@jax.custom_jvp
def _constant_unless(varies: jax.Array, x: jax.Array) -> jax.Array:
    return x


_constant_unless.defjvps(None, lambda dx, _, varies, x: jnp.where(varies, dx, 0))


def _as_index(value: jax.Array) -> jax.Array:
    """Truncate towards zero to an int32 without wrapping around."""
    if is_floating(value.dtype):
        value = jnp.where(value > -1, jnp.minimum(widen(value), LARGEST_INDEX), -1)
    elif not np.can_cast(value.dtype, np.int32):
        value = jnp.clip(value, max(-1, jnp.iinfo(value.dtype).min), LARGEST_INDEX)
    return value.astype(np.int32)


def _cumulative(rows: Normalized) -> jax.Array:
    """Return cumulative probabilities that never fall, stay put at a zero, and end at 1."""
    weights = rows.weights(rows.entries)
    sums = jnp.cumsum(weights, -1)
    # XLA adds in a tree, so its sums have none of these properties.
    steady = lax.cummax(lax.stop_gradient(jnp.where(weights > 0, sums, 0)), sums.ndim - 1)
    sums = steady + (sums - lax.stop_gradient(sums))
    total = sums[..., -1:]
    return jnp.where(sums < total, sums / total, 1 + (sums - total) / total)
