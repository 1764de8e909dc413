"""Rows as `n` groups of 16 classes. Group `i` has the classes `i, i + n, i + 2n, …`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.indexing import pad, size_as_index, take_classes
from shape_poly import Dim

GROUP = 16


def count_groups(rows: jax.Array) -> Dim:
    return (rows.shape[-1] + GROUP - 1) // GROUP


def members(rows: jax.Array, filler: float) -> list[jax.Array]:
    """Return 16 arrays, each with one member of every group, or `filler` past the last class."""
    n = count_groups(rows)
    padded = pad(rows, GROUP * n, filler)
    return [lax.slice_in_dim(padded, i * n, (i + 1) * n, axis=-1) for i in range(GROUP)]


def for_each_member(fn: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Return rows in which member `i` of group `g` is `fn(x[g], i)`."""
    shape = (*x.shape[:-1], GROUP, x.shape[-1])
    return lax.collapse(fn(x[..., None, :], lax.broadcasted_iota(np.int32, shape, x.ndim - 1)), -2)


def take_groups(rows: jax.Array, group: jax.Array, filler: float) -> jax.Array:
    """Return rows that consist of the listed groups alone."""
    index = for_each_member(lambda g, i: g + i * size_as_index(count_groups(rows)), group)
    return jnp.where(index < size_as_index(rows.shape[-1]), take_classes(rows, index), filler)


def class_of(rows: jax.Array, group: jax.Array, member: jax.Array) -> jax.Array:
    return jnp.where(group < 0, -1, group + size_as_index(count_groups(rows)) * member)
