"""The lowering that normalises logits in a C++ kernel."""

from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native

SHORTEST_ROW = 32  # a shorter one does not fill the vectors of a pass, nor repay the call


def _summarize(entries: jax.Array, **_: Any) -> list[jax.Array]:
    shape = (*entries.shape[:-1], 1)
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.float32, np.float32, np.int32)]
    return _native.call("summarize_logits", results, entries)


def _accepts(entries: Any, *, from_logits: bool) -> bool:
    return from_logits and entries.dtype == np.float32 and entries.shape[-1] >= SHORTEST_ROW


summarize = Native(_summarize, _accepts)
