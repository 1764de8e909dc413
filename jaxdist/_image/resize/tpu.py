"""The lowering for a TPU, which is quick at matrix products and slow at gathering pixels.

A short axis takes one dense product. A long one takes a block of the band at a time.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim

from jaxdist._core.dtypes import is_floating
from jaxdist._core.parts import in_parts
from jaxdist._image.resize import default
from jaxdist._image.resize.band import first_within, window
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.passes import Pass, Plan, with_sizes
from shape_poly import Dim

BLOCK_ROWS = 128  # the side of the matrix unit
LARGEST_BLOCK = 2**19  # weights; a matrix no larger is one block
LARGEST_TRACED_MATRIX = 2**22  # weights for each box


def resample(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    for pass_ in plan.passes(transposed):
        x = default.run_pass(pass_, x) if pass_.copies else _run_pass(pass_, x)
    return x


def multiply(x: jax.Array, first: jax.Array, weights: jax.Array, axis: int, **_: Any) -> jax.Array:
    """Return what `default.multiply` does."""
    if _is_long(x.shape[axis] * first.shape[1]):
        return default.multiply(x, first, weights, axis)
    return _product(x, _dense(first, weights, x.shape[axis]), axis, lax.Precision.HIGHEST)


def multiply_transposed(
    y: jax.Array, first: jax.Array, weights: jax.Array, axis: int, size: Dim, source: np.dtype
) -> jax.Array:
    """Return what `default.multiply_transposed` does."""
    if _is_long(size * first.shape[1]):
        return default.multiply_transposed(y, first, weights, axis, size, source)
    return _product(y, _dense(first, weights, size).T, axis, lax.Precision.HIGHEST).astype(source)


def _run_pass(pass_: Pass, x: jax.Array) -> jax.Array:
    rows_of_matrix, axis = pass_.rows_of_matrix(), x.ndim + pass_.axis
    all_finite = not is_floating(pass_.plan.source)

    def block(x: jax.Array, rows: Any, columns: Any) -> jax.Array:
        matrix = jnp.asarray(rows_of_matrix(rows[None]).weigh(columns[:, None]), pass_.weight_dtype)
        return _product(x, matrix, axis, pass_.plan.precision, all_finite)

    if pass_.is_constant and pass_.size * pass_.columns <= LARGEST_BLOCK:
        return pass_.sum(x, lambda: block(x, np.arange(pass_.size), np.arange(pass_.columns)))
    if pass_.is_constant and pass_.plan.fixed_point:  # a loop's weights would round differently
        return default.run_pass(pass_, x)
    height, width = _block_shape(pass_)

    def fill(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
        start = start.astype(np.int32)
        left = first_within(pass_.taps.radius, pass_.line, pass_.shrinks, start)
        left = jnp.clip(left, 0, as_value(pass_.columns - width, left))
        rows, columns = (jnp.arange(size, dtype=np.int32) for size in (height, width))
        done = block(lax.dynamic_slice_in_dim(x, left, width, axis), start + rows, left + columns)
        return lax.dynamic_update_slice_in_dim(total, done, start, axis)

    zeros = jnp.zeros_like(x, pass_.weight_dtype, with_sizes(x.shape, {pass_.axis: pass_.size}))
    return pass_.sum(x, lambda: in_parts(fill, zeros, pass_.size, height))


def _block_shape(pass_: Pass) -> tuple[Dim, Dim]:
    """Return a number of rows, and how many columns that many consecutive rows can reach."""
    support = 2 * pass_.taps.radius
    if not isinstance(pass_.size * pass_.columns, int):  # a looser bound, which cannot overflow
        height = min_dim(pass_.size, BLOCK_ROWS)
        width = (height + support) * (pass_.line.cover(1) if pass_.shrinks else 1)
        return height, min_dim(width, pass_.columns)

    def width_of(rows: int) -> int:
        cover = pass_.line.cover
        reach = cover(rows + support) if pass_.shrinks else cover(rows) + support
        return min(reach, pass_.columns)

    height = min(pass_.size, BLOCK_ROWS)
    while height > 1 and height * width_of(height) > LARGEST_BLOCK:
        height //= 2
    return height, width_of(height)


def _is_long(weights: Dim) -> bool:
    return isinstance(weights, int) and weights > LARGEST_TRACED_MATRIX


def _dense(first: jax.Array, weights: jax.Array, columns: Dim) -> jax.Array:
    """Return the `(columns, rows)` matrix that has this band."""
    pixels = jnp.arange(columns, dtype=first.dtype)[None, :, None]
    return jnp.where(window(first, weights.shape[0])[:, None] == pixels, weights[:, None], 0).sum(0)


def _product(
    x: jax.Array, matrix: jax.Array, axis: int, precision: Any, all_finite: bool = False
) -> jax.Array:
    """Return `x @ matrix` along `axis`, where a weight of zero hides NaN and infinity."""

    def dot(x: jax.Array, matrix: jax.Array, precision: Any = lax.Precision.DEFAULT) -> jax.Array:
        options: Any = {"precision": precision}
        if matrix.dtype == jnp.bfloat16:
            options["preferred_element_type"] = np.float32
        product = jnp.tensordot(x.astype(matrix.dtype), matrix, (axis, 0), **options)
        return jnp.moveaxis(product, -1, axis)

    if all_finite or not is_floating(x.dtype):
        return dot(x, matrix, precision)
    finite = jnp.isfinite(x)
    sums = dot(jnp.where(finite, x, 0), matrix, precision)
    # Count the non-finite terms of each sum, and their signs. bfloat16 is exact for 0 and ±1.
    signs = jnp.sign(matrix).astype(jnp.bfloat16)
    left_out = dot(~finite, jnp.abs(signs))
    balance = dot(jnp.where(jnp.isinf(x), jnp.sign(x), 0), signs)
    special = jnp.where(
        balance == left_out, np.inf, jnp.where(balance == -left_out, -np.inf, np.nan)
    )
    return jnp.where(left_out == 0, sums, special.astype(sums.dtype))
