"""A banded matrix, stored and multiplied in the form that XLA compiles to one tight loop."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image.coordinates import Array, as_value, ceil_divide
from shape_poly import Dim

WIDEST_PART = 14  # XLA fuses a value into at most 15 of its uses, and every tap uses the starts


class Band(NamedTuple):
    """Row `i` has `weights[k, p, i]` in column `starts[p, i] + k`, for each `k < width`.

    A wide row is cut into several parts `p`. The width is a value, not a size, because JAX's
    reasoning about symbolic sizes grows exponentially with the nesting of their formulas.
    """

    starts: Array
    weights: Array
    width: Array


def from_entries(
    rows: Array, columns: Array, weights: Array, shape: tuple[Dim, Dim], reach: Dim
) -> Band:
    """Return the matrix with these entries, of which no row spans more than `reach` columns."""
    xp = weights.__array_namespace__()
    n_rows, end = shape[0], as_value(shape[1], columns)
    used = weights != 0
    first = _scatter("min", xp.full((n_rows,), end), rows, xp.where(used, columns, end))
    if xp is np:
        reach = int(np.max(columns - first[rows], where=used, initial=0)) + 1
    parts = ceil_divide(reach, WIDEST_PART)
    width = ceil_divide(xp.minimum(as_value(reach, columns), end), as_value(parts, columns))
    unrolled = WIDEST_PART if jax.export.is_symbolic_dim(reach) else ceil_divide(reach, parts)

    starts = first[None] + width * xp.arange(parts, dtype=end.dtype)[:, None]
    starts = xp.minimum(starts, end - width)
    part = xp.where(used, (columns - first[rows]) // width, 0)
    tap = xp.where(used, columns - starts[part, rows], 0)
    table = xp.zeros((unrolled, parts, n_rows), weights.dtype)
    return Band(starts, _scatter("add", table, (tap, part, rows), weights), width)


def multiply(band: Band, x: jax.Array, axis: int, dtype: np.dtype) -> jax.Array:
    """Return the product along `axis`. An element of weight zero never enters the sum."""
    weights, width = jnp.asarray(band.weights, dtype), jnp.int32(band.width)
    # This clamp changes nothing, but seeing it lets the compiler drop the one in every gather.
    starts = lax.optimization_barrier(jnp.int32(band.starts))
    starts = jnp.clip(starts, 0, as_value(x.shape[axis], starts) - width)
    shape = (*x.shape[:axis], *starts.shape, *x.shape[axis + 1 :])

    @jax.jit  # traced once for all taps
    def add_tap(total: jax.Array, tap: jax.Array) -> jax.Array:
        weight = lax.dynamic_index_in_dim(weights, tap, keepdims=False)
        weight = lax.broadcast_in_dim(weight, shape, (axis, axis + 1))
        term = take(x, starts + tap, axis).astype(dtype) * weight
        # At symbolic sizes, XLA drops the taps past the width once it knows the sizes.
        return lax.select(tap < width, lax.select(weight != 0, total + term, total), total)

    parts = reduce(add_tap, np.arange(len(weights), dtype=np.int32), jnp.zeros(shape, dtype))
    # A plain sum goes to a CPU library that is 20 times slower over a short leading axis.
    return lax.reduce(parts, dtype.type(0), lambda a, b: a - (-b), [axis])


def take(x: jax.Array, indices: Array, axis: int) -> jax.Array:
    """Return `jnp.take` for indices that are known to be in range."""
    index = (slice(None),) * axis + (indices,)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter(operation: str, target: Array, index: Array, values: Array) -> Array:
    if isinstance(target, np.ndarray):
        {"min": np.minimum, "add": np.add}[operation].at(target, index, values)
        return target
    return getattr(target.at[index], operation)(values)
