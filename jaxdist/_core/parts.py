"""Loops that take a long axis in parts, so that their temporaries stay in a CPU's cache.

Being `while` loops, they have no reverse derivative. XLA may gather the axis if it is sharded.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import min_dim

from jaxdist._core.fusion import isolated
from shape_poly import Dim, dimension_as_value

Function = Callable[..., jax.Array]

CACHED_ELEMENTS = 2**18  # a megabyte of float32
PARTS = 32


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a - 1) // b + 1


def cached_part(length: int, elements_each: int) -> int:
    """Return the size of equal parts of an axis that fit the cache."""
    most = max(CACHED_ELEMENTS // max(elements_each, 1), 1)
    return length if length <= most else ceil_divide(length, ceil_divide(length, most))


def small_part(length: Dim) -> Dim:
    """Return the size of one of about `PARTS` parts, by a short formula that exports quickly."""
    return min_dim(length // PARTS + 1, length)


def in_parts(step: Function, total: jax.Array, length: Dim, size: Dim) -> jax.Array:
    """Fold `step(total, start, overlap)` over the parts of `range(length)`.

    The last part moves back to fit, so its first `overlap` elements were seen before.
    """
    end, stride = dimension_as_value(length), jnp.maximum(dimension_as_value(size), 1)

    def take_part(number: jax.Array, total: jax.Array) -> jax.Array:
        start = jnp.minimum(number * stride, end - stride)
        return step(total, start, number * stride - start)

    return lax.fori_loop(0, ceil_divide(end, stride), take_part, total)


def vmap_in_groups(fn: Function, axes: Sequence[int | None]) -> Function:
    """Return `jax.vmap(fn, axes)` as a loop over a few elements at a time, for fixed sizes.

    An axis is 0 or None.
    """
    mapped = jax.vmap(fn, tuple(axes))

    def on_batched(change: Function, args: Sequence[jax.Array]) -> list[jax.Array]:
        return [x if axis is None else change(x) for x, axis in zip(args, axes, strict=True)]

    def single(*group: jax.Array) -> jax.Array:  # without `vmap`, gathers need no batch index
        return fn(*on_batched(partial(jnp.squeeze, axis=0), group))[None]

    def run(*args: jax.Array) -> jax.Array:
        result = jax.eval_shape(mapped, *args)
        batched = [result, *(x for x, axis in zip(args, axes, strict=True) if axis is not None)]
        length = result.shape[0]
        size = cached_part(length, sum(math.prod(x.shape[1:]) for x in batched))
        if size == length:
            return mapped(*args)

        def fill(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
            group = on_batched(lambda x: lax.dynamic_slice_in_dim(x, start, size), args)
            # Fused with a slice at a dynamic offset, `fn` would not be vectorised or threaded.
            done = isolated(single if size == 1 else mapped, *group)
            return lax.dynamic_update_slice_in_dim(total, done, start, 0)

        return in_parts(fill, jnp.zeros_like(result), length, size)

    return run
