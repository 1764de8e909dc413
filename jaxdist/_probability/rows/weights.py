"""Reading weights and logits at any scale that their dtype holds.

A row's *peak* is its largest entry, and weights are scaled relative to it. A row is *good* if it
defines a distribution, and *bad* if it has a negative, NaN or infinite weight, or no positive one.

XLA treats subnormal floats as zero on CPU and TPU, so these functions look at the bits.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._core.exponents import power_of_two
from jaxdist._probability.rows.bits import bits_of

Weigh = Callable[[jax.Array], jax.Array]


def impossible(from_logits: bool) -> float:
    """Return the entry that marks a class which is never drawn."""
    return -math.inf if from_logits else 0.0


def is_possible(x: jax.Array, from_logits: bool) -> jax.Array:
    return x > -math.inf if from_logits else bits_of(x) > 0


def is_negative(*weights: jax.Array) -> jax.Array:
    """Return where any of the arrays is below zero. -0.0 is not."""
    unsigned = np.dtype(f"uint{8 * weights[0].dtype.itemsize}")
    highest = functools.reduce(lax.max, (bits_of(x).astype(unsigned) for x in weights))
    return highest > np.array(-0.0, weights[0].dtype).view(unsigned)


def is_good_total(total: jax.Array) -> jax.Array:
    """Return whether a sum of relative weights comes from a row without a bad value."""
    return (total > 0) & (total < math.inf)


def weigher(peak: jax.Array, from_logits: bool) -> Weigh:
    """Return a function from entries to weights in proportion, for a row whose largest is `peak`.

    Their sum neither overflows nor underflows, and it is NaN or infinite after a bad value.
    """
    if from_logits:
        return lambda x: lax.exp(log_weights(x, peak, from_logits))
    peak = widen(peak)
    info, exponent = jnp.finfo(peak.dtype), _exponent(peak)
    of_subnormals = info.minexp - info.nmant - exponent
    exponents = -exponent, of_subnormals >> 1, of_subnormals - (of_subnormals >> 1)
    factors = [power_of_two(e, peak.dtype) for e in exponents]
    return lambda x: _scale(widen(x), *factors)


def log_weights(x: jax.Array, peak: jax.Array, from_logits: bool) -> jax.Array:
    """Return the logarithms of what `weigher` gives, also of those that underflow."""
    if from_logits:
        return _minus_peak(widen(x), widen(peak), min(jnp.finfo(y.dtype).nmant for y in (x, peak)))
    x, peak = widen(x), widen(peak)
    possible = is_possible(x, from_logits)
    mantissa = jnp.where(possible, weigher(x, from_logits)(x), 1)
    doublings = (_exponent(x) - _exponent(peak)).astype(x.dtype)
    return jnp.where(possible, jnp.log(mantissa) + doublings * math.log(2), -math.inf)


def rounded(x: jax.Array, mantissa_bits: int) -> jax.Array:
    """Round widened floats to their original precision.

    XLA may drop a narrowing cast in one use of a value and keep it in another.
    """
    is_wide = mantissa_bits == jnp.finfo(x.dtype).nmant
    return x if is_wide else lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, mantissa_bits)


def nan_unless(good: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return 0 where `good`, else NaN. A constant NaN would set off `jax.debug_nans`."""
    return jnp.sqrt(good.astype(np.float32) - 1).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
@functools.partial(jax.jit, static_argnums=2)  # traced once for all slices of a row
def _minus_peak(logits: jax.Array, peak: jax.Array, mantissa_bits: int) -> jax.Array:
    """Return `logits - peak`, which is exactly 0 at the peak.

    Logits are often a product, such as `z * (1 / t)`. A fused multiply-add would subtract the
    rounded peak from the unrounded product; the minimum in between makes the compiler round it.
    """
    logits, peak = rounded(logits, mantissa_bits), rounded(peak, mantissa_bits)
    peak = jnp.maximum(peak, jnp.finfo(peak.dtype).min)  # a row may be all -inf
    return jnp.where(logits > peak, peak, logits) - peak


@_minus_peak.defjvp
def _minus_peak_jvp(mantissa_bits: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _minus_peak(*primals, mantissa_bits), tangents[0] - tangents[1]


def _exponent(x: jax.Array) -> jax.Array:
    """Return the exponent of `frexp`, kept to where `2 ** -exponent` is a normal number."""
    info = jnp.finfo(x.dtype)
    return jnp.clip((bits_of(x) >> info.nmant) + info.minexp, info.minexp, -info.minexp)


@jax.custom_jvp
@jax.jit  # traced once for all slices of a row
def _scale(x: jax.Array, factor: jax.Array, first: jax.Array, second: jax.Array) -> jax.Array:
    """Return `x * factor`, or inf below 0. `first * second` is `factor` times the least float."""
    bits = bits_of(x)
    magnitude = bits & jnp.iinfo(bits.dtype).max
    is_subnormal = magnitude < 2 ** jnp.finfo(x.dtype).nmant
    scaled = lax.select(is_subnormal, magnitude.astype(x.dtype) * first * second, x * factor)
    return lax.select(is_negative(x), jnp.full_like(x, math.inf), scaled)


_scale.defjvps(lambda dx, _, x, factor, *__: dx * factor, None, None, None)
