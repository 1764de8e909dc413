"""Indexing along a class axis whose size may be symbolic."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._core.dtypes import is_floating, widen
from shape_poly import Dim

Result = TypeVar("Result")
LARGEST_INDEX = 2**31 - 128  # the largest float32 that int32 holds


def size_as_index(size: Dim) -> jax.Array | np.int32:
    if jax.export.is_symbolic_dim(size):
        return shape_poly.dimension_as_value(size).astype(np.int32)
    return np.int32(size)


def count_halvings(size: Dim) -> jax.Array | np.int32:
    """Return `ceil(log2(size))`, for a size of at least 1."""
    if isinstance(size, int):
        return np.int32((size - 1).bit_length())
    return 32 - lax.clz(size_as_index(size - 1))


def as_index(value: jax.Array) -> jax.Array:
    """Truncate towards zero to an int32 without wrapping around."""
    if is_floating(value.dtype):
        value = jnp.where(value > -1, jnp.minimum(widen(value), LARGEST_INDEX), -1)
    elif not np.can_cast(value.dtype, np.int32):
        value = jnp.clip(value, max(-1, jnp.iinfo(value.dtype).min), LARGEST_INDEX)
    return value.astype(np.int32)


def is_class(index: jax.Array, num_classes: Dim) -> jax.Array:
    return (index >= 0) & (index < size_as_index(num_classes))


def nearest_class(index: jax.Array, num_classes: Dim) -> jax.Array:
    return lax.clamp(np.int32(0), index, size_as_index(num_classes - 1))


def if_at_most(
    size: Dim, limit: Dim, then: Callable[[], Result], otherwise: Callable[[], Result]
) -> Result:
    """Branch on sizes. An export holds both branches, and drops one when it learns the sizes."""
    slack = limit - size
    if jax.export.is_symbolic_dim(slack):
        return lax.cond(size_as_index(slack) >= 0, then, otherwise)
    return then() if slack >= 0 else otherwise()


def each_row(fn: Callable[..., Result], batch_rank: int) -> Callable[..., Result]:
    for _ in range(batch_rank):
        fn = jax.vmap(fn)
    return fn


def positions(like: jax.Array, dtype: jax.typing.DTypeLike = np.int32) -> jax.Array:
    """Return `0, 1, …` along the last axis, in a shape that broadcasts against `like`."""
    return count_to(like.shape[-1], like.ndim, dtype)


def count_to(size: Dim, ndim: int, dtype: jax.typing.DTypeLike = np.int32) -> jax.Array:
    """Return `0, …, size - 1` along the last of `ndim` axes."""
    return lax.broadcasted_iota(dtype, (1,) * (ndim - 1) + (size,), ndim - 1)


def take_classes(rows: jax.Array, index: jax.Array) -> jax.Array:
    """Index along the last axis, at the nearest class where `index` is out of range."""
    index = nearest_class(index, rows.shape[-1])  # `checkify` objects even to `mode="clip"`
    return jnp.take_along_axis(
        rows, index, -1, mode="promise_in_bounds", wrap_negative_indices=False
    )


def pad(x: jax.Array, size: Dim, filler: float) -> jax.Array:
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1], 0)]
    return lax.pad(x, np.array(filler, x.dtype), padding)
