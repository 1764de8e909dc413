"""Resizing a traced box of each image: the batch, the primitives and their lowerings."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.custom_derivatives import zero_from_primal

from jaxdist._core.checks import is_empty
from jaxdist._core.dtypes import is_floating
from jaxdist._core.lowering import LinearOp, Lowerings, Native
from jaxdist._core.masking import one_or_nan
from jaxdist._core.parts import vmap_in_groups
from jaxdist._resize import boxes, cpu, default, native, padded, tpu
from jaxdist._resize.casts import cast, sum_dtype
from jaxdist._resize.passes import fit, take
from jaxdist._resize.taps import Rule
from shape_poly import Dim, broadcast_to, symbolic_equal_dim


def crop_batch(
    image: jax.Array, box: jax.Array, batch: tuple[Dim, ...], **options: Any
) -> tuple[jax.Array, jax.Array]:
    """Return `_crop_one` over the `batch` that both broadcast to. A shared image is not copied."""
    if not batch:
        return _crop_one(image, box, **options)
    arrays, axes = [], []
    for x, own_rank in ((image, 3), (box, 1)):
        x = lax.expand_dims(x, range(len(batch) + own_rank - x.ndim))
        is_shared = symbolic_equal_dim(x.shape[0], 1) and not symbolic_equal_dim(batch[0], 1)
        arrays.append(x[0] if is_shared else broadcast_to(x, (batch[0], *x.shape[1:])))
        axes.append(None if is_shared else 0)
    return jax.vmap(partial(crop_batch, batch=batch[1:], **options), axes)(*arrays)


def _crop_one(
    image: jax.Array,
    box: jax.Array,
    shape: tuple[Dim, ...],
    method: str,
    rule: Rule,
    dtype: np.dtype,
) -> tuple[jax.Array, jax.Array]:
    """Return the resized box, and whether it was valid."""
    working = sum_dtype(image.dtype, dtype)
    edges, full_shape = (box[1::2], box[::2]), (*shape, image.shape[2])
    sides = [
        boxes.side_of(edges[i], image.shape[i], max_dim(shape[i], 1), working) for i in range(2)
    ]
    is_valid = sides[0].is_valid & sides[1].is_valid
    if is_empty((*image.shape, *shape)):
        result = jnp.zeros_like(box, dtype, full_shape)
    elif method == "nearest-exact":
        result = _copy(image, [boxes.nearest_exact_pixels(side) for side in sides], dtype)
    elif method == "nearest":
        result = _copy(
            image, [boxes.nearest_pixels(side, rule(side.axis)) for side in sides], dtype
        )
    else:
        tables = [table for side in sides for table in boxes.table_of(side, rule(side.axis))]
        result = _blend(image, tables, dtype)
    return jnp.where(is_valid, fit(result, full_shape), _mark(is_valid, dtype)), is_valid


def _mark(is_valid: jax.Array, dtype: np.dtype) -> jax.Array | np.ndarray:
    """Return what fills the result of a bad box. In an unsigned type, -1 is the largest value."""
    if is_floating(dtype):
        return one_or_nan(is_valid, dtype)
    return np.array(0 if dtype == np.bool_ else -1).astype(dtype)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _copy(image: jax.Array, pixels: list[jax.Array], dtype: np.dtype) -> jax.Array:
    return cast(take(take(image, pixels[0], 0), pixels[1], 1), dtype)


@_copy.defjvp
def _copy_jvp(dtype: np.dtype, primals: Sequence, tangents: Sequence) -> Any:
    (image, pixels), result = primals, _copy(*primals, dtype)
    if not (is_floating(image.dtype) and is_floating(dtype)):
        return result, zero_from_primal(result)
    # As a blend with one tap, the gradient is summed in at least float32.
    ones = partial(jnp.ones_like, dtype=sum_dtype(image.dtype, dtype))
    tables = [table for first in pixels for table in (first[None], ones(first[None]))]
    return result, _blend(tangents[0], tables, dtype)


def _blend(image: jax.Array, tables: list[jax.Array], dtype: np.dtype) -> jax.Array:
    if not is_floating(dtype):
        image, tables = lax.stop_gradient((image, tables))
    return _crop(image, *tables, sizes=image.shape[:2], source=image.dtype, target=dtype)


def _forward(image: jax.Array, *tables: jax.Array, target: np.dtype, **_: Any) -> jax.Array:
    rows = _multiply(image, *tables[:2], axis=-3, size=image.shape[-3], source=image.dtype)
    sums = _multiply(rows, *tables[2:], axis=-2, size=rows.shape[-2], source=rows.dtype)
    return cast(sums, target)


def _backward(
    cotangent: jax.Array, *tables: jax.Array, sizes: tuple[Dim, Dim], source: np.dtype, **_: Any
) -> jax.Array:
    sums = cotangent.astype(tables[1].dtype)
    rows = _multiply.transpose(sums, *tables[2:], axis=-2, size=sizes[1], source=sums.dtype)
    return _multiply.transpose(rows, *tables[:2], axis=-3, size=sizes[0], source=source)


_multiply = LinearOp(
    "multiply_band",
    Lowerings(default.multiply, cpu=cpu.multiply, tpu=tpu.multiply),
    Lowerings(default.multiply_transposed, tpu=tpu.multiply_transposed),
)
# Both axes are one op, because the native kernel resizes them in one sweep. Without the kernel, a
# CPU takes a few images at a time, so that it never holds the first pass of the whole batch.
_crop = LinearOp(
    "resized_crop",
    Lowerings(
        _forward,
        one_cpu=_forward,
        one_cpu_vmap=vmap_in_groups,
        native=Native(native.crop, native.accepts_crop),
    ),
    Lowerings(
        _backward,
        one_cpu=_backward,
        one_cpu_vmap=vmap_in_groups,
        native=Native(native.crop_transposed, native.accepts_crop),
    ),
)
_multiply.when_padded(padded.multiply)
_multiply.transpose.when_padded(padded.multiply)
_crop.when_padded(padded.crop)
_crop.transpose.when_padded(padded.crop)
