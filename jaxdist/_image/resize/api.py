"""Resizing images and other arrays."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim
from jax.typing import DTypeLike

from jaxdist._core import checks
from jaxdist._core.dtypes import is_floating
from jaxdist._core.lowering import vary_alike
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._image.resize import coordinates
from jaxdist._image.resize.boxes import LONGEST_SIDE
from jaxdist._image.resize.conventions import CONVENTIONS, COPYING_METHODS
from jaxdist._image.resize.crop import crop_batch
from jaxdist._image.resize.factors import as_factors, scaled_size
from jaxdist._image.resize.resample import Options, resample
from shape_poly import Dim, decide, symbolic_equal_dim, symbolic_equal_shape

_METHODS = {
    **{method: method for method in CONVENTIONS["jax"].plain},
    **dict.fromkeys(["bilinear", "trilinear", "triangle"], "linear"),
    **dict.fromkeys(["bicubic", "tricubic"], "cubic"),
    "bicubic-pytorch": "cubic-pytorch",
}


def resize(
    image: checks.ArrayLike,
    shape: Dim | Sequence[Dim] | None = None,
    method: str | jax.image.ResizeMethod = "linear",
    antialias: bool | None = None,
    precision: lax.PrecisionLike = lax.Precision.HIGHEST,
    *,
    axes: int | Sequence[int] | None = None,
    align_corners: bool = False,
    convention: str = "jax",
    scale: float | Sequence[float] | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Resizes an array, as JAX, PyTorch, Pillow, OpenCV or TensorFlow would.

    With the defaults this replaces `jax.image.resize`. Output `i` of an axis lies at input position
    `(i + 1/2) · n_in / n_out - 1/2` and reads only the pixels near it, so time and memory are
    linear in the size and a NaN stays local. An axis whose size does not change is left alone.

    Args:
        image: An array of any rank.
        shape: The size of every axis of the result, or of `axes` alone. Sizes may be symbolic.
        method: `"nearest"`, `"linear"`, `"cubic"`, `"lanczos3"`, `"lanczos4"`, `"lanczos5"`,
            `"area"`, PyTorch's `"nearest-exact"`, or anything else that `jax.image.resize` takes.
        antialias: Whether to widen the kernel along an axis that shrinks, so that every pixel
            counts. None is the convention's default: True for JAX and Pillow, else False.
        precision: That of the matrix products on a TPU. Other platforms use none, and always give
            the full precision.
        axes: The axes that `shape` or `scale` lists; all of them if None.
        align_corners: Whether output `i` lies at `i · (n_in - 1) / (n_out - 1)` instead.
        convention: Whose result to give: `"jax"`, `"torch"`, `"pillow"`, `"opencv"`
            or `"tensorflow"`.
        scale: In place of `shape`, one factor, or one for each of `axes`. Sizes are rounded down
            (to nearest for OpenCV), and output `i` lies at `(i + 1/2) / scale - 1/2`.
        dtype: The result's. An integer type rounds to nearest and saturates. From uint8 to uint8,
            `convention="pillow"` gives Pillow's own bytes.

    Returns:
        The resized array. Without `dtype`, floats keep theirs, and integers and booleans become
        float32, except with the nearest methods.

    Raises:
        ValueError: If the library lacks this combination of options, or an empty axis is to grow.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxdist import resize
        >>> resize(jnp.zeros((8, 480, 640, 3)), (224, 224), axes=(1, 2)).shape
        (8, 224, 224, 3)
        >>> print(resize([0, 3], (4,), align_corners=True))
        [0. 1. 2. 3.]
        >>> print(resize([0, 1, 2, 3, 4], (3,), "nearest", convention="torch"))
        [0 1 3]
        >>> print(resize([0, 100, 200], scale=1.5, dtype=jnp.uint8))
        [  0  50 117 183]
    """
    image = checks.as_array("resize", "image", image)
    method = _as_method("resize", method)
    convention = checks.as_choice("resize", "convention", convention, CONVENTIONS)
    library = CONVENTIONS[convention]
    antialias = library.antialias if antialias is None else antialias
    options = Options(
        method,
        checks.as_flag("resize", "antialias", antialias),
        checks.as_flag("resize", "align_corners", align_corners),
        convention,
        _as_precision(precision),
        _result_dtype("resize", dtype, image, method),
    )
    if (shape is None) == (scale is None):
        given = "neither" if shape is None else "both"
        raise TypeError(f"resize: got {given} of `shape` and `scale`. Pass exactly one.")
    if scale is None:
        return _resize(image, _full_shape(image.shape, shape, axes), None, options)
    chosen = checks.as_axes(
        "resize", "axes", range(image.ndim) if axes is None else axes, image.shape
    )
    given_factors = dict(zip(chosen, as_factors(scale, chosen), strict=True))
    factors = tuple(given_factors.get(axis, 1.0) for axis in range(image.ndim))
    sizes = map(partial(scaled_size, to_nearest=library.rounds_size), image.shape, factors)
    return _resize(image, tuple(sizes), factors, options)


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
        antialias: Whether to widen the kernel along an axis that shrinks.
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
    method = _as_method("resized_crop", method)
    dtype = _result_dtype("resized_crop", dtype, image, method)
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


