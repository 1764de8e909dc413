"""Arithmetic in which a weight of zero hides NaN and infinity, in derivatives too."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.lowering import LinearOp, Lowerings


@jax.custom_jvp
def masked_product(weight: jax.Array, value: jax.Array) -> jax.Array:
    """Return `weight * value`, with 0 for zero times anything. It is linear in `value`."""
    return jnp.where(weight == 0, 0, weight * value)


@partial(masked_product.defjvp, symbolic_zeros=True)
def _masked_product_jvp(primals: Sequence, tangents: Sequence) -> Any:
    (weight, value), (weight_dot, value_dot), terms = primals, tangents, []
    if not isinstance(weight_dot, SymbolicZero):  # a finite value counts even at weight 0
        terms.append(times_slope(weight_dot, finite_unless_weighted(value, weight)))
    if not isinstance(value_dot, SymbolicZero):
        terms.append(masked_product(weight, value_dot))
    return masked_product(weight, value), reduce(jnp.add, terms)


# A primitive, because JAX cannot transpose a test of the tangent itself.
_times_slope = LinearOp(
    "times_slope", Lowerings(masked_product), Lowerings(masked_product), takes_batch=True
)


def times_slope(tangent: jax.Array, slope: jax.Array) -> jax.Array:
    """Return `tangent * slope`, where a tangent or a cotangent of zero hides a NaN slope."""
    return _times_slope(*jnp.broadcast_arrays(tangent, slope))


def finite_unless_weighted(value: jax.Array, weight: jax.Array) -> jax.Array:
    """Return `value`, with 0 for NaN and infinity where the weight is zero."""
    return jnp.where((weight == 0) & ~jnp.isfinite(value), 0, value)


@jax.custom_jvp
def with_exact_values(x: jax.Array, where: jax.Array, exact: jax.Array) -> jax.Array:
    """Return `x` with some values replaced by more exact ones. The derivative is that of `x`."""
    return jnp.where(where, exact, x)


# The select gives the tangent the batch axes of `where`, which `vmap` needs it to have.
with_exact_values.defjvps(lambda dx, _, x, where, exact: jnp.where(where, dx, dx), None, None)


def one_or_nan(valid: jax.Array, dtype: jax.typing.DTypeLike) -> jax.Array:
    """Return 1 where `valid`, else NaN as 0 / 0: a constant would set off `jax.debug_nans`."""
    return valid.astype(dtype) / valid.astype(dtype)
