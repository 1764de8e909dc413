"""Floor, and the quotient and remainder that go with it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._arithmetic.rounding.division import quotient, remainder
from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import (
    ArrayLike,
    as_array,
    as_choice,
    broadcast_shape,
    describe,
    known_true,
)
from jaxdist._core.dtypes import is_floating, promoted_dtype, working_dtype
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of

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

    A Python integer takes the other operand's dtype, and is refused if it does not fit. One that
    `jax.jit` traces cannot be refused. A result that the dtype cannot hold is then -1, or the
    largest value of an unsigned dtype, as is any for a negative one beside `uint32` or `uint64`.

    Args:
        x: The dividend.
        y: The divisor, which broadcasts against `x`.

    Examples:
        >>> import jaxdist
        >>> jaxdist.floor_divide([7, -7, 7], [2, 2, 0]).tolist()
        [3, -4, 0]
    """
    return _divide("floor_divide", quotient, x, y)


def floor_mod(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """Return the remainder that has the sign of the divisor, as Python's `x % y` does.

    A zero remainder has the divisor's sign too. A zero divisor gives what NumPy gives: 0 for
    integers and NaN for floats. The derivative is 1 in `x` and `-(x // y)` in `y`.

    A Python integer takes the other operand's dtype, and is refused if it does not fit. One that
    `jax.jit` traces cannot be refused. A result that the dtype cannot hold is then -1, or the
    largest value of an unsigned dtype, as is any for a negative one beside `uint32` or `uint64`.

    Args:
        x: The dividend.
        y: The divisor, which broadcasts against `x`.

    Examples:
        >>> import jaxdist
        >>> jaxdist.floor_mod([-1.0, -0.25], 1.0).tolist()
        [0.0, 0.75]
    """
    return _divide("floor_mod", remainder, x, y)


@jax.custom_jvp
def _straight_through_floor(x: jax.Array) -> jax.Array:
    return lax.floor(x)


_straight_through_floor.defjvps(lambda tangent, result, x: tangent)
_FLOORS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "zero": lax.floor,
    "straight_through": jax.jit(_straight_through_floor),
}


def _divide(function: str, division: Division, x: ArrayLike, y: ArrayLike) -> jax.Array:
    first, second = _as_operand(function, "x", x, y), _as_operand(function, "y", y, x)
    result, misfits = _divide_arrays(function, division, first, second)
    if misfits is not None and known_true(misfits):
        name, value = ("y", y) if first.dtype == result.dtype else ("x", x)
        raise _misfit(function, name, describe(value), result.dtype)
    return result


def _as_operand(
    function: str, name: str, value: ArrayLike, other: ArrayLike
) -> jax.Array | np.ndarray:
    """Return `value` as an array. A Python integer takes the other operand's dtype."""
    if type(value) is not int:
        return as_array(function, name, value)
    like = int if type(other) is int else as_array(function, "y" if name == "x" else "x", other)
    dtype = promoted_dtype(like, int)
    if not (is_floating(dtype) or jnp.iinfo(dtype).min <= value <= jnp.iinfo(dtype).max):
        raise _misfit(function, name, describe(value), dtype)
    return np.array(value, dtype)


def _misfit(function: str, name: str, given: str, dtype: np.dtype) -> ValueError:
    return ValueError(
        f"{function}: `{name}` is {given}, which may not fit the operands' common dtype {dtype}. "
        "Convert both to one dtype that holds them."
    )


@partial(jax.jit, static_argnums=(0, 1))
def _divide_arrays(
    function: str, division: Division, x: jax.Array, y: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """Return the result and, beside a weakly typed integer, whether any of it does not fit."""
    shape = broadcast_shape(function, x=x.shape, y=y.shape)
    dtype = promoted_dtype(x, y, int)
    if dtype == np.int32 and np.uint32 in (x.dtype, y.dtype):
        raise _misfit(function, "x" if x.dtype == np.uint32 else "y", "of dtype uint32", dtype)
    if is_floating(dtype):
        operand_dtype, inner = dtype, working_dtype(dtype)
    else:  # A traced Python integer is weakly typed, and would wrap around in a narrower dtype.
        operand_dtype = inner = max(dtype, x.dtype, y.dtype, key=lambda dtype: dtype.itemsize)
    may_misfit = not is_floating(dtype) and not all(np.can_cast(z.dtype, dtype) for z in (x, y))

    def run(*operands: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        promoted = (operand.astype(operand_dtype).astype(inner) for operand in operands)
        wide = division(*(shape_poly.broadcast_to(x, shape) for x in promoted))
        result = wide.astype(dtype)
        if not may_misfit:
            return result, None
        fits = result.astype(inner) == wide
        if jnp.issubdtype(inner, jnp.unsignedinteger):
            for operand in operands:
                fits &= shape_poly.broadcast_to(operand >= 0, shape)
        return marked(result, fits), fits

    result, fits = partitioned(run, x, y, spec=broadcast_spec(spec_of(x), spec_of(y)))
    return result, None if fits is None else ~fits.all()
