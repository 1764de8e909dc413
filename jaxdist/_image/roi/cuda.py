"""ROI align on a GPU: one gather or one scatter, where the number of taps is known when tracing."""

import math

import jax
import jax.numpy as jnp

from jaxdist._core.masking import masked_product
from jaxdist._image.roi import default
from jaxdist._image.roi.bins import Bins, Pair, Pooling, footprint, pixels_at
from jaxdist._image.warp.default import add_at


def pool(image: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling) -> jax.Array:
    if pooling.ratio is None:
        return default.pool(image, spans, index, pooling=pooling)
    indices, weights = _all_taps(spans, index, pooling, 2 * pooling.ratio)
    terms = masked_product(weights, pixels_at(image, indices, pooling, spans.dtype))
    return terms.sum(0).astype(pooling.dtype)


def pool_transposed(
    values: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling
) -> jax.Array:
    if pooling.ratio is None:
        return default.pool_transposed(values, spans, index, pooling=pooling)
    indices, weights = _all_taps(spans, index, pooling, 2 * pooling.ratio)
    total = jnp.zeros_like(spans, shape=(math.prod(pooling.images), values.shape[-1]))
    total = add_at(total, indices, masked_product(weights, values.astype(spans.dtype)[None]))
    return total.astype(pooling.dtype).reshape(*pooling.images, values.shape[-1])


def _all_taps(spans: jax.Array, index: jax.Array, pooling: Pooling, count: int) -> Pair:
    rows, columns = (Bins(spans, pooling, axis).taps(0, count) for axis in (0, 1))
    return footprint(index, rows, columns, pooling)
