"""Sums over a row, in the form that XLA runs fast on a CPU.

A reduction first writes all of its operand to memory, while an elementwise sum of 16 slices of the
row is one vectorised pass.
"""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._probability.rows import default
from jaxdist._probability.rows.groups import GROUP
from jaxdist._probability.rows.indexing import if_at_most, pad
from shape_poly import Dim

LONGEST_PLAIN_SUM = 2048  # shorter rows give slices too short to pay for themselves


def add(terms: Iterable[jax.Array]) -> jax.Array:
    """Return the elementwise sum of arrays."""
    total = functools.reduce(lax.add, terms)
    # This changes no value, but stops XLA from moving the additions into a sum that follows.
    return jnp.where(total == 0, 0, total) if total.dtype.kind == "f" else lax.abs(total)


def row_sum(*arrays: jax.Array, term: Callable[..., jax.Array]) -> jax.Array:
    length = arrays[0].shape[-1]
    term = jax.jit(term)  # traced once for all slices

    def in_slices() -> jax.Array:
        size = jax.core.max_dim(length, GROUP)  # for an export, which cannot tell that it is long
        end = size // GROUP * GROUP

        def terms(start: Dim, stop: Dim, stride: int = 1) -> jax.Array:
            def part(x: jax.Array) -> jax.Array:
                is_per_row = isinstance(x.shape[-1], int) and x.shape[-1] == 1
                return (
                    x if is_per_row else lax.slice_in_dim(pad(x, size, 0), start, stop, stride, -1)
                )

            return term(*map(part, arrays))

        # Contiguous slices, as in `members`, are faster, but XLA would gather a sharded row.
        sums = add(terms(i, end, GROUP) for i in range(GROUP))
        return sums.sum(-1, keepdims=True) + terms(end, size).sum(-1, keepdims=True)

    plain = functools.partial(default.row_sum, *arrays, term=term)
    return if_at_most(length, LONGEST_PLAIN_SUM, plain, in_slices)
