"""A weighted mean that neither overflows nor underflows, and skips what has no weight."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._arithmetic.average import cpu, cuda, default, padded
from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.exponents import ldexp, split_float, times_power_of_two
from jaxdist._core.lowering import LinearOp, Lowerings, Op
from jaxdist._core.masking import masked_product
from shape_poly import Dim

Triple = tuple[jax.Array, jax.Array, jax.Array]

_sum = Op(
    "sum_of_products",
    Lowerings(
        default.sum_of_products,
        cpu=cpu.sum_of_products,
        cuda=cuda.sum_of_products,
        one_cpu=partial(cpu.sum_of_products, one_device=True),
    ),
    multiple_results=True,
)
_sum.when_padded(padded.sum_of_products)


def _normalized_sum(*factors: jax.Array, axes: Axes) -> Pair:
    """Return the sum of products as a mantissa, 0 or of magnitude 1 to 2, and an exponent."""
    info = jnp.finfo(factors[0].dtype)
    total, exponent = _sum(*factors, axes=axes)
    mantissa, own_exponent = split_float(total)
    return mantissa * info.eps, jnp.where(mantissa == 0, 0, exponent + own_exponent + info.nmant)


def _normalized_weights(weights: jax.Array, total: jax.Array, exponent: jax.Array) -> jax.Array:
    """Return each weight over the total, or 0 where that is 0."""
    return jnp.where(total == 0, 0, ldexp(weights, -exponent)) / jnp.where(total == 0, 1, total)


def _mean(
    a: jax.Array,
    weights: jax.Array,
    total: jax.Array,
    total_exponent: jax.Array,
    *,
    axes: Axes,
    shape: tuple[Dim, ...],
) -> jax.Array:
    weighted, weighted_exponent = _normalized_sum(weights, a, axes=axes)
    ratio = jnp.where(total == 0, 0, weighted) / total  # NaN if the weights sum to zero
    exponent = weighted_exponent - total_exponent
    mean = times_power_of_two(ratio, exponent)
    # Rounding alone can push a mean of the largest floats to infinity.
    info = jnp.finfo(a.dtype)
    in_range = abs(times_power_of_two(ratio, exponent - 1)) <= info.max / 2 * (1 + 8 * info.eps)
    return jnp.where(in_range, jnp.clip(mean, info.min, info.max), mean)


def _mean_transposed(
    mean: jax.Array, *weighing: jax.Array, axes: Axes, shape: tuple[Dim, ...]
) -> jax.Array:
    return jnp.broadcast_to(masked_product(_normalized_weights(*weighing), mean), shape)


# A primitive, because JAX cannot see that work on mantissas and exponents is linear.
_linear_in_values = LinearOp(
    "weighted_mean", Lowerings(_mean), Lowerings(_mean_transposed), shares_first=(False, False)
)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def scaled_mean(a: jax.Array, weights: jax.Array, copies: jax.Array, axes: Axes) -> Triple:
    """Return the mean, and the total weight as a mantissa and an exponent, with `axes` kept.

    `weights` broadcasts to the shape of `a`, and each applies to `copies` elements of a mean.
    """
    total, exponent = _normalized_sum(weights, axes=axes)
    total *= copies
    return _linear_in_values(a, weights, total, exponent, axes=axes, shape=a.shape), total, exponent


@partial(scaled_mean.defjvp, symbolic_zeros=True)
def _scaled_mean_jvp(axes: Axes, primals: Triple, tangents: Any) -> tuple[Triple, Any]:
    a, weights, copies = primals
    a_dot, weights_dot, _ = tangents
    mean, total, exponent = scaled_mean(a, weights, copies, axes)
    # At zero total weight the mean is NaN. Its slopes are 0 here, and `average` marks them.
    zero_total = total == 0
    divisor, centre = jnp.where(zero_total, 1, total), jnp.where(zero_total, 0, mean)
    normalized = _normalized_weights(weights, total, exponent)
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
