"""Rows of unnormalised weights or logits, and the same with their normalising constants."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._probability.rows.primitives import summarize
from jaxdist._probability.rows.weights import is_good_total, log_weights, nan_unless, weigher


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    entries: jax.Array  # (*batch, classes)
    from_logits: bool = field(metadata={"static": True})
    # The dtype of results, if `entries` had to be held in a wider one.
    narrow: np.dtype | None = field(default=None, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Normalized:
    """Rows with their normalising constants. Arrays have a last axis of classes, or of size 1.

    A bad row computes with placeholders, until `result` makes it NaN.
    """

    entries: jax.Array  # widened once, so that a gradient accumulates in the wide dtype
    given: jax.Array  # the same in their own dtype
    good: jax.Array
    peak: jax.Array  # in that dtype too
    total: jax.Array  # of the weights relative to the peak
    mode: jax.Array
    from_logits: bool = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})  # of results

    def _with_placeholders(self, entries: jax.Array) -> jax.Array:
        return jnp.where(self.good, entries, 1)

    def weights(self, entries: jax.Array) -> jax.Array:
        return weigher(self.peak, self.from_logits)(self._with_placeholders(entries))

    def log_weights(self, entries: jax.Array) -> jax.Array:
        return log_weights(self._with_placeholders(entries), self.peak, self.from_logits)

    def probs(self, entries: jax.Array) -> jax.Array:
        return self.weights(entries) / self.total

    def log_probs(self, entries: jax.Array) -> jax.Array:
        return self.log_weights(entries) - jnp.log(self.total)

    def result(self, values: jax.Array) -> jax.Array:
        """Return floats in the dtype that was given, and NaN in bad rows."""
        return (values + nan_unless(self.good, values.dtype)).astype(self.dtype)


def normalize(rows: Rows) -> Normalized:
    from_logits, entries = rows.from_logits, widen(rows.entries)
    peak, total, mode = summarize(lax.stop_gradient(rows.entries), from_logits=from_logits)
    good = is_good_total(total)
    peak = jnp.where(good, peak, 1)
    total = _as_sum_of(from_logits, jnp.where(good, total, 1), jnp.where(good, entries, 1), peak)
    dtype = rows.entries.dtype if rows.narrow is None else rows.narrow
    return Normalized(entries, rows.entries, good, peak, total, mode, from_logits, dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_sum_of(from_logits: bool, total: jax.Array, x: jax.Array, peak: jax.Array) -> jax.Array:
    """Return `total`, with the derivatives of the sum of relative weights that it is."""
    return total


@_as_sum_of.defjvp
def _as_sum_of_jvp(from_logits: bool, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (_, x, peak), (_, dx, _) = primals, tangents
    _, d_weights = jax.jvp(weigher(peak, from_logits), (x,), (dx,))
    return _as_sum_of(from_logits, *primals), d_weights.sum(-1, keepdims=True)
