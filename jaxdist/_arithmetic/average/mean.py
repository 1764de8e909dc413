"""A weighted mean that neither overflows nor underflows, and skips what has no weight."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._arithmetic.average import primitives, quotient
from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.exponents import times_power_of_two


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def total_weight(weights: jax.Array, copies: jax.Array, axes: Axes) -> Pair:
    """Return the sum of `copies` of each weight as a mantissa and an exponent, with `axes` kept."""
    total, exponent = quotient.normalized(*primitives.sum_of_products(weights, axes=axes))
    return total * copies, exponent


@total_weight.defjvp
def _total_weight_jvp(axes: Axes, primals: Pair, tangents: Pair) -> tuple[Pair, Any]:
    (weights, copies), (weights_dot, _) = primals, tangents
    total, exponent = total_weight(weights, copies, axes)
    total_dot = times_power_of_two(weights_dot.sum(axes, keepdims=True), -exponent) * copies
    return (total, exponent), (total_dot, zero_from_primal(exponent))


@partial(jax.custom_jvp, nondiff_argnums=(4,))
def scaled_mean(
    a: jax.Array, weights: jax.Array, total: jax.Array, exponent: jax.Array, axes: Axes
) -> jax.Array:
    """Return the mean with `axes` kept, given the `total_weight`. `weights` broadcasts to `a`."""
    return primitives.weighted_mean(a, weights, total, exponent, axes=axes, shape=a.shape)


@partial(scaled_mean.defjvp, symbolic_zeros=True)
def _scaled_mean_jvp(axes: Axes, primals: Sequence, tangents: Sequence) -> Pair:
    # The slopes in the weights include their effect on the total, so its tangent is not used.
    (a, weights, total, exponent), (a_dot, weights_dot, *_) = primals, tangents
    mean = scaled_mean(a, weights, total, exponent, axes)
    # At zero total weight the mean is NaN. Its slopes are 0 here, and `average` marks them.
    zero_total = total == 0
    divisor, centre = jnp.where(zero_total, 1, total), jnp.where(zero_total, 0, mean)
    normalized = quotient.normalized_weights(weights, total, exponent)
    skipped = zero_total | ((normalized == 0) & ~jnp.isfinite(a))
    mean_dot = jnp.zeros_like(mean)
    if not isinstance(a_dot, SymbolicZero):
        mean_dot += (normalized * jnp.where(skipped, 0, a_dot)).sum(axes, keepdims=True)
    if not isinstance(weights_dot, SymbolicZero):
        half_deviations = jnp.where(skipped, centre, a) / 2 - centre / 2
        slopes = times_power_of_two(half_deviations / divisor, 1 - exponent)
        mean_dot += (slopes * weights_dot).sum(axes, keepdims=True)
    return mean, mean_dot
