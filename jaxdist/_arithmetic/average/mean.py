"""A weighted mean that neither overflows nor underflows, and skips what has no weight."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._arithmetic.average import primitives, quotient
from jaxdist._arithmetic.average.default import Axes
from jaxdist._core.exponents import times_power_of_two

Triple = tuple[jax.Array, jax.Array, jax.Array]


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def scaled_mean(a: jax.Array, weights: jax.Array, copies: jax.Array, axes: Axes) -> Triple:
    """Return the mean, and the total weight as a mantissa and an exponent, with `axes` kept.

    `weights` broadcasts to the shape of `a`, and each applies to `copies` elements of a mean.
    """
    total, exponent = quotient.normalized(*primitives.sum_of_products(weights, axes=axes))
    total *= copies
    mean = primitives.weighted_mean(a, weights, total, exponent, axes=axes, shape=a.shape)
    return mean, total, exponent


@partial(scaled_mean.defjvp, symbolic_zeros=True)
def _scaled_mean_jvp(axes: Axes, primals: Triple, tangents: Any) -> tuple[Triple, Any]:
    a, weights, copies = primals
    a_dot, weights_dot, _ = tangents
    mean, total, exponent = scaled_mean(a, weights, copies, axes)
    # At zero total weight the mean is NaN. Its slopes are 0 here, and `average` marks them.
    zero_total = total == 0
    divisor, centre = jnp.where(zero_total, 1, total), jnp.where(zero_total, 0, mean)
    normalized = quotient.normalized_weights(weights, total, exponent)
    skipped = zero_total | ((normalized == 0) & ~jnp.isfinite(a))
    mean_dot, total_dot = jnp.zeros_like(mean), jnp.zeros_like(total)
    if not isinstance(a_dot, SymbolicZero):
        mean_dot += (normalized * jnp.where(skipped, 0, a_dot)).sum(axes, keepdims=True)
    if not isinstance(weights_dot, SymbolicZero):
        half_deviations = jnp.where(skipped, centre, a) / 2 - centre / 2
        slopes = times_power_of_two(half_deviations / divisor, 1 - exponent)
        mean_dot += (slopes * weights_dot).sum(axes, keepdims=True)
        total_dot = times_power_of_two(weights_dot.sum(axes, keepdims=True), -exponent) * copies
    no_tangent = zero_from_primal(exponent, symbolic_zeros=True)
    return (mean, total, exponent), (mean_dot, total_dot, no_tangent)
