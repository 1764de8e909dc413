"""Resized crops: their arguments, shapes and errors."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxdist._core import checks
from jaxdist._core.lowering import vary_alike
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._image.crop.batch import crop_batch
from jaxdist._image.crop.boxes import LONGEST_SIDE
from jaxdist._image.resize.api import as_method, result_dtype
from jaxdist._image.resize.conventions import CONVENTIONS
from shape_poly import Dim, symbolic_equal_dim, symbolic_equal_shape


def resized_crop(
    image: checks.ArrayLike,
    box: checks.ArrayLike,
    shape: Sequence[Dim],
    method: str | jax.image.ResizeMethod = "linear",
    *,
    antialias: bool = True,
    dtype: DTypeLike | None = None,
    fill_value: checks.ArrayLike = 0,
    channel_axis: int | None = -1,
) -> jax.Array:
    """Cuts a box out of each image and resizes it. The boxes may be traced.

    For whole numbers this is `resize(image[y0:y1, x0:x1], shape, method, antialias, axes=(0, 1))`.
    Fractions move the sample positions, and a pixel on an edge counts by how much of it the box
    covers. So the result is continuous and differentiable in the box, as well as in the image. No
    pixel that the box does not touch has any effect, so a batch may hold images of different true
    sizes, padded with anything.

    Args:
        image: `(*batch, H, W, C)`.
        box: `(*batch, 4)`, as `(x0, y0, x1, y1)` along pixel edges: `(0, 0, W, H)` is the whole
            image. `x1 < x0` flips the result, likewise y. An edge within a few ulps of a whole
            number counts as that number. The two batch shapes broadcast.
        shape: The height and width of the result. They may be symbolic.
        method: Any method of `resize`.
        antialias: Whether to widen the filter along an axis that shrinks.
        dtype: The result's, as in `resize`.
        fill_value: What a box reads outside the image: one number, or one for each channel. It may
            be traced. An integer result must be able to hold it.
        channel_axis: -1, -3 for channels first, or None for an image without channels, such as a
            label mask. The result is laid out alike.

    Returns:
        `(*batch, *shape, C)`.

    Raises:
        ValueError: If an edge is NaN or beyond ±2^24, or two opposite edges are the same whole
            number. When the box is traced, its result is NaN instead, or -1 in an integer type
            (255 in uint8).

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxdist import resized_crop
        >>> image = jnp.arange(12).reshape(3, 4, 1)
        >>> print(resized_crop(image, [4, 1, 0, 3], (1, 2), "area")[..., 0])
        [[8.5 6.5]]
        >>> mask, options = [[1, 2, 3, 4]], dict(fill_value=255, channel_axis=None)
        >>> print(resized_crop(mask, [2, 0, 6, 1], (1, 4), "nearest", **options))
        [[  3   4 255 255]]
    """
    image = checks.as_array("resized_crop", "image", image)
    boxes = checks.as_array("resized_crop", "box", box)
    method = as_method("resized_crop", method)
    dtype = result_dtype("resized_crop", dtype, image, method)
    result, is_bad = _resized_crop(
        image,
        boxes,
        _as_fill(fill_value, dtype),
        checks.as_shape("resized_crop", "shape", shape),
        method,
        checks.as_flag("resized_crop", "antialias", antialias),
        dtype,
        None
        if channel_axis is None
        else checks.as_int("resized_crop", "channel_axis", channel_axis),
    )
    if checks.known_true(is_bad):
        raise ValueError(
            f"resized_crop: `box` is {checks.describe(box)}, and a box is not finite, has an edge "
            f"beyond ±{LONGEST_SIDE}, or is so thin that it touches no pixel. "
            "Pass (x0, y0, x1, y1) in pixels, with some width and height."
        )
    return result


@partial(jax.jit, static_argnums=(3, 4, 5, 6, 7))
def _resized_crop(
    image: jax.Array,
    box: jax.Array,
    fill: jax.Array | None,
    shape: tuple[Dim, ...],
    method: str,
    antialias: bool,
    dtype: np.dtype,
    channel_axis: int | None,
) -> tuple[jax.Array, jax.Array]:
    axis = _channel_axis(channel_axis, image.shape)
    image = image[..., None] if axis is None else jnp.moveaxis(image, axis, -1)
    _check_crop(image.shape, box.shape, shape, () if fill is None else fill.shape)
    batch = checks.broadcast_shape("resized_crop", image=image.shape[:-3], box=box.shape[:-1])
    rule = CONVENTIONS["jax"].rule(method, antialias)
    run = partial(crop_batch, batch=batch, shape=shape, method=method, rule=rule, dtype=dtype)
    spec = broadcast_spec(spec_of(image)[:-3], spec_of(box)[:-1])
    arrays = vary_alike(image, box, *([] if fill is None else [fill]))
    result, is_valid = partitioned(run, *arrays, spec=spec)
    return result[..., 0] if axis is None else jnp.moveaxis(result, -1, axis), ~is_valid.all()


def _channel_axis(given: int | None, image: tuple[Dim, ...]) -> int | None:
    if len(image) < (2 if given is None else 3):
        raise ValueError(
            f"resized_crop: `image` has shape {image}. Pass (*batch, H, W, C), or "
            "`channel_axis=None` for a mask (*batch, H, W), which has no channel axis."
        )
    axis = given - len(image) if given is not None and given >= 0 else given
    if axis not in (-1, -3, None):
        raise ValueError(
            f"resized_crop: `channel_axis` is {given} for an image of shape {image}. Use -1 for "
            "channels last, -3 for channels first, or None for an image without channels."
        )
    return axis


def _as_fill(value: checks.ArrayLike, dtype: np.dtype) -> jax.Array | None:
    """Return the fill as an array, or None for a plain zero, which needs no work."""
    if isinstance(value, numbers.Number) and value == 0:
        return None
    fill = checks.as_array("resized_crop", "fill_value", value)
    if not checks.can_hold(dtype, value, fill):
        raise ValueError(
            f"resized_crop: `fill_value` is {checks.describe(value)}, which a result of dtype "
            f"{dtype} cannot hold. Pass a value of that dtype, or another `dtype`."
        )
    return fill


def _check_crop(
    image: tuple[Dim, ...], box: tuple[Dim, ...], shape: tuple[Dim, ...], fill: tuple[Dim, ...]
) -> None:
    if not any(symbolic_equal_shape(fill, fitting) for fitting in [(), (1,), image[-1:]]):
        raise ValueError(
            f"resized_crop: `fill_value` has shape {fill}. "
            f"Pass one number, or one for each of the image's {image[-1]} channels."
        )
    if not (box and symbolic_equal_dim(box[-1], 4)):
        raise ValueError(
            f"resized_crop: `box` has shape {box}. Pass (x0, y0, x1, y1) on its last axis."
        )
    if len(shape) != 2:
        raise ValueError(f"resized_crop: `shape` is {shape}. Pass the result's (height, width).")
    if any(isinstance(size, int) and size > LONGEST_SIDE for size in (*image[-3:-1], *shape)):
        raise ValueError(
            f"resized_crop: `image` has shape {image} and `shape` is {shape}, past the limit of "
            f"{LONGEST_SIDE} on a side. Slice the image, and use `resize`."
        )
