"""The lowerings that call C++ kernels: the cuts of logits, and looking up many classes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist import _native
from jaxdist._core.dtypes import widen
from jaxdist._core.lowering import Native
from jaxdist._probability.rows.indexing import as_index
from jaxdist._probability.rows.weights import rounded

NO_CUT = {"top_k": np.int32(2**31 - 1), "top_p": np.float32(1), "min_p": np.float32(0)}


def _truncate(
    logits: jax.Array, *settings: jax.Array, names: tuple[str, ...], keep_ties: bool
) -> jax.Array:
    given = {
        name: as_index(x) if name == "top_k" else x.astype(np.float32)
        for name, x in zip(names, settings, strict=True)
    }
    cuts = [given.get(name, jnp.full((1,) * logits.ndim, off)) for name, off in NO_CUT.items()]
    shape = jnp.broadcast_shapes(logits.shape, *(x.shape for x in cuts))
    wide = rounded(widen(logits), jnp.finfo(logits.dtype).nmant)
    result = jax.ShapeDtypeStruct(shape, np.float32)
    kept = _native.call("truncate_logits", result, wide, *cuts, keep_ties=keep_ties)
    return kept.astype(logits.dtype)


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


truncate = Native(_truncate, lambda logits, *_, **__: logits.dtype != np.float64)
look_up = Native(_look_up, _has_many_classes)
place = Native(_place, _has_many_classes)