@partial(jax.jit, static_argnums=(1, 2, 3))
def _resize(
    image: jax.Array, shape: tuple[Dim, ...], factors: tuple[float, ...] | None, options: Options
) -> jax.Array:
    _check_options(options)
    kept = [symbolic_equal_dim(*sizes) for sizes in zip(image.shape, shape, strict=True)]
    spec = [name if keep else None for keep, name in zip(kept, spec_of(image), strict=True)]
    if any(symbolic_equal_dim(size, 0) for size in shape):
        return partitioned(lambda _: jnp.zeros(shape, options.dtype), image, spec=spec)
    for axis, keep in enumerate(kept):
        if not keep:
            _check_sizes(axis, image.shape[axis], shape[axis])
    run = partial(resample, shape=shape, factors=factors, options=options)
    return partitioned(run, image, spec=spec)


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


def _as_method(function: str, method: Any) -> str:
    if isinstance(method, jax.image.ResizeMethod):
        method = method.name.lower().replace("_", "-")
    return _METHODS[checks.as_choice(function, "method", method, _METHODS)]


def _result_dtype(function: str, dtype: Any, image: jax.Array, method: str) -> np.dtype:
    if dtype is None:
        keeps = is_floating(image.dtype) or method in COPYING_METHODS
        return image.dtype if keeps else np.dtype(np.float32)
    if isinstance(dtype, str | type | np.dtype):
        with contextlib.suppress(TypeError):
            chosen = jax.dtypes.canonicalize_dtype(np.dtype(dtype))
            if any(jnp.issubdtype(chosen, kind) for kind in (jnp.floating, jnp.integer, bool)):
                return chosen
    raise TypeError(
        f"{function}: `dtype` is {checks.describe(dtype)}. "
        "Pass a float or integer type, such as `jnp.float32` or `jnp.uint8`, or None."
    )


def _full_shape(image_shape: tuple[Dim, ...], shape: Any, axes: Any) -> tuple[Dim, ...]:
    sizes = checks.as_shape("resize", "shape", shape)
    if axes is None:
        if len(sizes) == len(image_shape):
            return sizes
        raise ValueError(
            f"resize: `shape` is {sizes}, but `image` has shape {image_shape}. "
            "Give a size for every axis, or say with `axes` which ones to resize."
        )
    axes = checks.as_axes("resize", "axes", axes, image_shape)
    if len(sizes) != len(axes):
        raise ValueError(
            f"resize: `shape` is {sizes}, but `axes` is {axes}. Give one size for each of the axes."
        )
    resized = dict(zip(axes, sizes, strict=True))
    return tuple(resized.get(axis, size) for axis, size in enumerate(image_shape))


def _check_sizes(axis: int, n_in: Dim, n_out: Dim) -> None:
    filled = decide(n_in, ">=", min_dim(n_out, 1))
    if filled.status == "never":
        raise ValueError(
            f"resize: axis {axis} of `image` is empty, so there is nothing to resize to {n_out}. "
            "Pass at least one pixel, or ask for a size of 0."
        )
    if not filled:
        raise ValueError(
            f"resize: axis {axis} of `image` has size {n_in}, which may be empty (at "
            f"{filled.counterexample}). Constrain it with '{n_in} >= 1'."
        )
    if any(isinstance(size, int) and size > coordinates.LONGEST_AXIS for size in (n_in, n_out)):
        raise ValueError(
            f"resize: axis {axis} goes from {n_in} to {n_out}, past the limit of "
            f"{coordinates.LONGEST_AXIS} on a resized axis. Resize it in pieces."
        )


def _check_options(options: Options) -> None:
    method, antialias, align_corners, convention, *_ = options
    library = CONVENTIONS[convention]
    lacks = f"resize: `convention` {convention!r} has no method {method!r}"
    if method not in library.plain and method not in library.antialiased:
        offered = ", ".join(map(repr, {**library.plain, **library.antialiased}))
        raise ValueError(f"{lacks}. Use one of {offered}, or convention='jax'.")
    if method not in (library.antialiased if antialias else library.plain):
        raise ValueError(f"{lacks} with antialias={antialias}. Pass antialias={not antialias}.")
    if align_corners and method not in library.aligns:
        raise ValueError(f"{lacks} with align_corners=True. Leave it out, or use convention='jax'.")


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


def _as_precision(precision: Any) -> Any:
    if precision is None or isinstance(precision, lax.Precision):
        return precision
    vector = jax.ShapeDtypeStruct((1,), np.float32)
    try:
        jax.eval_shape(partial(lax.dot, precision=precision), vector, vector)
    except (TypeError, ValueError):
        raise ValueError(
            f"resize: `precision` is {checks.describe(precision)}. "
            "Pass a `jax.lax.Precision`, the name of one, or None."
        ) from None
    return tuple(precision) if isinstance(precision, list) else precision
