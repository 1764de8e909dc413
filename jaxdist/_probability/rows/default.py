"""The default lowerings of the reductions over a row."""

from collections.abc import Callable

import jax
import numpy as np
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._probability.rows.bits import bits_of
from jaxdist._probability.rows.weights import weigher


def row_sum(*arrays: jax.Array, term: Callable[..., jax.Array]) -> jax.Array:
    return term(*arrays).sum(-1, keepdims=True)


def summarize(
    sum_terms: Callable[..., jax.Array], entries: jax.Array, *, from_logits: bool
) -> list[jax.Array]:
    """Return each row's peak, the sum of its weights relative to that, and its mode.

    `sum_terms` is `primitives.row_sum`, so that each platform adds in its own way.
    """
    wide = widen(entries)
    peak = wide.max(-1, keepdims=True).astype(entries.dtype)
    total = sum_terms(lambda x, peak: weigher(peak, from_logits)(x), wide, peak)
    ordered = entries if from_logits else bits_of(wide)  # as floats, subnormal weights are equal
    return [peak, total, lax.argmax(ordered, entries.ndim - 1, np.int32)[..., None]]
