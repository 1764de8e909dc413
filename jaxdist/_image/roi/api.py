"""Pooling boxes of an image to one size: the public function and its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import (
    ArrayLike,
    as_array,
    as_flag,
    as_int,
    as_shape,
    is_empty,
    known_true,
)
from jaxdist._core.dtypes import floating_dtype, working_dtype
from jaxdist._core.lowering import vary_alike
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._image.roi.bins import Pooling
from jaxdist._image.roi.pooling import pool
from jaxdist._probability.rows.indexing import as_index, is_class
from shape_poly import Dim

MOST_PIXELS = 2**31 - 1  # in all the images together: a flat index is an int32
FIRST_PIXEL = np.array([[0, 0, 1, 1]])


def roi_align(
    image: ArrayLike,
    boxes: ArrayLike,
    shape: Sequence[Dim],
    *,
    batch_index: ArrayLike | None = None,
    spatial_scale: ArrayLike = 1.0,
    sampling_ratio: int | None = None,
    aligned: bool = True,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Pool each box to a fixed size, as in Mask R-CNN (He et al., 2017).

    A box is cut into equal bins, and a bin is the mean of a regular grid of linear samples. A
    sample up to half a pixel outside the image reads the edge, and one further out reads 0. These
    are the values of ONNX's `RoiAlign`, with channels last. It is differentiable in the image and
    in the boxes.

    Args:
        image: `(B, H, W, C)`.
        boxes: `(N, 4)`, each `(x0, y0, x1, y1)` along pixel edges, so `(0, 0, W, H)` is the image.
        shape: The numbers of bins, `(height, width)`.
        batch_index: `(N,)` integers: the image of each box. It may be left out where `B` is 1.
        spatial_scale: What the boxes are multiplied by, such as 1/16 for features of stride 16.
        sampling_ratio: The number of samples along each axis of a bin. With None it is the size
            of the bin in pixels, rounded up, and a box without a positive area gives zeros.
        aligned: False gives the original form, which samples half a pixel further right and down,
            and makes each box at least one pixel high and wide.
        where: `(N,)`, a mask of the boxes. Where it is false the result is 0, with a gradient of
            zero, whatever the box and its index hold.

    Returns:
        `(N, *shape, C)`, in the dtype of `image`. An integer image gives floats.

    Raises:
        ValueError: If a box is not finite, or its `batch_index` is not from 0 to `B - 1`. When
            traced, that box gives NaN instead, and a NaN gradient unless its result goes unused.

    Examples:
        >>> import jaxdist, numpy as np
        >>> image = np.arange(16).reshape(1, 4, 4, 1)
        >>> jaxdist.roi_align(image, [[0, 0, 4, 2]], (1, 2))[..., 0].tolist()
        [[[2.5, 4.5]]]
    """
    image, boxes = as_array("roi_align", "image", image), as_array("roi_align", "boxes", boxes)
    index = None if batch_index is None else as_array("roi_align", "batch_index", batch_index)
    scale = as_array("roi_align", "spatial_scale", spatial_scale)
    mask = None if where is None else as_array("roi_align", "where", where)
    shape = as_shape("roi_align", "shape", shape)
    ratio = (
        None if sampling_ratio is None else as_int("roi_align", "sampling_ratio", sampling_ratio)
    )
    aligned = as_flag("roi_align", "aligned", aligned)
    if len(shape) != 2:
        raise ValueError(f"roi_align: `shape` is {shape}. Pass a height and a width, like (7, 7).")
    if ratio is not None and ratio < 1:
        raise ValueError(
            f"roi_align: `sampling_ratio` is {ratio}. Pass at least 1, or None for the adaptive "
            "ratio that other libraries write as -1 or 0."
        )
    result, any_bad, valid = _roi_align(image, boxes, index, scale, mask, shape, ratio, aligned)
    if known_true(any_bad):
        i = jax.device_get(valid).argmin()
        raise ValueError(
            f"roi_align: `boxes[{i}]` times `spatial_scale` is not finite, or `batch_index[{i}]` "
            f"is not among the {image.shape[0]} images. Pass finite boxes and indices from 0 up, "
            "or leave this box out with `where`."
        )
    return result


