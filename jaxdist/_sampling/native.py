"""The lowering that calls the C++ kernel for normalising logits."""

from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native


def _summarize(entries: jax.Array, **_: Any) -> list[jax.Array]:
    shape = (*entries.shape[:-1], 1)
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.float32, np.float32, np.int32)]
    return _native.call("summarize_logits", results, entries)


summarize = Native(
    _summarize, lambda entries, from_logits: from_logits and entries.dtype == np.float32
)
