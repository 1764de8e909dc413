"""Sampling images at given coordinates: the public functions and their arguments."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim

import shape_poly
from jaxdist._core.checks import (
    ArrayLike,
    as_array,
    as_choice,
    as_flag,
    as_int,
    as_shape,
    can_hold,
    describe,
    is_empty,
    on_host,
)
from jaxdist._core.dtypes import floating_dtype, promoted_dtype, working_dtype
from jaxdist._core.lowering import vary_alike
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._image.warp.affine import transformed_centres
from jaxdist._image.warp.sampler import sample, with_fill
from jaxdist._image.warp.taps import WIDTHS, Sampling
from shape_poly import Dim

METHODS = {name: name for name in WIDTHS} | {"bilinear": "linear", "bicubic": "cubic"}
PADDING_MODES = ("zeros", "border", "reflection", "wrap")
UNITS = ("normalized", "pixels")
# Per image: an index along an axis is an int32 with room to reflect, and a flat one a uint32.
LONGEST_SAMPLED_AXIS = 2**29
MOST_PIXELS = 2**32 - 1


def grid_sample(
    image: ArrayLike,
    grid: ArrayLike,
    method: str = "linear",
    *,
    padding_mode: str = "zeros",
    align_corners: bool = False,
    units: str = "normalized",
    fill_value: ArrayLike = 0,
    channel_axis: int | None = -1,
) -> jax.Array:
    """Interpolate an image at the points of a grid, as PyTorch does but with channels last.

    It is differentiable in the image, the grid and the fill. A pixel of weight zero has no effect,
    even if it is NaN. A NaN coordinate gives NaN, as does an infinite one, reflected or wrapped.
    That point's gradient is NaN too, unless its sample goes unused.

    Args:
        image: `(*batch, *spatial, C)`, with `d` = 1, 2 or 3 spatial axes.
        grid: `(*batch, *out, d)`. A point is `(x,)`, `(x, y)` or `(x, y, z)`, where `x` runs along
            the last spatial axis.
        method: `"nearest"` (ties go to the even pixel), `"linear"` or `"cubic"`, on each axis.
            `"bilinear"` and `"bicubic"` mean the same.
        padding_mode: What lies outside the image: `"zeros"`, its `"border"` pixels, its
            `"reflection"`, or with `"wrap"` the image again, with a period of its size.
        align_corners: Whether the image ends at the centres of its corner pixels, rather than at
            their outer edges. That is where -1 and 1 lie, and where it is reflected.
        units: `"normalized"`, from -1 to 1, or `"pixels"`: indices, which return the pixel bit for
            bit where they are whole.
        fill_value: What `"zeros"` padding reads outside the image: one number, or one for each
            channel. It may be traced. An integer result must be able to hold it.
        channel_axis: -1, `-(d + 1)` for channels first, or None for an image without channels,
            such as a label mask. The result is laid out alike.

    Returns:
        `(*batch, *out, C)`, in the dtype of `image`. An integer image gives floats, except with
        `"nearest"`.

    Examples:
        >>> import jaxdist
        >>> image = [[[0.0], [10.0]], [[20.0], [30.0]]]
        >>> jaxdist.grid_sample(image, [[1, 0], [0.5, 0.5], [5, 0]], units="pixels").tolist()
        [[10.0], [15.0], [0.0]]
        >>> labels, points = [[1, 2], [3, 4]], [[-1, 1], [2, 0]]
        >>> options = dict(fill_value=255, channel_axis=None, align_corners=True)
        >>> jaxdist.grid_sample(labels, points, "nearest", **options).tolist()
        [3, 255]
    """
    image, grid = as_array("grid_sample", "image", image), as_array("grid_sample", "grid", grid)
    how = Sampling(
        METHODS[as_choice("grid_sample", "method", method, METHODS)],
        as_choice("grid_sample", "padding_mode", padding_mode, PADDING_MODES),
        as_flag("grid_sample", "align_corners", align_corners),
        as_choice("grid_sample", "units", units, UNITS),
    )
    axis = None if channel_axis is None else as_int("grid_sample", "channel_axis", channel_axis)
    return _grid_sample(image, grid, _as_fill(fill_value, image, how), how, axis)


def bilinear_sampler(image: ArrayLike, x: ArrayLike, y: ArrayLike) -> jax.Array:
    """Interpolate a batch of images linearly, as a spatial transformer network does.

    This is `grid_sample` with corners aligned and zero padding.

    Args:
        image: `(B, H, W, C)`.
        x: `(B, H', W')`, from -1 at the centre of the first column to 1 at that of the last.
        y: The same for rows.

    Returns:
        `(B, H', W', C)`, in the dtype of `image`. An integer image gives floats.

    Examples:
        >>> import jaxdist
        >>> image = [[[[0.0], [10.0]], [[20.0], [30.0]]]]
        >>> jaxdist.bilinear_sampler(image, [[[-1, 0, 1]]], [[[1, 1, 1]]]).tolist()
        [[[[20.0], [25.0], [30.0]]]]
    """
    image = as_array("bilinear_sampler", "image", image)
    x, y = as_array("bilinear_sampler", "x", x), as_array("bilinear_sampler", "y", y)
    return _bilinear_sampler(image, x, y)


def affine_grid(
    theta: ArrayLike,
    shape: Sequence[Dim],
    *,
    align_corners: bool = False,
    units: str = "normalized",
) -> jax.Array:
    """Return the grid with which `grid_sample` applies an affine map or a homography.

    The output pixel at `p` reads the input at `theta @ [*p, 1]`, x first. With a square `theta`,
    that is divided by its last element.

    Args:
        theta: `(*batch, d, d + 1)`, or `(*batch, d + 1, d + 1)`, with `d` = 1, 2 or 3.
        shape: The `d` spatial sizes of the output, such as `(H, W)`.
        align_corners: As in `grid_sample`; pass the same to both. Pixel units do not depend on it.
        units: Those of `p` and of the result, as in `grid_sample`; pass the same to both.

    Returns:
        `(*batch, *shape, d)`, in the dtype of `theta`, but at least float32: half precision
        cannot tell the pixels of an image apart.

    Examples:
        >>> import jaxdist
        >>> jaxdist.affine_grid([[1, 0, 0.25], [0, 1, 0]], (1, 2)).tolist()
        [[[-0.25, 0.0], [0.75, 0.0]]]
        >>> jaxdist.affine_grid([[1, 0, 5], [0, 1, 2], [1, 0, 1]], (1, 2), units="pixels").tolist()
        [[[5.0, 2.0], [3.0, 1.0]]]
    """
    theta, shape = as_array("affine_grid", "theta", theta), as_shape("affine_grid", "shape", shape)
    d = len(shape)
    fits = (shape_poly.symbolic_equal_shape(theta.shape[-2:], (n, d + 1)) for n in (d, d + 1))
    if d not in (1, 2, 3) or not any(fits):
        raise ValueError(
            f"affine_grid: `theta` has shape {theta.shape} and `shape` is {shape}. Pass a `theta` "
            "of shape (*batch, d, d + 1), or (*batch, d + 1, d + 1) for a homography, and "
            "d = 1, 2 or 3 sizes, without batch or channels."
        )
    align_corners = as_flag("affine_grid", "align_corners", align_corners)
    return _affine_grid(
        theta, shape, align_corners, as_choice("affine_grid", "units", units, UNITS)
    )


@partial(jax.jit, static_argnums=(1, 2, 3))
def _affine_grid(
    theta: jax.Array, shape: tuple[Dim, ...], align_corners: bool, units: str
) -> jax.Array:
    dtype = working_dtype(floating_dtype(theta))

    def run(theta: jax.Array) -> jax.Array:
        return transformed_centres(theta.astype(dtype), shape, align_corners, units)

    return partitioned(run, theta, spec=spec_of(theta)[:-2])


def _as_fill(value: ArrayLike, image: jax.Array, how: Sampling) -> jax.Array | None:
    """Return the fill as an array, or None for a plain zero, which needs no work."""
    if isinstance(value, numbers.Number) and value == 0:
        return None
    fill = as_array("grid_sample", "fill_value", value)
    known = on_host(value)
    given = f"grid_sample: `fill_value` is {describe(value)}"
    if how.padding_mode != "zeros" and (known is None or known.any()):
        raise ValueError(
            f"{given}, but padding_mode={how.padding_mode!r} never reads it. "
            "Leave it out, or use padding_mode='zeros'."
        )
    if how.method == "nearest" and not can_hold(image.dtype, value, fill):
        raise ValueError(
            f"{given}, which a nearest sample of an image of dtype {image.dtype} cannot hold. "
            "Pass a value of that dtype, or convert the image."
        )
    return fill


@partial(jax.jit, static_argnums=(3, 4))
def _grid_sample(
    image: jax.Array, grid: jax.Array, fill: jax.Array | None, how: Sampling, axis: int | None
) -> jax.Array:
    given = f"grid_sample: `image` has shape {image.shape} and `grid` has shape {grid.shape}"
    if grid.ndim == 0 or not shape_poly.symbolic_equal_one_of_dim(grid.shape[-1], (1, 2, 3)):
        raise ValueError(f"{given}. Put 1, 2 or 3 coordinates, x first, on the grid's last axis.")
    d = int(grid.shape[-1])
    rank = image.ndim - d - (axis is not None)
    if rank < 0 or not shape_poly.symbolic_equal_shape(image.shape[:rank], grid.shape[:-1][:rank]):
        raise ValueError(
            f"{given}. Pass an image (*batch, *spatial, C), channels last unless `channel_axis` "
            f"says otherwise, and a grid (*batch, *out, d) with the same batch axes, for d = {d} "
            "spatial axes."
        )
    if axis is None:
        return _sample_batch("grid_sample", image[..., None], grid, how, fill)[..., 0]
    if axis in (-1, image.ndim - 1):
        return _sample_batch("grid_sample", image, grid, how, fill)
    if axis not in (-d - 1, rank):
        raise ValueError(
            f"{given}, so `channel_axis` cannot be {axis}. Use -1 for channels last, {-d - 1} for "
            "channels first, or None for an image without channels."
        )
    result = _sample_batch("grid_sample", jnp.moveaxis(image, rank, -1), grid, how, fill)
    return jnp.moveaxis(result, -1, rank)


@jax.jit
def _bilinear_sampler(image: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    equal = shape_poly.symbolic_equal_shape
    if (image.ndim, x.ndim) != (4, 3) or not all(
        equal(z.shape, (image.shape[0], *x.shape[1:])) for z in (x, y)
    ):
        raise ValueError(
            f"bilinear_sampler: `image`, `x` and `y` have shapes {image.shape}, {x.shape} and "
            f"{y.shape}. Pass an image (B, H, W, C) and two arrays (B, H', W')."
        )
    grid = jnp.stack([x, y], -1, dtype=promoted_dtype(x, y))
    how = Sampling("linear", "zeros", align_corners=True, units="normalized")
    return _sample_batch("bilinear_sampler", image, grid, how)


def _sample_batch(
    function: str, image: jax.Array, grid: jax.Array, how: Sampling, fill: jax.Array | None = None
) -> jax.Array:
    d = int(grid.shape[-1])
    rank = image.ndim - d - 1
    spatial, channels, out = image.shape[rank:-1], image.shape[-1], grid.shape[rank:-1]
    _check_sizes(function, spatial, out, how)
    fits = partial(shape_poly.symbolic_equal_shape, () if fill is None else fill.shape)
    if fill is not None and not any(map(fits, [(), (1,), (channels,)])):
        raise ValueError(
            f"{function}: `fill_value` has shape {fill.shape}. "
            f"Pass one number, or one for each of the image's {channels} channels."
        )
    dtype = image.dtype if how.method == "nearest" else floating_dtype(image)
    inner = working_dtype(floating_dtype(dtype, grid))

    def run(image: jax.Array, grid: jax.Array, fill: jax.Array | None = None) -> jax.Array:
        if image.ndim > d + 1:
            return jax.vmap(run, (0, 0, None))(image, grid, fill)
        if is_empty((*out, channels)):
            return jnp.zeros_like(grid, dtype, (*out, channels))
        # An image without pixels is all padding.
        missing = [(0, max_dim(size, 1) - size, 0) for size in spatial]
        image = lax.pad(image, image.dtype.type(0), [*missing, (0, 0, 0)])
        # Merging axes whose sizes vary would cost a masked program a gather.
        is_fixed = not any(map(jax.export.is_symbolic_dim, out))
        points = (grid.reshape(math.prod(out), d) if is_fixed else grid).astype(inner)
        if fill is None:
            return sample(image, points, how, dtype).reshape(*out, channels)
        samples = sample(image, points, how, dtype if how.method == "nearest" else inner)
        samples = with_fill(samples, fill.reshape(fill.size), points, spatial, how)
        return samples.astype(dtype).reshape(*out, channels)

    spec = broadcast_spec((*spec_of(image)[:rank], *[None] * len(out)), spec_of(grid)[:-1])
    return partitioned(run, *vary_alike(image, grid, *([] if fill is None else [fill])), spec=spec)


def _check_sizes(function: str, spatial: Sequence[Dim], out: Sequence[Dim], how: Sampling) -> None:
    given = f"{function}: `image` has the spatial shape {spatial}"
    needs_pixels = how.padding_mode != "zeros" and not shape_poly.decide(math.prod(out), "==", 0)
    if needs_pixels and not all(shape_poly.decide(size, ">=", 1) for size in spatial):
        raise ValueError(
            f"{given}, but an empty image has no {how.padding_mode!r} padding. Pass an image "
            "with pixels (constrain symbolic sizes to at least 1), or use padding_mode='zeros'."
        )
    fixed = [size for size in spatial if not jax.export.is_symbolic_dim(size)]
    if max(fixed, default=0) > LONGEST_SAMPLED_AXIS or math.prod(fixed) > MOST_PIXELS:
        raise ValueError(
            f"{given}, over the limit of {LONGEST_SAMPLED_AXIS:,} pixels on an axis or "
            f"{MOST_PIXELS:,} in all. Sample it in tiles."
        )
