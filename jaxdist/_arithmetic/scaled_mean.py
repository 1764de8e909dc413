"""A weighted mean that neither overflows nor underflows, and skips what has no weight."""

import math
import operator
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._core.exponents import ldexp, power_of_two, split_float, times_power_of_two
from jaxdist._core.second_pass import redo_unless

Axes = tuple[int, ...]
Pair = tuple[jax.Array, jax.Array]
Triple = tuple[jax.Array, jax.Array, jax.Array]

_BELOW_ALL_EXPONENTS = -(2**16)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def scaled_mean(a: jax.Array, weights: jax.Array, copies: jax.Array, axes: Axes) -> Triple:
    """Return the mean, and the total weight as a mantissa and an exponent, with `axes` kept.

    `weights` has the rank of `a`, and each weight applies to `copies` elements of a mean.
    """
    weighted, weighted_exponent = _sum_of_products([weights, a], axes)
    total, total_exponent = _sum_of_products([weights], axes)
    total *= copies
    ratio = jnp.where(total == 0, jnp.nan, weighted / total)
    exponent = weighted_exponent - total_exponent
    mean = times_power_of_two(ratio, exponent)
    # Rounding alone can push a mean of the largest floats over the edge.
    info = jnp.finfo(a.dtype)
    in_range = abs(times_power_of_two(ratio, exponent - 1)) <= info.max / 2 * (1 + 8 * info.eps)
    return jnp.where(in_range, jnp.clip(mean, info.min, info.max), mean), total, total_exponent


@partial(scaled_mean.defjvp, symbolic_zeros=True)
def _scaled_mean_jvp(axes: Axes, primals: Triple, tangents: Any) -> tuple[Triple, Any]:
    a, weights, copies = primals
    a_dot, weights_dot, _ = tangents
    mean, total, exponent = scaled_mean(a, weights, copies, axes)
    # A mean without weight is NaN, but its gradient is zero, so that a later mask can drop it.
    weightless = total == 0
    divisor, centre = jnp.where(weightless, 1, total), jnp.where(weightless, 0, mean)
    shares = jnp.where(weightless, 0, ldexp(weights, -exponent)) / divisor
    skipped = weightless | ((shares == 0) & ~jnp.isfinite(a))
    mean_dot, total_dot = jnp.zeros_like(mean), jnp.zeros_like(total)
    if not isinstance(a_dot, SymbolicZero):
        mean_dot += (shares * jnp.where(skipped, 0, a_dot)).sum(axes, keepdims=True)
    if not isinstance(weights_dot, SymbolicZero):
        half_deviations = jnp.where(skipped, centre, a) / 2 - centre / 2
        slopes = times_power_of_two(half_deviations / divisor, 1 - exponent)
        mean_dot += (slopes * weights_dot).sum(axes, keepdims=True)
        total_dot = times_power_of_two(weights_dot.sum(axes, keepdims=True), -exponent) * copies
    no_tangent = zero_from_primal(exponent, symbolic_zeros=True)
    return (mean, total, exponent), (mean_dot, total_dot, no_tangent)


def _sum_of_products(factors: list[jax.Array], axes: Axes) -> Pair:
    """Return the sum as a mantissa, 0 or of size 1 to 2, and an exponent. Weights come first."""
    info = jnp.finfo(factors[0].dtype)
    plain = reduce(operator.mul, factors).sum(axes, keepdims=True)
    # Beside a sum this large, terms that underflowed do not matter.
    trusted = jnp.isfinite(plain) & (abs(plain) >= math.sqrt(info.tiny))
    fast = plain, jnp.zeros_like(plain, jnp.int32)
    total, exponent = redo_unless(trusted, fast, partial(_careful_sum, axes=axes), factors)
    mantissa, own_exponent = split_float(total)
    return mantissa * info.eps, jnp.where(mantissa == 0, 0, exponent + own_exponent + info.nmant)


def _careful_sum(factors: list[jax.Array], axes: Axes) -> Pair:
    """Sum the terms relative to the largest, which no product of plain floats may hold."""
    mantissas, exponents = split_float(factors[0])
    for mantissa, exponent in map(split_float, factors[1:]):
        mantissas = jnp.where(mantissas == 0, 0, mantissas * mantissa)
        exponents = exponents + exponent
    exponents = jnp.where(mantissas == 0, _BELOW_ALL_EXPONENTS, exponents)
    largest = exponents.max(axes, keepdims=True, initial=_BELOW_ALL_EXPONENTS)
    terms = mantissas * power_of_two(exponents - largest, mantissas.dtype)
    return terms.sum(axes, keepdims=True), largest
