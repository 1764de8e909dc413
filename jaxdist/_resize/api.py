"""Resizing images and other arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxdist._core import checks as _checks
from jaxdist._core.dtypes import is_floating
from jaxdist._core.sharding import partitioned, spec_of
from jaxdist._resize import coordinates
from jaxdist._resize.conventions import CONVENTIONS
from jaxdist._resize.resample import resample
from shape_poly import Dim, decide, dimension_as_value, symbolic_equal_dim

_METHODS = {
    **{method: method for method in CONVENTIONS["jax"].plain},
    **dict.fromkeys(["bilinear", "trilinear", "triangle"], "linear"),
    **dict.fromkeys(["bicubic", "tricubic"], "cubic"),
    "bicubic-pytorch": "cubic-pytorch",
}


def resize(
    image: _checks.ArrayLike,
    shape: Dim | Sequence[Dim],
    method: str | jax.image.ResizeMethod = "linear",
    antialias: bool | None = None,
    precision: lax.PrecisionLike = lax.Precision.HIGHEST,
    *,
    axes: int | Sequence[int] | None = None,
    align_corners: bool = False,
    convention: str = "jax",
) -> jax.Array:
    """Resizes an array, as JAX, PyTorch, Pillow, OpenCV or TensorFlow would.

    With the defaults this replaces `jax.image.resize`. Output `i` of an axis lies at input position
    `(i + 1/2) · n_in / n_out - 1/2` and reads only the pixels near it, so time and memory are
    linear in the size and a NaN stays local. An axis whose size does not change is left alone.

    Args:
        image: An array of any rank.
        shape: The size of every axis of the result, or of `axes` alone. Sizes may be symbolic.
        method: `"nearest"`, `"linear"`, `"cubic"`, `"lanczos3"`, `"lanczos4"`, `"lanczos5"`,
            `"area"`, or anything else that `jax.image.resize` takes.
        antialias: Whether to widen the kernel along an axis that shrinks, so that every pixel
            counts. None is the convention's default: True for JAX and Pillow, else False.
        precision: Accepted as in `jax.image.resize`. No matrix product is involved, so every
            setting gives the full precision.
        axes: The axes that `shape` lists; all of them if None.
        align_corners: Whether output `i` lies at `i · (n_in - 1) / (n_out - 1)` instead.
        convention: Whose floating-point result to give: `"jax"`, `"torch"`, `"pillow"`, `"opencv"`
            or `"tensorflow"`.

    Returns:
        The resized array. Floats keep their dtype. Integers and booleans become float32, except
        with `"nearest"`.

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
    """
    image = _checks.as_array("resize", "image", image)
    shape = _full_shape(image.shape, shape, axes)
    if isinstance(method, jax.image.ResizeMethod):
        method = method.name.lower().replace("_", "-")
    method = _METHODS[_checks.as_choice("resize", "method", method, _METHODS)]
    convention = _checks.as_choice("resize", "convention", convention, CONVENTIONS)
    if antialias is None:
        antialias = CONVENTIONS[convention].antialias
    antialias = _checks.as_flag("resize", "antialias", antialias)
    align_corners = _checks.as_flag("resize", "align_corners", align_corners)
    _check_precision(precision)
    return _resize(image, shape, method, antialias, align_corners, convention)


@partial(jax.jit, static_argnums=(1, 2, 3, 4, 5))
def _resize(
    image: jax.Array,
    shape: tuple[Dim, ...],
    method: str,
    antialias: bool,
    align_corners: bool,
    convention: str,
) -> jax.Array:
    _check_options(convention, method, antialias, align_corners)
    dtype = image.dtype if is_floating(image.dtype) or method == "nearest" else np.dtype("float32")
    kept = [symbolic_equal_dim(*sizes) for sizes in zip(image.shape, shape, strict=True)]
    spec = [name if keep else None for keep, name in zip(kept, spec_of(image), strict=True)]
    if any(symbolic_equal_dim(size, 0) for size in shape):
        return partitioned(lambda _: jnp.zeros(shape, dtype), image, spec=spec)
    for axis, keep in enumerate(kept):
        if not keep:
            _check_sizes(axis, image.shape[axis], shape[axis])

    library = CONVENTIONS[convention]
    rule = (library.antialiased if antialias else library.plain)[method]
    corners = library.antialiased_corners if antialias else coordinates.corners
    placement = corners if align_corners else coordinates.half_pixel
    by_rule = partial(resample, shape=shape, rule=rule, placement=placement, dtype=dtype)

    def run(image: jax.Array) -> jax.Array:
        if method not in library.when_growing:
            return by_rule(image)
        growth = sum(max_dim(new - old, 0) for old, new in zip(image.shape, shape, strict=True))
        instead = partial(by_rule, rule=library.when_growing[method])
        return lax.cond(dimension_as_value(growth) > 0, instead, by_rule, image)

    return partitioned(run, image, spec=spec)


def _full_shape(image_shape: tuple[Dim, ...], shape: Any, axes: Any) -> tuple[Dim, ...]:
    sizes = _checks.as_shape("resize", "shape", shape)
    if axes is None:
        if len(sizes) == len(image_shape):
            return sizes
        raise ValueError(
            f"resize: `shape` is {sizes}, but `image` has shape {image_shape}. "
            "Give a size for every axis, or say with `axes` which ones to resize."
        )
    axes = _checks.as_axes("resize", "axes", axes, image_shape)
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


def _check_options(convention: str, method: str, antialias: bool, align_corners: bool) -> None:
    library = CONVENTIONS[convention]
    lacks = f"resize: `convention` {convention!r} has no method {method!r}"
    if method not in library.plain and method not in library.antialiased:
        offered = ", ".join(map(repr, {**library.plain, **library.antialiased}))
        raise ValueError(f"{lacks}. Use one of {offered}, or convention='jax'.")
    if method not in (library.antialiased if antialias else library.plain):
        raise ValueError(f"{lacks} with antialias={antialias}. Pass antialias={not antialias}.")
    if align_corners and method not in library.aligns:
        raise ValueError(f"{lacks} with align_corners=True. Leave it out, or use convention='jax'.")


def _check_precision(precision: Any) -> None:
    if precision is None or isinstance(precision, lax.Precision):
        return
    vector = jax.ShapeDtypeStruct((1,), np.float32)
    try:
        jax.eval_shape(partial(lax.dot, precision=precision), vector, vector)
    except (TypeError, ValueError):
        raise ValueError(
            f"resize: `precision` is {_checks.describe(precision)}. "
            "Pass a `jax.lax.Precision`, the name of one, or None."
        ) from None
