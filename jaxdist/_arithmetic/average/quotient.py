"""The quotient of two sums, each of which is held as a mantissa and an exponent."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.exponents import ldexp, split_float, times_power_of_two
from jaxdist._core.masking import masked_product
from shape_poly import Dim


def normalized(total: jax.Array, exponent: jax.Array) -> Pair:
    """Return `total * 2**exponent` as a mantissa, 0 or of magnitude 1 to 2, and an exponent."""
    info = jnp.finfo(total.dtype)
    mantissa, own_exponent = split_float(total)
    return mantissa * info.eps, jnp.where(mantissa == 0, 0, exponent + own_exponent + info.nmant)


def normalized_weights(weights: jax.Array, total: jax.Array, exponent: jax.Array) -> jax.Array:
    """Return each weight over the total, or 0 where that is 0."""
    return jnp.where(total == 0, 0, ldexp(weights, -exponent)) / jnp.where(total == 0, 1, total)


def mean(
    sum_of_products: Callable[..., Pair],
    a: jax.Array,
    weights: jax.Array,
    total: jax.Array,
    total_exponent: jax.Array,
    *,
    axes: Axes,
    shape: tuple[Dim, ...],
) -> jax.Array:
    weighted, weighted_exponent = normalized(*sum_of_products(weights, a, axes=axes))
    ratio = jnp.where(total == 0, 0, weighted) / total  # NaN if the weights sum to zero
    exponent = weighted_exponent - total_exponent
    mean = times_power_of_two(ratio, exponent)
    # Rounding alone can push a mean of the largest floats to infinity.
    info = jnp.finfo(a.dtype)
    in_range = abs(times_power_of_two(ratio, exponent - 1)) <= info.max / 2 * (1 + 8 * info.eps)
    return jnp.where(in_range, jnp.clip(mean, info.min, info.max), mean)


def mean_transposed(
    mean: jax.Array, *weighing: jax.Array, axes: Axes, shape: tuple[Dim, ...]
) -> jax.Array:
    return jnp.broadcast_to(masked_product(normalized_weights(*weighing), mean), shape)
