"""Raising probabilities to a power."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._probability.rows.indexing import positions
from jaxdist._probability.rows.normalized import Normalized
from jaxdist._probability.rows.rowwise import rowwise
from jaxdist._probability.rows.weights import log_weights, nan_unless


@rowwise(per_class=True)
def temper(rows: Normalized, temperature: jax.Array) -> jax.Array:
    """Return logits in at least float32. Rounding them further would make ties of close classes."""
    gaps = rows.log_weights(rows.entries)
    if not rows.from_logits:  # these are relative to a power of two near the peak
        gaps = log_weights(gaps, lax.stop_gradient(gaps).max(-1, keepdims=True), True)
    temperature = temperature.astype(gaps.dtype)
    positive = temperature >= jnp.finfo(gaps.dtype).tiny
    greedy = jnp.where(positions(gaps) == rows.mode, 0, -jnp.inf).astype(gaps.dtype)
    logits = jnp.where(positive, _divide(gaps, jnp.where(positive, temperature, 1)), greedy)
    return logits + nan_unless(rows.good & (temperature >= 0), logits.dtype)


@jax.custom_jvp
def _divide(gaps: jax.Array, temperature: jax.Array) -> jax.Array:
    """Return `gaps / temperature`, with derivatives that stay finite where a gap is -inf."""
    possible = gaps > -jnp.inf
    return jnp.where(possible, jnp.where(possible, gaps, 0) / temperature, -jnp.inf)


@_divide.defjvp
def _divide_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (_, temperature), (d_gaps, d_temperature) = primals, tangents
    logits = _divide(*primals)
    slope = _divide(logits, temperature)
    # Where the slope overflows, the class has probability 0, and the gradient would be inf * 0.
    slope = jnp.where(slope > -jnp.inf, slope, 0)
    return logits, d_gaps / temperature - slope * d_temperature
