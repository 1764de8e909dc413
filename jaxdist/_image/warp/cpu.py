"""`sample` and `points_gradient` for a CPU, written so that XLA vectorises them over channels."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image.warp import default
from jaxdist._image.warp.cpu_blocks import Blocks, Tap
from jaxdist._image.warp.taps import Sampling
from shape_poly import Dim


def sample(
    image: jax.Array, points: jax.Array, *, spatial: tuple[Dim, ...], how: Sampling, dtype: np.dtype
) -> jax.Array:
    if how.method == "nearest":
        return default.sample(image, points, spatial=spatial, how=how, dtype=dtype)
    blocks = Blocks(points, spatial, how)

    def blend(taps: Sequence[Tap]) -> jax.Array:
        pixels, weights = blocks.pixels_and_weights(image, taps)
        return reduce(lax.add, map(vectorised_masked_product, weights, pixels))

    shape = (points.shape[0], image.shape[-1])
    result = blocks.sum(blend, jnp.broadcast_to(blocks.nan_or_zero, shape))
    return default.with_whole_pixels_copied(result.astype(dtype), image, points, how)


def points_gradient(
    cotangent: jax.Array, image: jax.Array, points: jax.Array, *, how: Sampling
) -> jax.Array:
    if how.method == "nearest":
        return default.points_gradient(cotangent, image, points, how=how)
    # Else XLA would share the gathers with the forward pass, and store them all.
    image, points = lax.optimization_barrier((image, points))
    blocks = Blocks(points, image.shape[:-1], how)
    slopes = blocks.slopes()

    def gradient(taps: Sequence[Tap]) -> jax.Array:
        pixels, weights = blocks.pixels_and_weights(image, taps)
        masked = _finite_unless_weighted(cotangent, reduce(lax.add, map(jnp.abs, weights)))
        used = [jnp.where(masked == 0, 0, weight) for weight in weights]
        products = [pixel * masked for pixel in map(_finite_unless_weighted, pixels, used)]
        by_coordinate = zip(*map(slopes, taps), strict=True)
        terms = [_dot((slope[:, None] for slope in axis), products) for axis in by_coordinate]
        marks = jnp.where(cotangent == 0, 0, blocks.nan_or_zero)  # of the NaN points that are used
        columns = [column[:, None] for column in _channel_sums([term + marks for term in terms])]
        # Not a concatenation, for which XLA would first store each column.
        return lax.select_n(*jnp.broadcast_arrays(jnp.arange(len(columns))[None], *columns))

    return blocks.sum(gradient, jnp.zeros_like(points))


def vectorised_masked_product(weight: jax.Array, value: jax.Array) -> jax.Array:
    """Return `masked_product`, for a weight that all channels share."""
    # A test that is the same for all channels would become a branch, and stop vectorisation.
    per_channel = lax.broadcasted_iota(weight.dtype, value.shape, value.ndim - 1) + 1
    return jnp.where(weight * per_channel == 0, 0, weight * value)


def _finite_unless_weighted(value: jax.Array, weight: jax.Array) -> jax.Array:
    # `finite_unless_weighted` as one comparison that differs by channel, so that it vectorises.
    # No weight equals NaN, so a finite value is never masked.
    masking_weight = jnp.where(jnp.isfinite(value), value.dtype.type(np.nan), 0)
    return jnp.where(weight == masking_weight, 0, value)


def _dot(left: Iterable[jax.Array], right: Iterable[jax.Array]) -> jax.Array:
    return reduce(lax.add, map(jnp.multiply, left, right))


def _channel_sums(arrays: list[jax.Array]) -> list[jax.Array]:
    """Sum in one reduction. XLA fuses that with the gathers, but not separate sums."""
    zeros = [np.zeros((), x.dtype) for x in arrays]
    return lax.reduce(arrays, zeros, partial(jax.tree.map, jnp.add), (1,))
