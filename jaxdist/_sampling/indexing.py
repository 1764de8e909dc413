"""Indexing and searching along a class axis whose size may be symbolic."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from shape_poly import Dim

Result = TypeVar("Result")


def size_as_index(size: Dim) -> jax.Array | np.int32:
    if jax.export.is_symbolic_dim(size):
        return shape_poly.dimension_as_value(size).astype(np.int32)
    return np.int32(size)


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
    return lax.broadcasted_iota(dtype, (1,) * (like.ndim - 1) + like.shape[-1:], like.ndim - 1)


def take_classes(rows: jax.Array, index: jax.Array) -> jax.Array:
    """Index along the last axis, at the nearest class where `index` is out of range."""
    return jnp.take_along_axis(rows, index, -1, mode="clip", wrap_negative_indices=False)


def count_passed(rows: jax.Array, passed: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Return how many entries of each row pass, by binary search.

    The entries that pass come first, and the last does not. `passed` may test several targets,
    along the last axis.
    """
    num_steps = 32 - lax.clz(size_as_index(rows.shape[-1] - 1))

    def refine(step: jax.Array, count: jax.Array) -> jax.Array:
        jump = 1 << (num_steps - 1 - step)
        return jnp.where(passed(take_classes(rows, count + (jump - 1))), count + jump, count)

    return lax.fori_loop(
        np.int32(0), num_steps, refine, jnp.zeros_like(passed(rows[..., :1]), np.int32)
    )
