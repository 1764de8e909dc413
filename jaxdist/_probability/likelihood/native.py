"""The lowerings that look up many classes in a C++ kernel, and add up their gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native


def _look_up(logits: jax.Array, index: jax.Array, *per_row: jax.Array, **_: Any) -> jax.Array:
    shape = jnp.broadcast_shapes(*(x.shape for x in (index, *per_row)))
    result = jax.ShapeDtypeStruct((1, *shape), logits.dtype)
    return _native.call("look_up", result, *(x[None] for x in (logits, index, *per_row)))[0]


def _place(values: jax.Array, index: jax.Array, *, shape: tuple[int, ...]) -> jax.Array:
    result = jax.ShapeDtypeStruct((1, *shape), values.dtype)
    return _native.call("place", result, values[None], index[None])[0]


def _has_many_classes(x: Any, index: Any, *others: Any, shape: tuple[int, ...]) -> bool:
    """With one class for each row, XLA fuses the lookup and its gradient into other work."""
    is_float32 = all(array.dtype == np.float32 for array in (x, *others))
    return is_float32 and index.shape[-len(shape) :] != (*shape[:-1], 1)


look_up = Native(_look_up, _has_many_classes)
place = Native(_place, _has_many_classes)
