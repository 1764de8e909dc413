"""The means of the bins, and their derivatives in the image and in the boxes."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.masking import masked_product
from jaxdist._image.roi import primitives
from jaxdist._image.roi.bins import Pooling


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def pool(image: jax.Array, spans: jax.Array, index: jax.Array, pooling: Pooling) -> jax.Array:
    """Return the `(N, P, Q, C)` means of the bins."""
    return primitives.roi_align(image, spans, index, pooling=pooling)


@partial(pool.defjvp, symbolic_zeros=True)
def _pool_jvp(pooling: Pooling, primals: Sequence, tangents: Sequence) -> Any:
    (image, spans, index), (image_dot, spans_dot, _), terms = primals, tangents, []
    if not isinstance(image_dot, SymbolicZero):
        terms.append(pool(image_dot.astype(pooling.dtype), spans, index, pooling))
    if not isinstance(spans_dot, SymbolicZero):
        # A bin depends on four numbers, and its slope in each is a pooling with other weights.
        of_slope = pooling._replace(slope=True, dtype=spans.dtype)

        def slope(direction: jax.Array) -> jax.Array:
            marked = jnp.concatenate([spans, jnp.zeros_like(spans) + direction[None]], 1)
            return primitives.roi_align(image, marked, index, pooling=of_slope)

        slopes = lax.map(slope, jnp.eye(4, dtype=spans.dtype))
        terms.append(masked_product(slopes, spans_dot.T[..., None, None, None]).sum(0))
    change = reduce(jnp.add, (term.astype(spans.dtype) for term in terms))
    return pool(image, spans, index, pooling), change.astype(pooling.dtype)
