"""Turning a function of normalised rows into a compiled op that broadcasts and shards."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.bad_rows import with_marked_gradient
from jaxdist._core.dtypes import is_floating
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._probability.rows.normalized import Rows, normalize


def rowwise(
    *, per_class: bool = False, normalized: bool = True, marks: bool = True
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function of `Rows` and of arrays that broadcast against their batch.

    The function gets them all at one rank, the arrays with a last axis of size 1, and the `Rows`
    as `Normalized` if `normalized`. The last axis of its result lists classes if `per_class`, else
    it is dropped. If it `marks`, a row whose result is NaN and is used gets a NaN gradient.
    """

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        def aligned(*args: Any) -> jax.Array:
            args = at_one_rank(args)
            result = fn(
                *(normalize(arg) if normalized and isinstance(arg, Rows) else arg for arg in args)
            )
            if marks and is_floating(result.dtype):
                good = ~jnp.isnan(result[..., :1])
                result = with_marked_gradient(result, good, *jax.tree.leaves(args))
            return result if per_class else result[..., 0]

        @jax.jit
        @functools.wraps(fn)
        def run(*args: Any) -> jax.Array:
            columns = [x[..., None] if isinstance(x, jax.Array) else x for x in args]
            spec = broadcast_spec(*map(spec_of, jax.tree.leaves(columns)))
            return partitioned(aligned, *columns, spec=spec if per_class else spec[:-1])

        return run

    return decorate


def at_one_rank(trees: Any) -> Any:
    """Give each array as many leading axes of size 1 as it needs to match the highest rank."""
    rank = max(leaf.ndim for leaf in jax.tree.leaves(trees))
    return jax.tree.map(lambda x: lax.expand_dims(x, range(rank - x.ndim)), trees)
