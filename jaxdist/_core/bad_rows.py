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
    floats = [x for x in inputs if isinstance(x.dtype, np.dtype) and is_floating(x.dtype)]
    return _marked(tuple(axes), result, good, *floats)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _marked(axes: tuple[int, ...], result: jax.Array, good: jax.Array, *_: jax.Array) -> jax.Array:
    return jnp.where(good, result, one_or_nan(good, result.dtype))


@partial(_marked.defjvp, symbolic_zeros=True)
def _marked_jvp(axes: tuple[int, ...], primals: Sequence, tangents: Sequence) -> Any:
    result, good = _marked(axes, *primals), primals[1]
    change = jnp.zeros_like(result) if isinstance(tangents[0], SymbolicZero) else tangents[0]
    for tangent in tangents[2:]:
        if not isinstance(tangent, SymbolicZero):
            change += jnp.where(good, 0, tangent.sum(axes, keepdims=True).astype(result.dtype))
    return result, times_slope(change, one_or_nan(good, result.dtype))
