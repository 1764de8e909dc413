"""A banded matrix, stored and multiplied in the form that XLA compiles to one tight loop."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.fusion import isolated, opaque_true
from jaxdist._core.parts import ceil_divide
from jaxdist._resize.coordinates import Array, as_value
from shape_poly import Dim

WIDEST_PART = 14  # XLA fuses a value into at most 15 of its uses, and every tap uses the starts


class Band(NamedTuple):
    """Row `i` has `weights[k, p, i]` in column `starts[p, i] + k`, for each `k < width`.

    A wide row is cut into several parts `p`. The width is a value, not a size, because JAX's
    reasoning about symbolic sizes grows exponentially with the nesting of their formulas.
    """

    starts: Array
    weights: Array
    masks: Array  # all bits set where the weight is not zero: twice as fast as selecting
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
    size, bits = (unrolled, parts, n_rows), f"i{weights.dtype.itemsize}"
    table = _scatter("add", xp.zeros(size, weights.dtype), (tap, part, rows), weights)
    masks = _scatter("min", xp.zeros(size, bits), (tap, part, rows), -used.astype(bits))
    return Band(starts.astype(np.int32), table, masks, xp.asarray(width, np.int32))


def multiply(band: Band, x: jax.Array, axis: int) -> jax.Array:
    """Return the product along `axis`. An element of weight zero never enters the sum."""
    starts, weights, masks, width = map(jnp.asarray, band)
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
            lax.broadcast_in_dim(table[tap].ravel(), shape, (axis + 1,))
            for table in (weights, masks)
        )
        bits = take(x, starts + tap, axis).astype(dtype).view(mask.dtype)
        # At symbolic sizes, XLA drops the taps past the width once it knows the sizes.
        return lax.select(tap < width, total + weight * (bits & mask).view(dtype), total)

    parts = reduce(add_tap, np.arange(len(weights), dtype=starts.dtype), jnp.zeros(shape, dtype))
    # On a CPU, XLA gives a plain sum to a library that is 20 times slower over a short leading
    # axis, and with it all arithmetic that leads to the sum, storing every tap. The odd spelling
    # keeps our sum from that, and the select keeps our taps from a sum of the caller's.
    parts = lax.select(opaque_true(), parts, jnp.zeros_like(parts)).reshape(split)
    return lax.reduce(parts, dtype.type(0), lambda a, b: a - (-b), [axis])


def multiply_rows(band: Band, x: jax.Array, axis: int, start: jax.Array, count: Dim) -> jax.Array:
    """Return the product with `count` of the rows."""

    def product(starts: Array, weights: Array, masks: Array) -> jax.Array:
        return multiply(Band(starts, weights, masks, band.width), x, axis)

    return isolated(product, *(lax.dynamic_slice_in_dim(t, start, count, -1) for t in band[:3]))


def take(x: jax.Array, indices: Array, axis: int) -> jax.Array:
    """Return `jnp.take` for indices that are known to be in range."""
    index = (slice(None),) * axis + (indices,)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _scatter(operation: str, target: Array, index: Array, values: Array) -> Array:
    if isinstance(target, np.ndarray):
        {"min": np.minimum, "add": np.add}[operation].at(target, index, values)
        return target
    return getattr(target.at[index], operation)(values)
