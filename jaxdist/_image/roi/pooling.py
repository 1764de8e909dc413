"""The primitive of ROI align, and its derivative in the boxes."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.lowering import LinearOp, Lowerings, Vmaps
from jaxdist._core.masking import masked_product
from jaxdist._image.roi import cpu, cuda, default, padded
from jaxdist._image.roi.bins import Pooling


class _BoxesOp(LinearOp):
    """Turns a `vmap` over boxes alone into more boxes, so that the image has a single gradient."""

    def _batch(self, args: Sequence, axes: Sequence, /, *, vmaps: Vmaps, **options: Any) -> Any:
        if axes[0] is not None:
            return super()._batch(args, axes, vmaps=vmaps, **options)
        size = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
        arrays = [args[0]]
        for i in (1, 2):
            at = sum(in_axes[i] is not None for in_axes in vmaps)  # the axis of the boxes
            x, axis = (lax.broadcast(args[i], [size]), 0) if axes[i] is None else (args[i], axes[i])
            x = jnp.moveaxis(x, axis, at)
            count = x.shape[at + 1]
            arrays.append(lax.collapse(x, at, at + 2))
        result, at = self._primitive.bind(*arrays, vmaps=vmaps, **options), len(vmaps)
        return result.reshape(*result.shape[:at], size, count, *result.shape[at + 1 :]), at


def _pooled_shape_rule(
    image: jax.Array, spans: jax.Array, _: jax.Array, *, pooling: Pooling
) -> jax.Array:
    return jnp.zeros_like(spans, pooling.dtype, (spans.shape[0], *pooling.shape, image.shape[-1]))


def _image_shape_rule(values: jax.Array, *_: jax.Array, pooling: Pooling) -> jax.Array:
    return jnp.zeros_like(values, pooling.dtype, (*pooling.images, values.shape[-1]))


_linear_in_image = _BoxesOp(
    "roi_align",
    Lowerings(
        default.pool,
        cpu=partial(cpu.pool, box_by_box=False),
        cuda=cuda.pool,
        one_cpu=partial(cpu.pool, box_by_box=True),
        shape_rule=_pooled_shape_rule,
        one_cpu_vmap=cpu.sequential_vmap,
    ),
    Lowerings(
        default.pool_transposed,
        cpu=partial(cpu.pool_transposed, box_by_box=False),
        cuda=cuda.pool_transposed,
        one_cpu=partial(cpu.pool_transposed, box_by_box=True),
        shape_rule=_image_shape_rule,
        one_cpu_vmap=cpu.sequential_vmap,
    ),
)
_linear_in_image.when_padded(padded.pool)
_linear_in_image.transpose.when_padded(padded.pool_transposed)


@partial(jax.custom_jvp, nondiff_argnums=(3,))
def pool(image: jax.Array, spans: jax.Array, index: jax.Array, pooling: Pooling) -> jax.Array:
    """Return the `(N, P, Q, C)` means of the bins."""
    return _linear_in_image(image, spans, index, pooling=pooling)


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
            return _linear_in_image(image, marked, index, pooling=of_slope)

        slopes = lax.map(slope, jnp.eye(4, dtype=spans.dtype))
        terms.append(masked_product(slopes, spans_dot.T[..., None, None, None]).sum(0))
    change = reduce(jnp.add, (term.astype(spans.dtype) for term in terms))
    return pool(image, spans, index, pooling), change.astype(pooling.dtype)
