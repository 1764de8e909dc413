"""A band's table, in the layout that XLA compiles to one tight loop on a CPU."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import is_floating
from jaxdist._core.fusion import isolated, opaque_true
from jaxdist._core.parts import ceil_divide
from jaxdist._image.filters import Array
from jaxdist._image.resize.band import MOST_UNROLLED, Band
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.passes import take
from shape_poly import Dim


class Unrolled(NamedTuple):
    """Row `i` has `weights[k, p, i]` in column `starts[p, i] + k`, for each `k < width`.

    A wide row is cut into several parts `p`. The width is a value, not a size, because JAX's
    reasoning about symbolic sizes grows exponentially with the nesting of their formulas.
    """

    starts: jax.Array
    weights: jax.Array
    masks: jax.Array  # all bits set where the weight is not zero: twice as fast as selecting
    width: jax.Array


def unrolled_table(band: Band, columns: Dim, dtype: np.dtype) -> Unrolled:
    xp, end = band.first.__array_namespace__(), as_value(columns, band.first)
    parts = ceil_divide(band.width, MOST_UNROLLED)
    width = ceil_divide(xp.minimum(as_value(band.width, end), end), as_value(parts, end))
    taps = ceil_divide(band.width, parts) if isinstance(band.width, int) else MOST_UNROLLED

    # A part that would run past the end is shifted back, with weight 0 on the columns that adds.
    wanted = stored(xp.maximum(band.first, 0) + width * xp.arange(parts, dtype=end.dtype)[:, None])
    starts = xp.minimum(wanted, end - width)
    read = starts[None] + xp.arange(taps, dtype=end.dtype)[:, None, None]
    weights = band.weigh(read.reshape(taps * parts, read.shape[2])).reshape(read.shape)
    weights = stored(xp.where(read >= wanted[None], weights, 0).astype(dtype))
    masks = -(weights != 0).astype(f"i{dtype.itemsize}")
    integers = (jnp.asarray(value, np.int32) for value in (starts, width))
    return Unrolled(next(integers), jnp.asarray(weights), jnp.asarray(masks), next(integers))


def apply_table(table: Unrolled, x: jax.Array, axis: int) -> jax.Array:
    """Return the product along `axis`. An element of weight zero never enters the sum."""
    starts, weights, masks, width = table
    split = (*x.shape[:axis], *starts.shape, *x.shape[axis + 1 :])
    # With indices of another shape, XLA moves the gathered axis first and copies it back later.
    starts = starts.ravel()[None]
    # This clamp changes nothing, but seeing it lets the compiler drop the one in every gather.
    last = as_value(x.shape[axis], starts) - width
    starts = jnp.clip(lax.optimization_barrier(starts), 0, last)
    dtype, shape = weights.dtype, (*x.shape[:axis], *starts.shape, *x.shape[axis + 1 :])

    @jax.jit  # traced once for all taps
    def add_tap(total: jax.Array, tap: jax.Array) -> jax.Array:
        weight, mask = (
            lax.broadcast_in_dim(
                jnp.broadcast_to(part[tap], table.starts.shape).ravel(), shape, (axis + 1,)
            )
            for part in (weights, masks)
        )
        pixels: Array = take(x, starts + tap, axis).astype(dtype)
        if is_floating(x.dtype):
            bits = lax.bitcast_convert_type(pixels, mask.dtype)
            pixels = lax.bitcast_convert_type(bits & mask, dtype)
        # At symbolic sizes, XLA drops the taps past the width once it knows the sizes.
        return lax.select(tap < width, total + weight * pixels, total)

    parts = reduce(add_tap, np.arange(len(weights), dtype=starts.dtype), jnp.zeros(shape, dtype))
    # XLA hands a plain sum, and the arithmetic that feeds it, to a library that stores every tap
    # and is 20 times slower over a short leading axis. `a - (-b)` hides this sum from that rewrite,
    # and the select hides the taps from a sum in the caller's code.
    parts = lax.select(opaque_true(), parts, jnp.zeros_like(parts)).reshape(split)
    return lax.reduce(parts, dtype.type(0), lambda a, b: a - (-b), [axis])


def stored(values: Array) -> Array:
    """Keep XLA from computing these anew for every tap and every row."""
    return values if isinstance(values, np.ndarray) else isolated(jnp.copy, values)
