"""Floor, and the quotient and remainder that go with it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

import shape_poly
from jaxdist._checks import ArrayLike, as_array, as_choice, broadcast_shape, describe
from jaxdist._dtypes import is_floating, promoted_dtype, working_dtype
from jaxdist._sharding import broadcast_spec, partitioned, spec_of

Division = Callable[[jax.Array, jax.Array], jax.Array]


def floor(x: ArrayLike, *, gradient: str = "zero") -> jax.Array:
    """Round down, with a choice of gradient.

    Args:
        x: Floating-point values.
        gradient: `"zero"` is the true derivative. `"straight_through"` differentiates as if the
            op were the identity, so that what comes before a quantiser can learn.

    Returns:
        The largest whole numbers not above `x`, in the dtype of `x`.

    Examples:
        >>> import jax, jaxdist
        >>> jaxdist.floor([-1.5, 2.5]).tolist()
        [-2.0, 2.0]
        >>> float(jax.grad(lambda x: jaxdist.floor(x, gradient="straight_through"))(2.5))
        1.0
    """
    x = as_array("floor", "x", x)
    if not is_floating(x.dtype):
        raise TypeError(
            f"floor: `x` must be floating-point, got dtype {x.dtype}. "
            "Integers are their own floor: use them as they are, or convert them to floats."
        )
    return _FLOORS[as_choice("floor", "gradient", gradient, _FLOORS)](x)


def floor_divide(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """Divide and round down, as Python's `x // y` does.

    The sign of a zero result is Python's too. A zero divisor gives what NumPy gives: 0 for
    integers, and an infinity or NaN for floats. The derivative is zero.

    Args:
        x: The dividend.
        y: The divisor, which broadcasts against `x`.

    Examples:
        >>> import jaxdist
        >>> jaxdist.floor_divide([7, -7, 7], [2, 2, 0]).tolist()
        [3, -4, 0]
    """
    return _divide(_quotient, *_operands("floor_divide", x, y))


def floor_mod(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """Return the remainder that has the sign of the divisor, as Python's `x % y` does.

    A zero remainder has the divisor's sign too. A zero divisor gives what NumPy gives: 0 for
    integers and NaN for floats. The derivative is 1 in `x` and `-(x // y)` in `y`.

    Args:
        x: The dividend.
        y: The divisor, which broadcasts against `x`.

    Examples:
        >>> import jaxdist
        >>> jaxdist.floor_mod([-1.0, -0.25], 1.0).tolist()
        [0.0, 0.75]
    """
    return _divide(_remainder, *_operands("floor_mod", x, y))


@jax.custom_jvp
def _straight_through_floor(x: jax.Array) -> jax.Array:
    return lax.floor(x)


_straight_through_floor.defjvps(lambda tangent, result, x: tangent)
_FLOORS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "zero": lax.floor,
    "straight_through": jax.jit(_straight_through_floor),
}


def _operands(function: str, x: ArrayLike, y: ArrayLike) -> list[jax.Array]:
    """Return both as arrays, refusing integers that would wrap around in their common dtype."""
    given = {"x": x, "y": y}
    # A Python integer takes the other operand's dtype, so it is converted last.
    arrays = {
        name: as_array(function, name, 0 if type(v) is int else v) for name, v in given.items()
    }
    broadcast_shape(function, **{name: array.shape for name, array in arrays.items()})
    dtype = promoted_dtype(*arrays.values(), int)
    for name, value in given.items():
        if type(value) is int:
            fits = is_floating(dtype) or jnp.iinfo(dtype).min <= value <= jnp.iinfo(dtype).max
        else:
            fits = not (arrays[name].dtype == np.uint32 and dtype == np.int32)
        if not fits:
            raise ValueError(
                f"{function}: `{name}` is {describe(value)}, which may not fit the operands' "
                f"common dtype {dtype}. Convert both to one dtype that holds them."
            )
        if type(value) is int:
            arrays[name] = jnp.asarray(np.array(value, dtype))
    return list(arrays.values())


@partial(jax.jit, static_argnums=0)
def _divide(division: Division, x: jax.Array, y: jax.Array) -> jax.Array:
    dtype = promoted_dtype(x, y, int)
    inner = working_dtype(dtype) if is_floating(dtype) else dtype
    shape = shape_poly.broadcast_shapes(x.shape, y.shape)

    def run(*operands: jax.Array) -> jax.Array:
        promoted = (operand.astype(dtype).astype(inner) for operand in operands)
        return division(*(shape_poly.broadcast_to(x, shape) for x in promoted)).astype(dtype)

    return partitioned(run, x, y, spec=broadcast_spec(spec_of(x), spec_of(y)))


def _quotient(x: jax.Array, y: jax.Array) -> jax.Array:
    if not is_floating(x.dtype):
        return jnp.where(y == 0, 0, x // y)
    x, y = lax.stop_gradient((x, y))
    # XLA turns division by a broadcast into a product with its reciprocal, which rounds twice and
    # underflows for a huge divisor. It cannot once the divisor depends on the dividend.
    y = jnp.where(jnp.isnan(x), x, y)
    truncated = lax.rem(x, y)
    nearly_whole = (x - truncated) / y - _has_wrong_sign(truncated, y).astype(x.dtype)
    whole = jnp.floor(nearly_whole)
    whole = jnp.where(nearly_whole - whole > 0.5, whole + 1, whole)
    return jnp.where(y == 0, x / y, jnp.copysign(whole, x / y))


def _remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    return _float_remainder(x, y) if is_floating(x.dtype) else jnp.where(y == 0, 0, x % y)


@jax.custom_jvp
def _float_remainder(x: jax.Array, y: jax.Array) -> jax.Array:
    truncated = lax.rem(x, y)
    return jnp.copysign(jnp.where(_has_wrong_sign(truncated, y), truncated + y, truncated), y)


@partial(_float_remainder.defjvp, symbolic_zeros=True)
def _float_remainder_jvp(
    primals: Sequence[jax.Array], tangents: Any
) -> tuple[jax.Array, jax.Array]:
    x_dot, y_dot = tangents
    result = _float_remainder(*primals)
    tangent = jnp.zeros_like(result) if isinstance(x_dot, SymbolicZero) else x_dot
    if not isinstance(y_dot, SymbolicZero):
        # JAX's rule for `rem` floors the rounded x / y, which is off by one for 1.0 % 0.1.
        tangent -= _quotient(*primals) * y_dot
    return result, tangent


def _has_wrong_sign(truncated: jax.Array, y: jax.Array) -> jax.Array:
    return (truncated != 0) & ((truncated < 0) != (y < 0))
