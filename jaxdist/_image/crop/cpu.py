"""On a CPU, the product for a wide box runs only if there is one."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.second_pass import add_if, anywhere
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.default import add_transposed
from jaxdist._image.resize.primitives import multiply_band


def spread(
    sums: jax.Array, x: jax.Array, first: jax.Array, weights: jax.Array, axis: int
) -> jax.Array:
    """Return what `default.spread` does, by a loop that is empty for zero weights.

    It takes one line of pixels at a time, so that it reserves no memory for when it does not run.
    """

    def add_line(i: jax.Array, sums: jax.Array) -> jax.Array:
        line = partial(lax.dynamic_slice_in_dim, start_index=i, slice_size=1)
        table = line(first, axis=1), line(weights, axis=1)
        return add_transposed(sums, line(x, axis=axis).astype(sums.dtype), *table, axis)

    count = jnp.where(anywhere(weights != 0), as_value(x.shape[axis], first), 0)
    return lax.fori_loop(np.int32(0), count, add_line, sums)


def collect(sums: jax.Array, y: jax.Array, *table: jax.Array, axis: int) -> jax.Array:
    product = partial(multiply_band, axis=axis, size=y.shape[axis], source=y.dtype)
    return add_if(table[1] != 0, sums, product, y, *table)
