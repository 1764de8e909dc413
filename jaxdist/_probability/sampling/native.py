"""The lowerings that call C++ kernels: for normalising logits, and for drawing."""

from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native
from jaxdist._probability.rows.groups import GROUP
from jaxdist._probability.sampling import cpu

SHORTEST_ROW = 32  # a shorter one does not fill the vectors of a pass, nor repay the call


def _summarize(entries: jax.Array, **_: Any) -> list[jax.Array]:
    shape = (*entries.shape[:-1], 1)
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.float32, np.float32, np.int32)]
    return _native.call("summarize_logits", results, entries)


def _accepts(entries: Any, *, from_logits: bool) -> bool:
    return from_logits and entries.dtype == np.float32 and entries.shape[-1] >= SHORTEST_ROW


def pick_by_counts(counts: jax.Array, bits: jax.Array) -> jax.Array:
    return _native.call("pick_by_counts", jax.ShapeDtypeStruct(bits.shape, np.int32), counts, bits)


def _draws_with_32_bits(_seeds: Any, rows: Any, *_: Any, **__: Any) -> bool:
    return rows.dtype.itemsize <= 4 and rows.shape[-1] > GROUP  # shorter rows need no search


summarize = Native(_summarize, _accepts)
draw = Native(cpu.SAMPLER._replace(pick_by_counts=pick_by_counts).draw, _draws_with_32_bits)
