"""Small functions for a density written by hand: a sum over an event, and a check of parameters."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp

from jaxdist._core.checks import ArrayLike, as_array, as_int, known_true
from jaxdist._core.dtypes import is_floating, widen


def sum_right_most(x: ArrayLike, ndim: int) -> jax.Array:
    """Return the sum over the last `ndim` axes, such as the axes of one event.

    Examples:
        >>> import jaxdist
        >>> jaxdist.sum_right_most([[1, 2], [3, 4]], 1).tolist()
        [3, 7]
    """
    x, ndim = as_array("sum_right_most", "x", x), as_int("sum_right_most", "ndim", ndim)
    if not 0 <= ndim <= x.ndim:
        raise ValueError(
            f"sum_right_most: `ndim` is {ndim}, but `x` has shape {x.shape}. "
            f"Pass a number from 0 to {x.ndim}."
        )
    return _sum_right_most(x, ndim) if ndim else x


@functools.partial(jax.jit, static_argnums=1)
def _sum_right_most(x: jax.Array, ndim: int) -> jax.Array:
    axes = tuple(range(-ndim, 0))
    return widen(x).sum(axes).astype(x.dtype) if is_floating(x.dtype) else x.sum(axes)


def constraint_check(condition: ArrayLike, message: str) -> jax.Array:
    """Return 1.0 if every element of `condition` is true, as a factor to multiply a result by.

    The factor is weakly typed, so the product keeps its dtype.

    Raises:
        ValueError: With `message`, if an element is false. When traced, the result is NaN instead.

    Examples:
        >>> import jax, jaxdist
        >>> checked = lambda x: x * jaxdist.constraint_check(x > 0, "x must be positive")
        >>> float(checked(2.0)), float(jax.jit(checked)(-2.0))
        (2.0, nan)
    """
    with jax.ensure_compile_time_eval():
        factor, violated = _check(as_array("constraint_check", "condition", condition))
        if known_true(violated):
            raise ValueError(message)
    return factor


@jax.jit
def _check(condition: jax.Array) -> tuple[jax.Array, jax.Array]:
    violated = ~condition.all()
    return jnp.where(violated, jnp.nan, 1.0), violated
