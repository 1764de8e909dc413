"""A sum of products of any magnitude: one pass for the largest exponent, and one for the sum."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.exponents import power_of_two, split_float

Axes = tuple[int, ...]
Pair = tuple[jax.Array, jax.Array]

_BELOW_ALL_EXPONENTS = -(2**16)


def sum_of_products(*factors: jax.Array, axes: Axes) -> Pair:
    """Return `s` and `e`, where the sum is `s * 2**e`. A first factor of 0 skips its term."""
    mantissas, exponents = split_float(factors[0])
    for mantissa, exponent in map(split_float, factors[1:]):
        mantissas = jnp.where(mantissas == 0, 0, mantissas * mantissa)
        exponents = exponents + exponent
    exponents = jnp.where(mantissas == 0, _BELOW_ALL_EXPONENTS, exponents)
    largest = jnp.expand_dims(lax.reduce_max(exponents, axes), axes)
    terms = mantissas * power_of_two(exponents - largest, mantissas.dtype)
    return terms.sum(axes, keepdims=True), largest
