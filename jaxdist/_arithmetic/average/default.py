"""A sum of products of any magnitude: one pass for the largest exponent, and one for the sum."""

from collections.abc import Iterable
from functools import reduce

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.exponents import power_of_two, split_float
from shape_poly import Dim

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


def is_within(shape: tuple[Dim, ...], lengths: jax.Array, axes: Iterable[int]) -> jax.Array:
    """Return which elements of a padded array lie within its true `lengths` along `axes`."""
    inside = (lax.broadcasted_iota(lengths.dtype, shape, axis) < lengths[axis] for axis in axes)
    return reduce(lax.bitwise_and, inside, jnp.ones(shape, bool))


def cleared(x: jax.Array, lengths: jax.Array, axes: Axes) -> jax.Array:
    return jnp.where(is_within(x.shape, lengths, axes), x, 0)
