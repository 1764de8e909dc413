"""What the loss needs to know of each row of logits, and its derivatives, a chunk at a time.

Every platform runs a loop of known length around matrix products. A CPU takes smaller chunks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.lowering import vary_alike
from jaxdist._probability.loss.chunks import Chunks
from jaxdist._probability.rows.indexing import positions, take_classes

UNDERFLOWS = -1e3  # a logarithm of what is 0 in any dtype
SATURATES = 20  # tanh is 1 from here on


class Plan(NamedTuple):
    chunks: Chunks
    dtype: np.dtype  # of the factors of a matrix product
    precision: str | None
    smoothing: bool  # whether the sum of the logits is wanted
    capped: bool
    entropy: bool  # whether it is wanted


class Statistics(NamedTuple):
    """Sums over the classes that the bias does not mask. Each has the shape of the labels."""

    peak: jax.Array  # the largest logit, which counts as a constant
    log_total: jax.Array  # logsumexp(logits) - peak
    at_label: jax.Array  # the label's logit, or -inf if it is masked
    logit_sum: jax.Array
    entropy: jax.Array


def compute_statistics(plan: Plan, *arrays: jax.Array) -> Statistics:
    hidden, kernel, bias, cap, labels = arrays

    def add_chunk(sums: tuple[jax.Array, ...], step: jax.Array) -> tuple[jax.Array, ...]:
        # `moment` is the sum of each weight times its logarithm, both relative to the peak.
        peak, total, at_label, logit_sum, moment = sums
        own_kernel, own_bias = (plan.chunks.take(x, step) for x in (kernel, bias))
        logits, counted, _ = _chunk_logits(plan, step, hidden, own_kernel, own_bias)
        if plan.capped:
            logits = jnp.where(counted, cap * jnp.tanh(logits * (1 / cap)), -jnp.inf)
        new_peak = jnp.maximum(peak, logits.max(-1))
        gaps, shift = logits - new_peak[..., None], peak - new_peak
        weights = jnp.exp(gaps)
        if plan.entropy:
            moment = (moment + total * jnp.maximum(shift, UNDERFLOWS)) * jnp.exp(shift)
            moment += (weights * jnp.maximum(gaps, UNDERFLOWS)).sum(-1)
        total = total * jnp.exp(shift) + weights.sum(-1)
        place = plan.chunks.place_of(labels, step)
        at_label = jnp.where(place >= 0, take_classes(logits, place[..., None])[..., 0], at_label)
        if plan.smoothing:
            logit_sum += jnp.where(counted, logits, 0).sum(-1)
        return new_peak, total, at_label, logit_sum, moment

    zero = jnp.zeros_like(vary_alike(*arrays)[-1], hidden.dtype)
    start = zero + jnp.finfo(zero.dtype).min, *[zero] * 4
    peak, total, at_label, logit_sum, moment = plan.chunks.fold(add_chunk, start)
    entropy = jnp.log(total) - moment / total if plan.entropy else zero
    return Statistics(peak, jnp.log(total), at_label, logit_sum, entropy)


def _product(plan: Plan, hidden: jax.Array, kernel: jax.Array, dtype: np.dtype) -> jax.Array:
    hidden, kernel = hidden.astype(plan.dtype), kernel.astype(plan.dtype)
    axes = ((hidden.ndim - 1,), (0,)), ((), ())
    return lax.dot_general(hidden, kernel, axes, plan.precision, dtype)


def _chunk_logits(
    plan: Plan, step: jax.Array, hidden: jax.Array, kernel: jax.Array, bias: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the logits, which of them count (the others are -inf), and the kernel as used."""
    counted = plan.chunks.is_new(step) & (bias != -jnp.inf)
    kernel = jnp.where(counted[None], kernel, 0)  # a masked class may hold anything
    bias = _as_row(jnp.where(counted, bias, -jnp.inf), hidden)
    return _product(plan, hidden, kernel, hidden.dtype) + bias, _as_row(counted, hidden), kernel


def _as_row(x: jax.Array, like: jax.Array) -> jax.Array:
    return lax.expand_dims(x, range(like.ndim - 1))


def chunk_tangents(plan: Plan, step: jax.Array, *arrays: jax.Array) -> jax.Array:
    """Return one chunk's share of the tangents of the statistics after `peak`.

    With `dz` the tangent of the logits and `p` their softmax, those are `Σ p dz`, `dz[label]`,
    `Σ dz` and `-Σ p (log p + entropy) dz`.
    """
    d_hidden, d_kernel, d_bias, d_cap, hidden, kernel, bias, cap, labels, *known = arrays
    logits, counted, kernel = _chunk_logits(plan, step, hidden, kernel, bias)
    # A row whose logits overflow has no softmax. Zeros keep its NaN from the other rows' gradients.
    good = jnp.isfinite(known[1])[..., None]
    logits = jnp.where(good, logits, 0)
    peak, log_total, entropy = (jnp.where(good, x[..., None], 0) for x in known)
    # In bfloat16 the backward products stay narrow and fast. Small gradients underflow float16.
    dtype = plan.dtype if plan.dtype == jnp.bfloat16 else hidden.dtype
    d_logits = _product(plan._replace(dtype=dtype), d_hidden, kernel, dtype)
    d_logits += _product(plan._replace(dtype=dtype), hidden, d_kernel, dtype)
    d_logits = d_logits.astype(hidden.dtype) + _as_row(d_bias, hidden)
    if plan.capped:
        ratio = jnp.clip(jnp.where(counted, logits, 0) * (1 / cap), -SATURATES, SATURATES)
        squashed = jnp.tanh(ratio)
        slope = (1 - squashed) * (1 + squashed)
        d_logits = slope * d_logits + (squashed - ratio * slope) * d_cap
        logits = jnp.where(counted, cap * squashed, -jnp.inf)
    log_probs = logits - peak - log_total
    probs = jnp.exp(log_probs)
    is_label = positions(logits) == plan.chunks.place_of(labels, step)[..., None]
    changes = [(probs * d_logits).sum(-1), jnp.where(is_label, d_logits, 0).sum(-1)]
    unused = jnp.zeros_like(changes[0])
    changes.append(jnp.where(counted, d_logits, 0).sum(-1) if plan.smoothing else unused)
    surprise = -jnp.maximum(log_probs, UNDERFLOWS) - entropy
    changes.append((probs * surprise * d_logits).sum(-1) if plan.entropy else unused)
    return jnp.stack(changes, -1)


BY_CLASS = (1, 2, 5, 6)  # the positions of the kernel, the bias and their tangents in `arrays`


def take_chunks(plan: Plan, arrays: Sequence[jax.Array], step: jax.Array) -> list[jax.Array]:
    return [plan.chunks.take(x, step) if i in BY_CLASS else x for i, x in enumerate(arrays)]


def all_tangents(*arrays: jax.Array, plan: Plan) -> jax.Array:
    def add_chunk(changes: jax.Array, step: jax.Array) -> jax.Array:
        return changes + chunk_tangents(plan, step, *take_chunks(plan, arrays, step))

    peak = arrays[-3]
    return plan.chunks.fold(add_chunk, jnp.zeros_like(peak, shape=(*peak.shape, 4)))
