"""What follows from a whole distribution, or from a pair of them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import promoted_dtype, working_dtype
from jaxdist._core.exponents import bits_of
from jaxdist._sampling.indexing import positions
from jaxdist._sampling.rows import Normalized, rowwise


@rowwise(per_class=True)
def log_probs(rows: Normalized) -> jax.Array:
    return rows.result(rows.log_probs(rows.entries))


@rowwise(per_class=True)
def probs(rows: Normalized) -> jax.Array:
    return rows.result(rows.probs(rows.entries))


@rowwise()
def mode(rows: Normalized) -> jax.Array:
    ordered = rows.entries if rows.from_logits else bits_of(rows.entries)
    return jnp.where(rows.good, lax.argmax(ordered, ordered.ndim - 1, np.int32)[..., None], -1)


@rowwise()
def mean(rows: Normalized) -> jax.Array:
    return rows.result(_expectation(rows, positions(rows.entries, rows.entries.dtype)))


@rowwise()
def variance(rows: Normalized) -> jax.Array:
    classes = positions(rows.entries, rows.entries.dtype)
    deviation = classes - _expectation(rows, classes)
    return rows.result(_expectation(rows, jnp.square(deviation)))


@rowwise()
def entropy(rows: Normalized) -> jax.Array:
    return rows.result(_expectation(rows, -rows.log_probs(rows.entries)))


@rowwise()
def cross_entropy(p: Normalized, q: Normalized) -> jax.Array:
    return _compare(p, q, relative=False)


@rowwise()
def kl_divergence(p: Normalized, q: Normalized) -> jax.Array:
    return _compare(p, q, relative=True)


def _compare(p: Normalized, q: Normalized, *, relative: bool) -> jax.Array:
    dtype = promoted_dtype(p.given.dtype, q.given.dtype)
    log_p, log_q = (x.log_probs(x.entries).astype(working_dtype(dtype)) for x in (p, q))
    result = _expectation(p, log_p - log_q if relative else -log_q)
    unexplained = (jnp.isfinite(log_p) & jnp.isneginf(log_q)).any(-1, keepdims=True)
    result = jnp.where(unexplained, jnp.inf, result)
    return jnp.where(p.good & q.good, result, jnp.nan).astype(dtype)


def _expectation(rows: Normalized, values: jax.Array) -> jax.Array:
    """Return the mean of `values`, leaving out those that a masked class has made infinite."""
    probs = rows.probs(rows.entries).astype(values.dtype)
    counted = jnp.isfinite(values)
    if rows.from_logits:  # a huge value would overflow in the gradient before it met the zero
        counted &= probs > 0
    return (probs * jnp.where(counted, values, 0)).sum(-1, keepdims=True)
