"""The grid of an affine map or a homography."""

import jax
import jax.numpy as jnp

from shape_poly import Dim, dimension_as_value


def transformed_centres(
    theta: jax.Array, shape: tuple[Dim, ...], align_corners: bool, units: str
) -> jax.Array:
    """Return `theta @ [x, y, 1]` for each pixel's centre, over its depth for a homography."""
    batch, d = theta.shape[:-2], len(shape)
    # Not a matmul, which an accelerator would round to fewer bits than coordinates need.
    theta = theta.reshape(*batch, *[1] * d, *theta.shape[-2:])
    grid = theta[..., d]
    for axis, size in enumerate(shape):
        centres = jnp.arange(size, dtype=theta.dtype)
        if units == "normalized":
            n = dimension_as_value(size).astype(theta.dtype)
            centres = (2 * centres - (n - 1)) / (jnp.maximum(n - 1, 1) if align_corners else n)
        others = [i for i in range(grid.ndim) if i != len(batch) + axis]
        grid = grid + theta[..., d - 1 - axis] * jnp.expand_dims(centres, others)
    if int(grid.shape[-1]) == d:
        return grid
    points, depth = grid[..., :d], grid[..., d:]
    # A pixel on the horizon is at infinity, and must not make the gradient of `theta` NaN.
    at_infinity = jnp.where(points < 0, -jnp.inf, jnp.inf).astype(grid.dtype)
    return jnp.where(depth == 0, at_infinity, points / jnp.where(depth == 0, 1, depth))
