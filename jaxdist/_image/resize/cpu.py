"""The lowering for a CPU: one loop for each pass, and what is stored between them.

Much of this steers XLA's fusion, which left alone computes a pass anew for each tap of the next.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.fusion import isolated, opaque_true
from jaxdist._core.parts import in_parts, small_part
from jaxdist._image.resize import casts
from jaxdist._image.resize.band import Band
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.cpu_long import long_product, with_stored_positions
from jaxdist._image.resize.cpu_table import Unrolled, apply_table, unrolled_table
from jaxdist._image.resize.passes import Pass, Plan, with_sizes
from shape_poly import Dim, dimension_as_value

# A larger intermediate array needs fresh pages of memory, which cost as much as a dozen taps.
LARGEST_STORED = 2**23
SHORTEST_VECTORISED = 16  # contiguous elements that share their taps, such as channels


def resample(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    plan = with_stored_positions(plan)
    untouched = x.shape[x.ndim + max(axis.position for axis in plan.axes) + 1 :]
    vectorised = _count(untouched) >= SHORTEST_VECTORISED
    loops = [_Loop(pass_, vectorised) for pass_ in plan.passes(transposed)]
    shrinking = list(itertools.takewhile(lambda loop: loop.pass_.shrinks, loops))
    if len(shrinking) < 2 or shrinking[0].pass_.copies:
        return _chain(x, loops)
    return _chain(_shrink(x, shrinking), loops[len(shrinking) :])


def multiply(x: jax.Array, first: jax.Array, weights: jax.Array, axis: int, **_: Any) -> jax.Array:
    """Return what `default.multiply` does."""
    width = weights.shape[0]

    def weigh(columns: jax.Array) -> jax.Array:
        found = jnp.take_along_axis(weights, columns - first, 0, mode="clip")
        return jnp.where((columns >= first) & (columns - first < as_value(width, first)), found, 0)

    table = unrolled_table(Band(first, width, weigh), x.shape[axis], weights.dtype)
    return isolated(lambda x, table: apply_table(table, x, x.ndim + axis), x, table)


class _Loop:
    """A pass with its table of weights, which XLA compiles to one loop."""

    def __init__(self, pass_: Pass, vectorised: jax.Array):
        self.pass_, self._vectorised = pass_, vectorised
        if not pass_.copies:
            self.table = unrolled_table(pass_.matrix(), pass_.columns, pass_.weight_dtype)

    def may_fuse(self, input_is_large: jax.Array | bool) -> jax.Array:
        """Return whether to let XLA fuse the previous pass in, and recompute it for every tap.

        That pays only if the taps are few, and they skip pixels or memory is the bottleneck.
        """
        outputs, inputs = _count([self.pass_.size]), _count([self.pass_.columns])
        uses = jnp.float32(self.table.width) * outputs / inputs
        few = (self.table.width <= 4) & (uses <= 4)
        return few & ((uses <= 1) | self._vectorised | input_is_large)

    def __call__(self, x: jax.Array) -> jax.Array:
        pass_ = self.pass_
        if pass_.copies:
            return pass_.copy(x, pass_.taps.first[0])
        if product := long_product(pass_, x):
            return pass_.sum(x, product)
        # Unless `may_fuse` holds, XLA cannot fold this branch away, and so must store `x`.
        needed = pass_.needed & (self.may_fuse(_count(x.shape) > LARGEST_STORED) | opaque_true())
        return pass_.sum(x, lambda: apply_table(self.table, x, x.ndim + pass_.axis), needed)


def _chain(x: jax.Array, loops: Sequence[_Loop]) -> jax.Array:
    return reduce(lambda x, loop: loop(x), loops, x)


def _shrink(x: jax.Array, loops: Sequence[_Loop]) -> jax.Array:
    """Run the passes in turn, strip by strip if the first one's result would be large."""
    first, second = loops[:2]
    between = with_sizes(x.shape, {first.pass_.axis: first.pass_.size})
    if all(isinstance(size, int) for size in between) and math.prod(between) <= LARGEST_STORED:
        return _chain(x, loops)
    stores = first.pass_.needed & second.pass_.needed & ~second.may_fuse(input_is_large=False)
    is_large = stores & (_count(between) > LARGEST_STORED)
    return lax.cond(is_large, lambda: _chain_in_strips(x, loops), lambda: _chain(x, loops))


def _chain_in_strips(x: jax.Array, loops: Sequence[_Loop]) -> jax.Array:
    first, *rest = loops
    axis, size = x.ndim + first.pass_.axis, small_part(first.pass_.size)

    def strip(*rows: jax.Array) -> jax.Array:
        table = Unrolled._make([*rows, first.table.width])
        return casts.from_sums(apply_table(table, x, axis), first.pass_.dtype)

    def fill(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
        rows = (lax.dynamic_slice_in_dim(part, start, size, -1) for part in first.table[:3])
        done = _chain(isolated(strip, *rows), rest)
        return lax.dynamic_update_slice_in_dim(total, done, start, axis)

    shape = with_sizes(x.shape, {loop.pass_.axis: loop.pass_.size for loop in loops})
    return in_parts(fill, jnp.zeros_like(x, rest[-1].pass_.dtype, shape), first.pass_.size, size)


def _count(shape: Sequence[Dim]) -> jax.Array:
    """Return the number of elements as a float, which does not overflow."""
    return math.prod(
        (jnp.float32(dimension_as_value(size)) for size in shape), start=jnp.float32(1)
    )
