"""The lowering of independent draws that searches in a C++ kernel."""

from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native
from jaxdist._probability.rows.groups import GROUP
from jaxdist._probability.sampling import cpu


def pick_by_counts(counts: jax.Array, bits: jax.Array) -> jax.Array:
    return _native.call("pick_by_counts", jax.ShapeDtypeStruct(bits.shape, np.int32), counts, bits)


def _draws_with_32_bits(_seeds: Any, rows: Any, *_: Any, **__: Any) -> bool:
    return rows.dtype.itemsize <= 4 and rows.shape[-1] > GROUP  # shorter rows need no search


draw = Native(cpu.SAMPLER._replace(pick_by_counts=pick_by_counts).draw, _draws_with_32_bits)
