"""The masking rules of ROI align. The true sizes travel with each span."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.padding import buffer_lengths, true_length
from jaxdist._image.roi.bins import Pooling
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies

NOWHERE = -4  # a span made of this has no sample that counts, and takes a CPU one step


def pool(step: Step, image: Padded, spans: Padded, index: Padded, *, pooling: Pooling) -> Any:
    return _bind(step, image.array, spans, index, pooling)


def pool_transposed(
    step: Step, values: Padded, spans: Padded, index: Padded, *, pooling: Pooling
) -> Any:
    bins = values.ndim - 3, values.ndim - 2
    return _bind(step, values.filled(0, bins), spans, index, pooling)


def _bind(step: Step, x: jax.Array, spans: Padded, index: Padded, pooling: Pooling) -> Any:
    array = spans.filled(NOWHERE)
    sizes = step.frame.bucket.read((*pooling.images[1:], *pooling.shape))
    if is_sized := varies(*sizes):
        lengths = jnp.stack([true_length(step, size) for size in sizes]).astype(array.dtype)
        array = jnp.concatenate([array, lax.broadcast(lengths, array.shape[:-1])], -1)
    images: Any = buffer_lengths(step, pooling.images)
    shape: Any = buffer_lengths(step, pooling.shape)
    pooling = pooling._replace(images=images, shape=shape, is_sized=is_sized)
    return step.bind(x, array, index.filled(0), pooling=pooling)
