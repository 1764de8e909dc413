"""Marking the rows that hold a bad value, in a result and in its derivatives.

An op computes a bad row from harmless placeholders, whose gradient would be zero, and so would hide
a step that diverged. With the mark the gradient is NaN, unless the row's cotangent is zero.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.checks import is_empty
from jaxdist._core.dtypes import is_floating
from jaxdist._core.masking import one_or_nan, times_slope


def marked(
    result: jax.Array, good: jax.Array, *inputs: jax.Array, axes: Sequence[int] = (-1,)
) -> jax.Array:
    """Return `result` with NaN where it is not `good`, or -1, which is an unsigned type's largest.

    Args:
        result: What the placeholders gave.
        good: Broadcasts against it.
        inputs: Those that placeholders replaced. They have the rank of `result`.
        axes: Those of the inputs along which a row runs. The others broadcast against `result`.
    """
    if is_empty(result.shape):
        return result
    if not is_floating(result.dtype):
        mark = np.array(0 if result.dtype == np.bool_ else -1).astype(result.dtype)
        return jnp.where(good, result, mark)
    return _marked(tuple(axes), False, result, good, *_floats(inputs))


def with_marked_gradient(result: jax.Array, good: jax.Array, *inputs: jax.Array) -> jax.Array:
    """The same for floats that are NaN already, and rows along the last axis. It costs no pass."""
    return (
        result if is_empty(result.shape) else _marked((-1,), True, result, good, *_floats(inputs))
    )


def _floats(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    return [x for x in arrays if isinstance(x.dtype, np.dtype) and is_floating(x.dtype)]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _marked(
    axes: tuple[int, ...], is_nan: bool, result: jax.Array, good: jax.Array, *_: jax.Array
) -> jax.Array:
    # A product keeps this linear in `result`, which `jax.linear_transpose` needs.
    return result if is_nan else jnp.where(good, result, result * one_or_nan(good, result.dtype))


@partial(_marked.defjvp, symbolic_zeros=True)
def _marked_jvp(axes: tuple[int, ...], is_nan: bool, primals: Sequence, tangents: Sequence) -> Any:
    result, good = _marked(axes, is_nan, *primals), primals[1]
    own = jnp.zeros_like(result) if isinstance(tangents[0], SymbolicZero) else tangents[0]
    replaced = jnp.zeros_like(result)
    for tangent in tangents[2:]:
        if not isinstance(tangent, SymbolicZero):
            replaced += jnp.where(good, 0, tangent.sum(axes, keepdims=True).astype(result.dtype))
    slope = one_or_nan(good, result.dtype)
    if is_nan:
        return result, own + times_slope(replaced, slope)
    # The NaN goes back through the op too, to reach an input as large as an image at no cost.
    return result, times_slope(own + replaced, slope)
