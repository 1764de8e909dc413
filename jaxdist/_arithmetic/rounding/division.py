"""Python's `//` and `%`, on arrays of one shape and dtype."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.dtypes import is_floating


def quotient(x: jax.Array, y: jax.Array) -> jax.Array:
    if not is_floating(x.dtype):
        return jnp.where(y == 0, 0, x // y)
    x, y = lax.stop_gradient((x, y))
    # XLA turns division by a broadcast into a product with its reciprocal, which rounds twice and
    # underflows for a huge divisor. It cannot once the divisor depends on the dividend.
    y = jnp.where(jnp.isnan(x), x, y)
    truncated = lax.rem(x, y)
    toward_zero = lax.platform_dependent(
        x - truncated, y, cpu=lax.div, default=lambda x, y: corrected_division(x, y, x / y)
    )
    nearly_whole = toward_zero - _has_wrong_sign(truncated, y).astype(x.dtype)
    whole = jnp.floor(nearly_whole)
    whole = jnp.where(nearly_whole - whole > 0.5, whole + 1, whole)
    return jnp.where(y == 0, x / y, _copysign(whole, x / y))


def remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    return _float_remainder(x, y) if is_floating(x.dtype) else jnp.where(y == 0, 0, x % y)


@jax.custom_jvp
def _float_remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    truncated = lax.rem(x, y)
    return _copysign(jnp.where(_has_wrong_sign(truncated, y), truncated + y, truncated), y)


@partial(_float_remainder.defjvp, symbolic_zeros=True)
def _float_remainder_jvp(
    primals: Sequence[jax.Array], tangents: Any
) -> tuple[jax.Array, jax.Array]:
    x_dot, y_dot = tangents
    result = _float_remainder(*primals)
    tangent = jnp.zeros_like(result) if isinstance(x_dot, SymbolicZero) else x_dot
    if not isinstance(y_dot, SymbolicZero):
        # JAX's rule for `rem` floors the rounded x / y, which is off by one for 1.0 % 0.1.
        tangent -= quotient(*primals) * y_dot
    return result, tangent


def _has_wrong_sign(truncated: jax.Array, y: jax.Array) -> jax.Array:
    return (truncated != 0) & ((truncated < 0) != (y < 0))


def corrected_division(x: jax.Array, y: jax.Array, estimate: jax.Array) -> jax.Array:
    """Return the rounded `x / y`, given an estimate that may be off in its last bits.

    A GPU's division is off by up to two units in the last place, which is a whole 1 for a quotient
    of 2**22. A remainder is exact, so it gives the quotient modulo 16, and the estimate the rest.
    """
    low = lax.rem(x, 16 * y) / y
    has_whole_bits = abs(estimate) < 2 / jnp.finfo(x.dtype).eps
    return jnp.where(has_whole_bits, 16 * jnp.round((estimate - low) / 16) + low, estimate)


def _copysign(x: jax.Array, sign: jax.Array) -> jax.Array:
    # `jnp.copysign` reads the bits, which a TPU cannot do for float64.
    return jnp.where(jnp.signbit(sign.astype(jnp.float32)), -abs(x), abs(x))