@partial(jax.jit, static_argnums=(5, 6, 7))
def _roi_align(
    image: jax.Array,
    boxes: jax.Array,
    index: jax.Array | None,
    scale: jax.Array,
    mask: jax.Array | None,
    shape: tuple[Dim, Dim],
    ratio: int | None,
    aligned: bool,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    _check_shapes(image, boxes, index, scale, mask)
    dtype = floating_dtype(image)
    inner = working_dtype(floating_dtype(dtype, boxes))
    pooling = Pooling(image.shape[:3], shape, ratio, dtype)  # type: ignore[arg-type]
    result_shape = (boxes.shape[0], *shape, image.shape[-1])

    def run(
        image: jax.Array,
        boxes: jax.Array,
        index: jax.Array,
        scale: jax.Array,
        mask: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        boxes, scale, index = boxes.astype(inner), scale.astype(inner), as_index(index)
        valid = jnp.isfinite(_spans(boxes * scale, aligned)).all(1)
        valid &= is_class(index, image.shape[0])
        pooled, good = (valid, valid) if mask is None else (valid & mask, valid | ~mask)
        if is_empty((*image.shape, *result_shape)):
            result = jnp.zeros_like(boxes, dtype, result_shape)
        else:
            # Any other box becomes a harmless one before it can reach a gradient. The outer `where`
            # keeps the product out of a fused multiply-add: see `_warp.taps.finite_unfused`.
            each = pooled[:, None]
            scaled = jnp.where(each, jnp.where(each, boxes, 0) * scale, FIRST_PIXEL.astype(inner))
            result = pool(image, _spans(scaled, aligned), jnp.where(pooled, index, 0), pooling)
        if mask is not None:
            result = jnp.where(mask[:, None, None, None], result, 0)
        inputs = boxes[:, None, None], scale.reshape(1, 1, 1, 1)
        return marked(result, good[:, None, None, None], *inputs), good

    index = jnp.zeros_like(boxes[:, 0], jnp.int32) if index is None else index
    masks = [] if mask is None else [jnp.atleast_1d(mask).astype(bool)]
    spec = broadcast_spec(spec_of(boxes)[:1], *map(spec_of, (index, *masks)))
    result, valid = partitioned(run, *vary_alike(image, boxes, index, scale, *masks), spec=spec)
    return result, ~valid.all(), valid


def _spans(boxes: jax.Array, aligned: bool) -> jax.Array:
    """Return `(y, x, height, width)`, where the centre of pixel `i` is `i`."""
    x0, y0, x1, y1 = jnp.unstack(boxes - 0.5 if aligned else boxes, axis=1)
    sizes = [y1 - y0, x1 - x0]
    return jnp.stack([y0, x0, *(x if aligned else jnp.where(x < 1, 1, x) for x in sizes)], 1)


def _check_shapes(
    image: jax.Array,
    boxes: jax.Array,
    index: jax.Array | None,
    scale: jax.Array,
    mask: jax.Array | None,
) -> None:
    equal = shape_poly.symbolic_equal_shape
    if image.ndim != 4 or not equal(boxes.shape[1:], (4,)):
        raise ValueError(
            f"roi_align: `image` has shape {image.shape} and `boxes` has shape {boxes.shape}. Pass "
            "an image (B, H, W, C) and boxes (N, 4), with the image of each in `batch_index`."
        )
    if index is None and not equal(image.shape[:1], (1,)):
        raise ValueError(
            f"roi_align: `image` has shape {image.shape}, which is not one image. "
            "Pass `batch_index` to say which image each box belongs to."
        )
    if index is not None:
        is_integer = jnp.issubdtype(index.dtype, jnp.integer) or is_empty(index.shape)
        if not (is_integer and equal(index.shape, boxes.shape[:1])):
            raise ValueError(
                f"roi_align: `batch_index` has shape {index.shape} and dtype {index.dtype}. "
                f"Pass integers of shape {boxes.shape[:1]}, one for each box."
            )
    if mask is not None and not any(equal(mask.shape, s) for s in [(), (1,), boxes.shape[:1]]):
        raise ValueError(
            f"roi_align: `where` has shape {mask.shape}. "
            f"Pass a mask of shape {boxes.shape[:1]}, with one entry for each box."
        )
    if scale.ndim:
        raise ValueError(f"roi_align: `spatial_scale` has shape {scale.shape}. Pass one number.")
    if math.prod(n for n in image.shape[:3] if isinstance(n, int)) > MOST_PIXELS:
        raise ValueError(
            f"roi_align: `image` has shape {image.shape}, over the limit of {MOST_PIXELS:,} pixels "
            "in all. Pass fewer images at a time."
        )
