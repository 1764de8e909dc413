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
Weigh = Callable[[jax.Array], jax.Array]

GROUP = 16
LONGEST_PLAIN_SUM = 2048  # shorter rows give slices too short to pay for themselves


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


def each_row(fn: Callable[..., Result], batch_rank: int) -> Callable[..., Result]:
    for _ in range(batch_rank):
        fn = jax.vmap(fn)
    return fn


def group_sums(weigh: Weigh, x: jax.Array, filler: float) -> jax.Array:
    """Return `n = ceil(K / 16)` sums of `weigh(x)`: sum `i` is over the classes `i, i + n, …`.

    `weigh` is never negative, and 0 at `filler`.
    """
    n = (x.shape[-1] + GROUP - 1) // GROUP
    padded = pad(x, GROUP * n, filler)
    return _add(
        [weigh(lax.slice_in_dim(padded, i * n, (i + 1) * n, axis=-1)) for i in range(GROUP)]
    )


def row_sum(weigh: Weigh, x: jax.Array) -> jax.Array:
    """Return the sum of `weigh(x)` over the last axis, which is kept.

    On CPU, XLA writes all of `weigh(x)` to memory before it sums, unless slices are added first.
    Those of `group_sums` are faster, but only strided ones leave a sharded row where it is.
    """

    def plain(x: jax.Array) -> jax.Array:
        return weigh(x).sum(-1, keepdims=True)

    def in_slices(x: jax.Array) -> jax.Array:
        size = jax.core.max_dim(x.shape[-1], GROUP)  # for an export, which cannot tell it is long
        x, end = pad(x, size, 0), size // GROUP * GROUP
        sums = _add([weigh(lax.slice_in_dim(x, i, end, GROUP, axis=-1)) for i in range(GROUP)])
        return sums.sum(-1, keepdims=True) + plain(lax.slice_in_dim(x, end, size, axis=-1))

    return if_at_most(
        x.shape[-1],
        LONGEST_PLAIN_SUM,
        lambda: plain(x),
        lambda: lax.platform_dependent(x, cpu=in_slices, default=plain),
    )


def pad(x: jax.Array, size: Dim, filler: float) -> jax.Array:
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1], 0)]
    return lax.pad(x, np.array(filler, x.dtype), padding)


def _add(terms: list[jax.Array]) -> jax.Array:
    total = sum(terms[1:], terms[0])
    # This changes no value, but stops XLA from moving the additions into a sum that follows.
    return jnp.where(total < 0, 0, total)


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
