"""The lowering that makes all three cuts of logits in a C++ kernel."""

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


truncate = Native(_truncate, lambda logits, *_, **__: logits.dtype != np.float64)
