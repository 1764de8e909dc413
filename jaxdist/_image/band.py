"""A banded matrix, stored and multiplied in the form that XLA compiles to one tight loop."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxdist._image.coordinates import Array, as_value, ceil_divide
from shape_poly import Dim

WIDEST_PART = 20  # taps unrolled in one loop: compile time grows with it


class Band(NamedTuple):
    """Row `i` has `weights[k, p, i]` in column `starts[p, i] + k`, for each `k < width`.

    A wide row is cut into several parts `p`, which are summed separately.
    """

    starts: Array
    weights: Array
    width: Dim


def from_entries(
    rows: Array, columns: Array, weights: Array, shape: tuple[Dim, Dim], reach: Dim
) -> Band:
    """Return the matrix with these entries, no row of which spreads over more than `reach`."""
    xp = weights.__array_namespace__()
    n_rows, n_columns = shape
    used, end = weights != 0, as_value(n_columns, columns)
    first = _scatter("min", xp.full((n_rows,), end), rows, xp.where(used, columns, end))
    if xp is np:
        reach = int(np.max(columns - first[rows], where=used, initial=0)) + 1
    parts = ceil_divide(reach, WIDEST_PART)
    unrolled = WIDEST_PART if jax.export.is_symbolic_dim(reach) else ceil_divide(reach, parts)
    width = min_dim(min_dim(reach, unrolled), n_columns)

    step = as_value(width, columns)
    starts = first[None] + step * xp.arange(parts, dtype=step.dtype)[:, None]
    starts = xp.minimum(starts, end - step)
    part = xp.where(used, (columns - first[rows]) // step, 0)
    tap = xp.where(used, columns - starts[part, rows], 0)
    table = xp.zeros((unrolled, parts, n_rows), weights.dtype)
    return Band(starts, _scatter("add", table, (tap, part, rows), weights), width)


def multiply(band: Band, x: jax.Array, axis: int, dtype: np.dtype) -> jax.Array:
    """Return the product along `axis`. An element of weight zero is not read into the sum."""
    starts, weights = jnp.int32(band.starts), jnp.asarray(band.weights, dtype)
    width = as_value(band.width, starts)
    length = min_dim(max_dim(x.shape[axis] - band.width + 1, 1), x.shape[axis])
    shape = (*x.shape[:axis], *starts.shape, *x.shape[axis + 1 :])

    @jax.jit  # traced once for all taps
    def add_tap(total: jax.Array, tap: jax.Array) -> jax.Array:
        # Shifting the array, not the indices, lets all taps share one index and its clamp.
        shifted = lax.dynamic_slice_in_dim(x, tap, length, axis)
        weight = lax.dynamic_index_in_dim(weights, tap, keepdims=False)
        weight = lax.broadcast_in_dim(weight, shape, (axis, axis + 1))
        term = take(shifted, starts, axis).astype(dtype) * weight
        # At symbolic sizes, XLA drops the taps past the width once it knows the sizes.
        is_read = jnp.uint32(width) > tap
        return lax.select(is_read, lax.select(weight != 0, total + term, total), total)

    taps = np.arange(len(weights), dtype=np.uint32)
    return reduce(add_tap, taps, jnp.zeros(shape, dtype)).sum(axis)


def take(x: jax.Array, indices: Array, axis: int) -> jax.Array:
    """Return `jnp.take` for indices that are known to be in range."""
    index = (slice(None),) * axis + (indices,)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter(operation: str, target: Array, index: Array, values: Array) -> Array:
    if isinstance(target, np.ndarray):
        {"min": np.minimum, "add": np.add}[operation].at(target, index, values)
        return target
    return getattr(target.at[index], operation)(values)
