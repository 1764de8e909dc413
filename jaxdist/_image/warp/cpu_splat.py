"""`splat` for a CPU: a tap and a part of the points at a time, so temporaries stay in the cache."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.fusion import opaque_true
from jaxdist._core.parts import cached_part, in_parts, small_part
from jaxdist._image.warp.cpu_blocks import Blocks, Tap
from jaxdist._image.warp.default import add_at
from jaxdist._image.warp.taps import Sampling
from shape_poly import Dim

NO_ROW = np.uint32(2**32 - 1)  # a scatter drops what lies past the end


@jax.jit(static_argnames=("spatial", "how", "dtype", "one_device"))
def splat(
    values: jax.Array,
    points: jax.Array,
    *,
    spatial: tuple[Dim, ...],
    how: Sampling,
    dtype: np.dtype,
    one_device: bool,
) -> jax.Array:
    count, channels = values.shape
    width = channels + channels % 4 // 3  # XLA adds four channels at once, but three one by one
    # One device gets about one image at a time. Otherwise a part is taken from the whole batch.
    size = cached_part(count, width + 1) if one_device else small_part(count)

    def add(total: jax.Array, values: jax.Array, points: jax.Array) -> jax.Array:
        values = jnp.pad(values, ((0, 0), (0, width - channels))).astype(points.dtype)
        blocks = Blocks(points, spatial, how)

        def add_tap(total: jax.Array, tap: Tap) -> tuple[jax.Array, None]:
            weight = blocks.weight(tap)[:, None]
            rows = jnp.where(weight == 0, NO_ROW, blocks.index(tap))
            return add_at(total, rows, weight * values), None

        return lax.scan(add_tap, total, list(np.array(blocks.taps, np.int32).T))[0]

    def add_part(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
        part, at = (lax.dynamic_slice_in_dim(x, start, size) for x in (values, points))
        # A NaN point has no weight, so the overlap with the previous part is not added twice.
        at = jnp.where(jnp.arange(size)[:, None] < overlap, jnp.nan, at)
        # Stops fusion as `isolated` does, but updates `total` in place.
        return lax.cond(opaque_true(), add, lambda total, *_: total, total, part, at)

    total = jnp.zeros_like(points, shape=(math.prod(spatial), width))
    if one_device and size == count:
        total = add(total, values, points)
    else:
        total = in_parts(add_part, total, count, size)
    return total[:, :channels].astype(dtype).reshape(*spatial, channels)
