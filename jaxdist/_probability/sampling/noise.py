"""A seed for each row, random bits, and Gumbel noise."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._probability.rows.indexing import each_row
from shape_poly import Dim

# This is one kernel on every platform. On a CPU, JAX's default is a loop of ten kernels.
GENERATOR = "threefry4x32"


def row_seeds(key: jax.Array, batch: tuple[Dim, ...] = ()) -> jax.Array:
    """Return for each row the key that `jax.random.split` gives it, as four words."""
    if batch:
        key = jax.random.split(key, batch)
    else:
        jax.random.bits(key)  # unused, but it marks the key as consumed for `debug_key_reuse`
    return jnp.concatenate([jax.random.key_data(key)] * 4, -1)[..., :4]


def substream(seeds: jax.Array, number: jax.Array) -> jax.Array:
    """Return other seeds for each `number` but 0. Unlike `fold_in`, this needs no second hash."""
    last_word = np.array([0, 0, 0, 1], np.uint32).reshape((1,) * (seeds.ndim - 1) + (4,))
    return seeds ^ last_word * number.astype(np.uint32)


def random_bits(seeds: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return for each seed an array of random unsigned integers as wide as `dtype`."""
    unsigned = np.dtype(f"uint{8 * dtype.itemsize}")
    keys = jax.random.wrap_key_data(seeds, impl=GENERATOR)
    return each_row(lambda key: jax.random.bits(key, shape, unsigned), keys.ndim)(keys)


def uniform(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return floats from 0 up to, but not including, 1."""
    precision = jnp.finfo(dtype).nmant
    return (bits >> (8 * bits.dtype.itemsize - precision)).astype(dtype) / 2.0**precision


def gumbel(seeds: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return Gumbel noise that uses all its random bits in the upper tail, where winners lie."""
    tail = (random_bits(seeds, shape, dtype).astype(dtype) + 0.5) * 2.0 ** (-8 * dtype.itemsize)
    return -jnp.log(-jnp.log1p(-jnp.minimum(tail, 1 - jnp.finfo(dtype).epsneg)))
