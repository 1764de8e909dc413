"""The primitive of ROI align, with its lowerings and its rules for `vmap` and for masking."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.lowering import LinearOp, Lowerings, Vmaps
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


roi_align = _BoxesOp(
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
roi_align.when_padded(padded.pool)
roi_align.transpose.when_padded(padded.pool_transposed)
