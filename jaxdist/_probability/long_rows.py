"""Sums and searches along a class axis, in the forms that XLA runs fast on long rows."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from shape_poly import Dim

Result = TypeVar("Result")

# A tile of consecutive classes holds LANES interleaved groups, so one vector add serves them all.
GROUP = 16
LANES = 8
TILE = GROUP * LANES


def size_as_index(size: Dim) -> jax.Array:
    return shape_poly.dimension_as_value(size).astype(np.int32)


def if_at_most(
    size: Dim, limit: Dim, then: Callable[[], Result], otherwise: Callable[[], Result]
) -> Result:
    """Branch on sizes. An export holds both branches, and drops one when it learns the sizes."""
    slack = limit - size
    if jax.export.is_symbolic_dim(slack):
        return lax.cond(size_as_index(slack) >= 0, then, otherwise)
    return then() if slack >= 0 else otherwise()


def group_sums(weigh: Callable[[jax.Array], jax.Array], x: jax.Array, filler: float) -> jax.Array:
    """Return the sums of `weigh(x)`, which is 0 at `filler` and never negative, over each group."""
    *batch, size = x.shape
    tiles = (size + TILE - 1) // TILE
    padding = [(0, 0, 0)] * len(batch) + [(0, TILE * tiles - size, 0)]
    weights = weigh(lax.pad(x, np.array(filler, x.dtype), padding))
    # Before a plain sum, XLA on CPU writes all the weights to memory. The `abs` keeps them fused.
    sums = lax.reduce(
        weights.reshape(*batch, tiles, GROUP, LANES),
        np.zeros((), weights.dtype),
        lambda a, b: a + lax.abs(b),
        (len(batch) + 1,),
    )
    return sums.reshape(*batch, tiles * LANES)


def member_index(group: jax.Array, member: jax.Array) -> jax.Array:
    """Return where along the row a member of one of `group_sums`'s groups lies."""
    lane = group & (LANES - 1)
    return (group - lane) * GROUP + member * LANES + lane


def row_sum(weigh: Callable[[jax.Array], jax.Array], x: jax.Array, filler: float) -> jax.Array:
    """Return the sum of `weigh(x)` over the last axis, which is kept. See `group_sums`."""
    return if_at_most(
        x.shape[-1],
        2 * TILE,
        lambda: weigh(x).sum(-1, keepdims=True),
        lambda: group_sums(weigh, x, filler).sum(-1, keepdims=True),
    )


def take(rows: jax.Array, index: jax.Array) -> jax.Array:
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
        return jnp.where(passed(take(rows, count + (jump - 1))), count + jump, count)

    return lax.fori_loop(
        np.int32(0), num_steps, refine, jnp.zeros_like(passed(rows[..., :1]), np.int32)
    )
