"""Resizing images and other arrays."""

from __future__ import annotations

import contextlib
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
from jaxdist._core.sharding import partitioned, spec_of
from jaxdist._image.resize import coordinates
from jaxdist._image.resize.conventions import CONVENTIONS
from jaxdist._image.resize.conventions.common import COPYING_METHODS
from jaxdist._image.resize.factors import as_factors, scaled_size
from jaxdist._image.resize.resample import Options, resample
from shape_poly import Dim, decide, symbolic_equal_dim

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
        antialias: Whether to widen the filter along an axis that shrinks, so that every pixel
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
    method = as_method("resize", method)
    convention = checks.as_choice("resize", "convention", convention, CONVENTIONS)
    library = CONVENTIONS[convention]
    antialias = library.antialias if antialias is None else antialias
    options = Options(
        method,
        checks.as_flag("resize", "antialias", antialias),
        checks.as_flag("resize", "align_corners", align_corners),
        convention,
        _as_precision(precision),
        result_dtype("resize", dtype, image, method),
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


def as_method(function: str, method: Any) -> str:
    if isinstance(method, jax.image.ResizeMethod):
        method = method.name.lower().replace("_", "-")
    return _METHODS[checks.as_choice(function, "method", method, _METHODS)]


def result_dtype(function: str, dtype: Any, image: jax.Array, method: str) -> np.dtype:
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
