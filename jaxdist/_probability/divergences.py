"""Entropy, cross-entropy and the Kullback-Leibler divergence."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.dtypes import promoted_dtype, working_dtype
from jaxdist._probability.rows.normalized import Normalized
from jaxdist._probability.rows.primitives import row_sum
from jaxdist._probability.rows.rowwise import rowwise
from jaxdist._probability.rows.weights import nan_unless

SERIES_RADIUS = 0.25  # a term of the KL divergence is a Taylor series for |log(q / p)| below this


@rowwise()
def entropy(p: Normalized, where: jax.Array | None) -> jax.Array:
    return _only(where, p.result(_finite_part(p, p, relative=False)))


@rowwise()
def cross_entropy(p: Normalized, q: Normalized, where: jax.Array | None) -> jax.Array:
    value = row_sum(_cross_entropy_terms, *lax.stop_gradient((p, q)))
    return _only(where, _result(p, q, value, _finite_part(p, q, relative=False)))


@rowwise()
def kl_divergence(p: Normalized, q: Normalized, where: jax.Array | None) -> jax.Array:
    value = row_sum(_kl_terms, *lax.stop_gradient((p, q)))
    return _only(where, _result(p, q, value, _finite_part(p, q, relative=True)))


def _only(where: jax.Array | None, result: jax.Array) -> jax.Array:
    return result if where is None else jnp.where(where, result, 0)


def _result(p: Normalized, q: Normalized, value: jax.Array, finite_part: jax.Array) -> jax.Array:
    value = jnp.where(value < jnp.inf, _with_derivatives_of(value, finite_part), jnp.inf)
    good = p.good & q.good
    return jnp.where(good, value, nan_unless(good, value.dtype)).astype(_dtype(p, q))


@jax.custom_jvp
def _with_derivatives_of(value: jax.Array, other: jax.Array) -> jax.Array:
    return value


@_with_derivatives_of.defjvp
def _with_derivatives_of_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _with_derivatives_of(*primals), tangents[1]


def _dtype(p: Normalized, q: Normalized) -> Any:
    return promoted_dtype(p.dtype, q.dtype)


def _probs_and_logs(p: Normalized, q: Normalized) -> list[jax.Array]:
    arrays = (of(x.entries) for x in (p, q) for of in (x.probs, x.log_probs))
    return [x.astype(working_dtype(_dtype(p, q))) for x in arrays]


def _finite_part(p: Normalized, q: Normalized, *, relative: bool) -> jax.Array:
    """Return `-Σ p log q`, or `Σ p log(p / q)`, over the classes that neither masks.

    The normalising totals enter the sum as constants, and get their derivatives outside it. The
    backward pass is then elementwise, and can overwrite the logits.
    """

    def terms(p: Normalized, q: Normalized) -> jax.Array:
        probs, log_p, _, log_q = _probs_and_logs(p, q)
        counted = (log_q > -jnp.inf) & ((log_p > -jnp.inf) if relative else True)
        if p.from_logits:  # else a huge log could overflow in the gradient, and give inf * 0
            counted &= probs > 0
        log_p, log_q = (jnp.where(counted, x, 0) for x in (log_p, log_q))
        return probs * (log_p - log_q if relative else -log_q)

    detached = [dataclasses.replace(x, total=lax.stop_gradient(x.total)) for x in (p, q)]
    mean = row_sum(terms, *detached)
    logs = (jnp.log(x.total).astype(mean.dtype) for x in (p, q))
    shift_p, shift_q = (x - lax.stop_gradient(x) for x in logs)  # zeros with a derivative
    return mean * jnp.exp(-shift_p) + (shift_q - shift_p if relative else shift_q)


def _cross_entropy_terms(p: Normalized, q: Normalized) -> jax.Array:
    probs, log_p, _, log_q = _probs_and_logs(p, q)
    if_q_masks = jnp.where(log_p > -jnp.inf, jnp.inf, 0).astype(probs.dtype)
    return jnp.where(log_q > -jnp.inf, probs * -jnp.where(log_q > -jnp.inf, log_q, 0), if_q_masks)


def _kl_terms(p: Normalized, q: Normalized) -> jax.Array:
    """Return `q - p - p log(q / p)`, which adds up to the divergence and is never negative.

    With `d = log(q / p)` that is `p (exp(d) - 1 - d)`, whose series has no cancellation.
    """
    probs_p, log_p, probs_q, log_q = _probs_and_logs(p, q)
    in_p, in_q = log_p > -jnp.inf, log_q > -jnp.inf
    d = jnp.where(in_p & in_q, log_q, 0) - jnp.where(in_p & in_q, log_p, 0)
    small = jnp.clip(d, -SERIES_RADIUS, SERIES_RADIUS)
    series = jnp.zeros_like(d)
    for power in range(13 if d.dtype.itemsize == 8 else 7, 1, -1):
        series = series * small + 1 / math.factorial(power)
    near = in_p & (jnp.abs(d) < SERIES_RADIUS)
    terms = jnp.where(near, probs_p * small * small * series, probs_q - probs_p - probs_p * d)
    return jnp.where(in_p & ~in_q, jnp.inf, terms)
