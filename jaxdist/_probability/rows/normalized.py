"""Rows of unnormalised weights or logits: checking them, normalising them, and running on them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._core.bad_rows import with_marked_gradient
from jaxdist._core.checks import as_array, known_true
from jaxdist._core.dtypes import floating_dtype, is_floating, widen
from jaxdist._core.lowering import Lowerings, Op
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._probability.rows.bits import bits_of
from jaxdist._probability.rows.weights import (
    is_good_total,
    log_weights,
    nan_unless,
    weigher,
)
from jaxdist._probability.sampling import native, padded
from jaxdist._probability.sampling.primitives import row_sum


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    entries: jax.Array  # (*batch, classes)
    from_logits: bool = field(metadata={"static": True})
    # The dtype of results, if `entries` had to be held in a wider one.
    narrow: np.dtype | None = field(default=None, metadata={"static": True})


def as_rows(function: str, name: str, value: object, from_logits: bool) -> Rows:
    entries = as_array(function, name, value)
    if entries.ndim == 0 or not shape_poly.decide(entries.shape[-1], ">=", 1):
        raise ValueError(
            f"{function}: `{name}` has shape {entries.shape}. "
            "Pass an array whose last axis lists at least one class."
        )
    if not is_floating(entries.dtype):
        entries = entries.astype(floating_dtype(entries))
    return Rows(entries, from_logits)


def require_good_values(function: str, name: str, rows: Rows) -> None:
    if isinstance(rows.entries, jax.core.Tracer) or not known_true(_any_bad(rows)):
        return
    row = tuple(np.argwhere(jax.device_get(_bad(rows)))[0].tolist())
    fault, remedy = (
        ("NaN or +inf, or is all -inf", "finite logits, with -inf to mask some classes")
        if rows.from_logits
        else (
            "a negative, NaN or infinite entry, or is all zero",
            "finite, non-negative values with a positive sum",
        )
    )
    where = f"`{name}[{', '.join(map(str, row))}]`" if row else f"`{name}`"
    raise ValueError(f"{function}: {where} holds {fault}. Pass {remedy}.")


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


def _summary(entries: jax.Array, *, from_logits: bool) -> list[jax.Array]:
    """Return each row's peak, the sum of its weights relative to that, and its mode."""
    wide = widen(entries)
    peak = wide.max(-1, keepdims=True).astype(entries.dtype)
    total = row_sum(lambda x, peak: weigher(peak, from_logits)(x), wide, peak)
    ordered = entries if from_logits else bits_of(wide)  # as floats, subnormal weights are equal
    return [peak, total, lax.argmax(ordered, entries.ndim - 1, np.int32)[..., None]]


_summarize = Op("summarize", Lowerings(_summary, native=native.summarize), multiple_results=True)
_summarize.when_padded(padded.summarize)


def normalize(rows: Rows) -> Normalized:
    from_logits, entries = rows.from_logits, widen(rows.entries)
    peak, total, mode = _summarize(lax.stop_gradient(rows.entries), from_logits=from_logits)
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


def rowwise(
    *, per_class: bool = False, normalized: bool = True, marks: bool = True
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function of `Rows` and of arrays that broadcast against their batch.

    The function gets them all at one rank, the arrays with a last axis of size 1, and the `Rows`
    as `Normalized` if `normalized`. The last axis of its result lists classes if `per_class`, else
    it is dropped. If it `marks`, a row whose result is NaN and is used gets a NaN gradient.
    """

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        def aligned(*args: Any) -> jax.Array:
            rank = max(leaf.ndim for leaf in jax.tree.leaves(args))
            args = jax.tree.map(lambda x: lax.expand_dims(x, range(rank - x.ndim)), args)
            result = fn(
                *(normalize(arg) if normalized and isinstance(arg, Rows) else arg for arg in args)
            )
            if marks and is_floating(result.dtype):
                good = ~jnp.isnan(result[..., :1])
                result = with_marked_gradient(result, good, *jax.tree.leaves(args))
            return result if per_class else result[..., 0]

        @jax.jit
        @functools.wraps(fn)
        def run(*args: Any) -> jax.Array:
            columns = [x[..., None] if isinstance(x, jax.Array) else x for x in args]
            spec = broadcast_spec(*map(spec_of, jax.tree.leaves(columns)))
            return partitioned(aligned, *columns, spec=spec if per_class else spec[:-1])

        return run

    return decorate


@rowwise()
def _bad(rows: Normalized) -> jax.Array:
    return ~rows.good


@jax.jit
def _any_bad(rows: Rows) -> jax.Array:
    return _bad(rows).any()
