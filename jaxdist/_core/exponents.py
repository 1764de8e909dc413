"""Floats as a mantissa and a power of two, for sums that must not overflow or underflow.

XLA's arithmetic reads subnormal numbers as zero, and so do `jnp.frexp` and `jnp.ldexp`. These
functions work on the bits instead, except for float64 on a TPU, which emulates that type and has
no bitcast for it.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def bits_of(x: jax.Array) -> jax.Array:
    """Return the bits of floats as signed integers, which order the non-negative ones."""
    return lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))


def split_float(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return a whole-number mantissa and an int32 exponent with `x = mantissa * 2**exponent`.

    Infinities and NaN are their own mantissa.
    """
    if x.dtype == np.float64:
        x = lax.stop_gradient(x)
        return lax.platform_dependent(x, tpu=_split_by_logarithm, default=_split_bits)
    return _split_bits(x)


def _split_by_logarithm(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Guess the exponent with `log2`, and correct it where rounding made it off by one."""
    info = jnp.finfo(x.dtype)
    guess = jnp.floor(jnp.log2(abs(x))).astype(jnp.int32)
    guess = jnp.clip(guess, info.minexp, info.maxexp - 2)
    size = abs(x) * _power_by_squares(-guess, x.dtype)
    exponent = guess + (size >= 2).astype(jnp.int32) - (size < 1).astype(jnp.int32)
    correction = jnp.where(size >= 2, 0.5, jnp.where(size < 1, 2.0, 1.0)) / info.eps
    return jnp.where(x < 0, -size, size) * correction, exponent - info.nmant


def _split_bits(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    info = jnp.finfo(x.dtype)
    bits = bits_of(x)
    field = (bits >> info.nmant) & (2**info.nexp - 1)
    fraction = bits & (2**info.nmant - 1)
    magnitude = jnp.where(field > 0, fraction + 2**info.nmant, fraction).astype(x.dtype)
    mantissa = jnp.where(jnp.isfinite(x), jnp.copysign(magnitude, x), x)
    return mantissa, jnp.maximum(field, 1).astype(jnp.int32) + (info.minexp - 1 - info.nmant)


def power_of_two(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return `2**exponent`, clamped to the normal numbers of `dtype`."""
    info = jnp.finfo(dtype)
    exponent = jnp.clip(exponent, info.minexp, info.maxexp - 1)

    def from_bits(exponent: jax.Array) -> jax.Array:
        field = (exponent + (1 - info.minexp)).astype(f"int{info.bits}")
        return lax.bitcast_convert_type(field << info.nmant, dtype)

    if dtype == np.float64:
        by_squares = partial(_power_by_squares, dtype=dtype)
        return lax.platform_dependent(exponent, tpu=by_squares, default=from_bits)
    return from_bits(exponent)


def _power_by_squares(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    power = jnp.ones_like(exponent, dtype)
    for bit in range(jnp.finfo(dtype).nexp - 1):
        factor = jnp.where(exponent < 0, 2.0 ** -(2**bit), 2.0 ** (2**bit))
        power *= jnp.where(abs(exponent) >> bit & 1, factor, 1)
    return power


def power_of_two_above(x: jax.Array) -> jax.Array:
    """Return the least power of two that is greater than a positive normal `x`."""
    _, exponent = split_float(lax.stop_gradient(x))
    return power_of_two(exponent + jnp.finfo(x.dtype).nmant + 1, x.dtype)


def times_power_of_two(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """Return `x * 2**exponent` for a normal `x`, also where `2**exponent` is not a float."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


@jax.custom_jvp
def ldexp(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """Return `x * 2**exponent` for any `x`."""
    mantissa, own_exponent = split_float(x)
    return times_power_of_two(mantissa, own_exponent + exponent)


ldexp.defjvps(lambda tangent, result, x, exponent: times_power_of_two(tangent, exponent), None)


def scaled_to_unit(x: jax.Array) -> jax.Array:
    """Return `x` times the power of two that brings its largest magnitude near 1."""
    _, exponents = split_float(lax.stop_gradient(x))
    return ldexp(x, -exponents.max() - jnp.finfo(x.dtype).nmant)
