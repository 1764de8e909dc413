"""Sampling images at given coordinates: the public functions and their arguments."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim

import shape_poly
from jaxdist._core.checks import ArrayLike, as_array, as_choice, as_flag, as_shape, is_empty
from jaxdist._core.dtypes import floating_dtype, promoted_dtype, working_dtype
from jaxdist._core.lowering import vary_alike
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._warp.footprint import WIDTHS, Sampling
from jaxdist._warp.interpolation import sample
from shape_poly import Dim

METHODS = {name: name for name in WIDTHS} | {"bilinear": "linear", "bicubic": "cubic"}
PADDING_MODES = ("zeros", "border", "reflection")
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
) -> jax.Array:
    """Interpolate an image at the points of a grid, as PyTorch does but with channels last.

    It is differentiable in the image and in the grid. A pixel of weight zero has no effect, even
    if it is NaN. A NaN coordinate gives NaN, and so does the reflection of an infinite one.

    Args:
        image: `(*batch, *spatial, C)`, with `d` = 1, 2 or 3 spatial axes.
        grid: `(*batch, *out, d)`. A point is `(x,)`, `(x, y)` or `(x, y, z)`, where `x` runs along
            the last spatial axis.
        method: `"nearest"` (ties go to the even pixel), `"linear"` or `"cubic"`, on each axis.
            `"bilinear"` and `"bicubic"` mean the same.
        padding_mode: What lies outside the image: `"zeros"`, its `"border"` pixels, or its
            `"reflection"`.
        align_corners: Whether the image ends at the centres of its corner pixels, rather than at
            their outer edges. That is where -1 and 1 lie, and where it is reflected.
        units: `"normalized"`, from -1 to 1, or `"pixels"`: indices, which return the pixel bit for
            bit where they are whole.

    Returns:
        `(*batch, *out, C)`, in the dtype of `image`. An integer image gives floats, except with
        `"nearest"`.

    Examples:
        >>> import jaxdist
        >>> image = [[[0.0], [10.0]], [[20.0], [30.0]]]
        >>> jaxdist.grid_sample(image, [[1, 0], [0.5, 0.5], [5, 0]], units="pixels").tolist()
        [[10.0], [15.0], [0.0]]
    """
    image, grid = as_array("grid_sample", "image", image), as_array("grid_sample", "grid", grid)
    how = Sampling(
        METHODS[as_choice("grid_sample", "method", method, METHODS)],
        as_choice("grid_sample", "padding_mode", padding_mode, PADDING_MODES),
        as_flag("grid_sample", "align_corners", align_corners),
        as_choice("grid_sample", "units", units, UNITS),
    )
    return _grid_sample(image, grid, how)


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
    theta: ArrayLike, shape: Sequence[Dim], *, align_corners: bool = False
) -> jax.Array:
    """Return the grid with which `grid_sample` applies an affine map.

    The output pixel at normalized position `p` reads the input at `theta @ [*p, 1]`, x first.

    Args:
        theta: `(*batch, d, d + 1)`, with `d` = 1, 2 or 3.
        shape: The `d` spatial sizes of the output, such as `(H, W)`.
        align_corners: As in `grid_sample`; pass the same to both.

    Returns:
        `(*batch, *shape, d)`, in the dtype of `theta`. An integer `theta` gives floats.

    Examples:
        >>> import jaxdist
        >>> jaxdist.affine_grid([[1, 0, 0.25], [0, 1, 0]], (1, 2)).tolist()
        [[[-0.25, 0.0], [0.75, 0.0]]]
    """
    theta, shape = as_array("affine_grid", "theta", theta), as_shape("affine_grid", "shape", shape)
    d = len(shape)
    if d not in (1, 2, 3) or not shape_poly.symbolic_equal_shape(theta.shape[-2:], (d, d + 1)):
        raise ValueError(
            f"affine_grid: `theta` has shape {theta.shape} and `shape` is {shape}. Pass a `theta` "
            "of shape (*batch, d, d + 1) and d = 1, 2 or 3 sizes, without batch or channels."
        )
    return _affine_grid(theta, shape, as_flag("affine_grid", "align_corners", align_corners))


@partial(jax.jit, static_argnums=(1, 2))
def _affine_grid(theta: jax.Array, shape: tuple[Dim, ...], align_corners: bool) -> jax.Array:
    dtype, batch, d = floating_dtype(theta), theta.shape[:-2], len(shape)
    inner = working_dtype(dtype)

    def run(theta: jax.Array) -> jax.Array:
        # Not a matmul, which an accelerator would round to fewer bits than coordinates need.
        theta = theta.astype(inner).reshape(*batch, *[1] * d, d, d + 1)
        grid = theta[..., d]
        for axis, size in enumerate(shape):
            n = shape_poly.dimension_as_value(size).astype(inner)
            extent = jnp.maximum(n - 1, 1) if align_corners else n
            centres = (2 * jnp.arange(size, dtype=inner) - (n - 1)) / extent
            others = [i for i in range(grid.ndim) if i != len(batch) + axis]
            grid = grid + theta[..., d - 1 - axis] * jnp.expand_dims(centres, others)
        return grid.astype(dtype)

    return partitioned(run, theta, spec=spec_of(theta)[:-2])


@partial(jax.jit, static_argnums=2)
def _grid_sample(image: jax.Array, grid: jax.Array, how: Sampling) -> jax.Array:
    given = f"grid_sample: `image` has shape {image.shape} and `grid` has shape {grid.shape}"
    if grid.ndim == 0 or not shape_poly.symbolic_equal_one_of_dim(grid.shape[-1], (1, 2, 3)):
        raise ValueError(f"{given}. Put 1, 2 or 3 coordinates, x first, on the grid's last axis.")
    rank = image.ndim - int(grid.shape[-1]) - 1
    if rank < 0 or not shape_poly.symbolic_equal_shape(image.shape[:rank], grid.shape[:-1][:rank]):
        raise ValueError(
            f"{given}. Pass an image (*batch, *spatial, C), channels last, and a grid "
            f"(*batch, *out, d) with the same batch axes, for d = {grid.shape[-1]} spatial axes."
        )
    return _sample_batch("grid_sample", image, grid, how)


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


def _sample_batch(function: str, image: jax.Array, grid: jax.Array, how: Sampling) -> jax.Array:
    d = int(grid.shape[-1])
    rank = image.ndim - d - 1
    spatial, out = image.shape[rank:-1], grid.shape[rank:-1]
    _check_sizes(function, spatial, out, how)
    dtype = image.dtype if how.method == "nearest" else floating_dtype(image)
    inner = working_dtype(floating_dtype(dtype, grid))

    def run(image: jax.Array, grid: jax.Array) -> jax.Array:
        if image.ndim > d + 1:
            return jax.vmap(run)(image, grid)
        if is_empty((*out, image.shape[-1])):
            return jnp.zeros_like(grid, dtype, (*out, image.shape[-1]))
        # An image without pixels is all padding.
        missing = [(0, max_dim(size, 1) - size, 0) for size in spatial]
        image = lax.pad(image, image.dtype.type(0), [*missing, (0, 0, 0)])
        points = grid.reshape(math.prod(out), d).astype(inner)
        return sample(image, points, how, dtype).reshape(*out, image.shape[-1])

    spec = broadcast_spec((*spec_of(image)[:rank], *[None] * len(out)), spec_of(grid)[:-1])
    return partitioned(run, *vary_alike(image, grid), spec=spec)


def _check_sizes(function: str, spatial: Sequence[Dim], out: Sequence[Dim], how: Sampling) -> None:
    given = f"{function}: `image` has the spatial shape {spatial}"
    needs_pixels = how.padding_mode != "zeros" and not shape_poly.decide(math.prod(out), "==", 0)
    if needs_pixels and not all(shape_poly.decide(size, ">=", 1) for size in spatial):
        raise ValueError(
            f"{given}, but an empty image has no {how.padding_mode}. Pass an image with pixels "
            "(constrain symbolic sizes to at least 1), or use padding_mode='zeros'."
        )
    fixed = [size for size in spatial if not jax.export.is_symbolic_dim(size)]
    if max(fixed, default=0) > LONGEST_SAMPLED_AXIS or math.prod(fixed) > MOST_PIXELS:
        raise ValueError(
            f"{given}, over the limit of {LONGEST_SAMPLED_AXIS:,} pixels on an axis or "
            f"{MOST_PIXELS:,} in all. Sample it in tiles."
        )
