"""Sampling one image, `(*spatial, C)`, at points, `(N, d)`: one gather, and JAX's derivatives."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.bad_rows import with_marked_gradient
from jaxdist._core.dtypes import is_floating
from jaxdist._core.masking import finite_unless_weighted, masked_product, with_exact_values
from jaxdist._image.warp.taps import Sampling, has_position, lengths_of, taps
from shape_poly import Dim


@jax.jit(static_argnames=("spatial", "how", "dtype"))
def sample(
    image: jax.Array, points: jax.Array, *, spatial: tuple[Dim, ...], how: Sampling, dtype: np.dtype
) -> jax.Array:
    """Return the `(N, C)` samples as `dtype`. Sums are computed in the dtype of `points`."""
    indices, weights, nan_or_zero = _footprint(points, spatial, how)
    pixels = read(image, indices[..., None])
    if how.method == "nearest":
        background = nan_or_zero.astype(dtype) if is_floating(dtype) else dtype.type(0)
        return jnp.where(weights[0, :, None] == 0, background, pixels[0].astype(dtype))
    result = masked_product(weights[..., None], pixels.astype(points.dtype)).sum(0) + nan_or_zero
    return with_whole_pixels_copied(result.astype(dtype), image, points, how)


def splat(
    values: jax.Array,
    points: jax.Array,
    *,
    spatial: tuple[Dim, ...],
    how: Sampling,
    dtype: np.dtype,
) -> jax.Array:
    """Return the transpose of `sample`: the values, added to the pixels that their points read."""
    indices, weights, _ = _footprint(points, spatial, how)
    terms = masked_product(weights[..., None], values.astype(points.dtype)[None])
    total = jnp.zeros_like(points, shape=(math.prod(spatial), values.shape[1]))
    return add_at(total, indices[..., None], terms).astype(dtype).reshape(*spatial, values.shape[1])


@jax.jit(static_argnames="how")
def points_jvp(move: jax.Array, image: jax.Array, points: jax.Array, *, how: Sampling) -> jax.Array:
    """Return the JVP of the samples in the points, for the tangent `move`."""
    return jax.jvp(partial(_of_points, image, how), [points], [move])[1]


@jax.jit(static_argnames="how")
def points_gradient(
    cotangent: jax.Array, image: jax.Array, points: jax.Array, *, how: Sampling
) -> jax.Array:
    """Return the transpose of `points_jvp`: NaN for a NaN point, unless its cotangent is zero."""
    # Else XLA would share the gather with the forward pass, and store every tap's pixels.
    image, points = lax.optimization_barrier((image, points))
    _, weights, nan_or_zero = _footprint(points, image.shape[:-1], how)
    weight = abs(weights).sum(0)[:, None] + nan_or_zero  # a NaN point does not hide its cotangent
    _, pullback = jax.vjp(partial(_of_points, image, how), points)
    return pullback(finite_unless_weighted(cotangent, weight))[0]


def read(image: jax.Array, indices: jax.Array) -> jax.Array:
    """Return the pixels, `(..., C)`, at indices, `(..., 1)`, into the flattened image."""
    rows = image.reshape(math.prod(image.shape[:-1]), image.shape[-1])
    numbers = lax.GatherDimensionNumbers((indices.ndim - 1,), (0,), (0,))
    return lax.gather(rows, indices, numbers, (1, rows.shape[1]), mode="clip")


def add_at(rows: jax.Array, indices: jax.Array, terms: jax.Array) -> jax.Array:
    """Return the flattened image plus the transpose of `read`. An index past the end is dropped."""
    numbers = lax.ScatterDimensionNumbers((indices.ndim - 1,), (0,), (0,))
    return lax.scatter_add(rows, indices, terms, numbers, mode="drop")


def with_whole_pixels_copied(
    result: jax.Array, image: jax.Array, points: jax.Array, how: Sampling
) -> jax.Array:
    """Restore what arithmetic loses at whole indices: the sign of zero, and subnormal numbers."""
    if how.units != "pixels":
        return result
    nearest = how._replace(method="nearest")
    copies = sample(image, points, spatial=image.shape[:-1], how=nearest, dtype=result.dtype)
    return with_exact_values(result, jnp.all(points == jnp.floor(points), 1, keepdims=True), copies)


def _of_points(image: jax.Array, how: Sampling, points: jax.Array) -> jax.Array:
    samples = sample(image, points, spatial=image.shape[:-1], how=how, dtype=points.dtype)
    return with_marked_gradient(samples, has_position(points, how), points)


@partial(jax.jit, static_argnums=(1, 2))
def _footprint(
    points: jax.Array, spatial: Sequence[Dim], how: Sampling
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the `(taps, N)` flat indices and weights, and `(N, 1)` NaN for a NaN point, else 0."""
    lengths = lengths_of(spatial)
    # All axes at once, which a GPU then does in one kernel.
    pixels, weights, _, nan_or_zero = taps(points, lengths[None], how)
    indices, products = pixels[..., -1].astype(jnp.uint32), weights[..., -1]
    for i in reversed(range(len(spatial) - 1)):
        lines = indices[:, None] * lengths[i].astype(jnp.uint32)
        indices = lax.collapse(lines + pixels[None, ..., i].astype(jnp.uint32), 0, 2)
        products = lax.collapse(products[:, None] * weights[None, ..., i], 0, 2)
    return indices, products, reduce(jnp.add, jnp.split(nan_or_zero, len(spatial), 1))
