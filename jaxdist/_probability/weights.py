"""Reading weights and logits at any scale that their dtype holds.

XLA treats subnormal floats as zero on CPU and TPU, so these functions look at the bits.
"""

import functools
import math

import jax
import jax.numpy as jnp

from jaxdist._dtypes import working_dtype
from jaxdist._exponents import bits_of, power_of_two, times_power_of_two


def widen(x: jax.Array) -> jax.Array:
    return x.astype(working_dtype(x.dtype))


def impossible(from_logits: bool) -> float:
    """Return the entry that marks a class which is never drawn."""
    return -math.inf if from_logits else 0.0


def is_possible(x: jax.Array, from_logits: bool) -> jax.Array:
    return x > -math.inf if from_logits else bits_of(x) > 0


def is_good_total(total: jax.Array) -> jax.Array:
    """Return whether a sum of relative weights comes from a row without a bad value."""
    return (total > 0) & (total < math.inf)


@functools.partial(jax.jit, static_argnames="from_logits")  # traced once for all slices of a row
def relative_weights(x: jax.Array, peak: jax.Array, from_logits: bool) -> jax.Array:
    """Return weights in proportion to `x`, a part of a row whose largest entry is `peak`.

    Their sum neither overflows nor underflows, and it is NaN or infinite after a bad value.
    """
    x, peak = widen(x), widen(peak)
    return jnp.exp(x - peak) if from_logits else _shift_down(x, _exponent(peak))


def log_relative_weights(x: jax.Array, peak: jax.Array, from_logits: bool) -> jax.Array:
    """Return the logarithms of `relative_weights`, also of those that underflow."""
    x, peak = widen(x), widen(peak)
    if from_logits:
        return x - peak
    possible = is_possible(x, from_logits)
    mantissa = jnp.where(possible, _shift_down(x, _exponent(x)), 1)
    doublings = (_exponent(x) - _exponent(peak)).astype(x.dtype)
    return jnp.where(possible, jnp.log(mantissa) + doublings * math.log(2), -math.inf)


def _exponent(x: jax.Array) -> jax.Array:
    """Return the exponent of `frexp`, kept to where `2 ** -exponent` is a normal number."""
    info = jnp.finfo(x.dtype)
    return jnp.clip((bits_of(x) >> info.nmant) + info.minexp, info.minexp, -info.minexp)


@jax.custom_jvp
def _shift_down(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """Return `x / 2 ** exponent`, or NaN where `x` is negative."""
    info, bits = jnp.finfo(x.dtype), bits_of(x)
    magnitude = bits & jnp.iinfo(bits.dtype).max
    shifted = jnp.where(
        magnitude < 2**info.nmant,
        times_power_of_two(magnitude.astype(x.dtype), info.minexp - info.nmant - exponent),
        x * power_of_two(-exponent, x.dtype),
    )
    return jnp.where((bits < 0) & (magnitude > 0), math.nan, shifted)


_shift_down.defjvps(lambda dx, _, x, exponent: dx * power_of_two(-exponent, x.dtype), None)
