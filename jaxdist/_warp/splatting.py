"""The transpose of sampling: values, `(N, C)`, are added to the pixels that their points read."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.fusion import opaque_true
from jaxdist._core.parts import cached_part, in_parts, small_part
from jaxdist._warp.footprint import Footprint, Sampling, Tap
from jaxdist._warp.masking import tamed
from shape_poly import Dim

NO_ROW = np.uint32(2**32 - 1)  # a scatter drops what lies past the end

# From a tap's rows, its weights and the values, to the rows and the terms that are added.
Weigh = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


@partial(jax.jit, static_argnames=("spatial", "how"))
def splat(
    values: jax.Array, points: jax.Array, spatial: tuple[Dim, ...], how: Sampling
) -> jax.Array:
    """Return the `(*spatial, C)` sums."""

    def weigh(rows: jax.Array, weight: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rows, weight * tamed(values, weight)

    total = jnp.zeros_like(points, shape=(math.prod(spatial), values.shape[1]))
    total = _scatter(total, values, points, spatial, how, weigh)
    return total.astype(values.dtype).reshape(*spatial, values.shape[1])


@partial(jax.jit, static_argnames=("spatial", "how", "alone"))
def splat_on_cpu(
    values: jax.Array, points: jax.Array, spatial: tuple[Dim, ...], how: Sampling, alone: bool
) -> jax.Array:
    """Return what `splat` does, with small temporaries. It has no derivative."""
    count, channels = values.shape
    width = channels + channels % 4 // 3  # XLA adds four channels at once, but three one by one
    # Alone, we get about one image at a time. Otherwise a part is taken from the whole batch.
    size = cached_part(count, width + 1) if alone else small_part(count)

    def weigh(rows: jax.Array, weight: jax.Array, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.where(weight == 0, NO_ROW, rows), weight * values

    def add(total: jax.Array, values: jax.Array, points: jax.Array) -> jax.Array:
        values = jnp.pad(values, ((0, 0), (0, width - channels)))
        return _scatter(total, values, points, spatial, how, weigh)

    def add_part(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
        part, at = (lax.dynamic_slice_in_dim(x, start, size) for x in (values, points))
        # `Footprint` gives a NaN point no weight, so none counts twice.
        at = jnp.where(jnp.arange(size)[:, None] < overlap, jnp.nan, at)
        # As `isolated`, but both branches leave `total` in its place.
        return lax.cond(opaque_true(), add, lambda total, *_: total, total, part, at)

    total = jnp.zeros_like(points, shape=(math.prod(spatial), width))
    if alone and size == count:
        total = add(total, values, points)
    else:
        total = in_parts(add_part, total, count, size)
    return total[:, :channels].astype(values.dtype).reshape(*spatial, channels)


def _scatter(
    total: jax.Array,
    values: jax.Array,
    points: jax.Array,
    spatial: Sequence[Dim],
    how: Sampling,
    weigh: Weigh,
) -> jax.Array:
    footprint, values = Footprint(points, spatial, how), values.astype(points.dtype)
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))

    def add_tap(total: jax.Array, tap: Tap) -> tuple[jax.Array, None]:
        rows, terms = weigh(footprint.index(tap), footprint.weight(tap)[:, None], values)
        return lax.scatter_add(total, rows, terms, numbers, mode="drop"), None

    return lax.scan(add_tap, total, list(np.array(footprint.taps, np.int32).T))[0]
