"""Keys for the rows, random bits, and Gumbel noise."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._sampling.indexing import each_row
from shape_poly import Dim

# On CPU this is one kernel. The default is a loop of ten, twice as slow to compile and to run.
GENERATOR = "threefry4x32"


def row_keys(key: jax.Array, batch: tuple[Dim, ...] = ()) -> jax.Array:
    """Return for each row the key that `jax.random.split` gives it, as a key of our generator."""
    words = jax.random.key_data(jax.random.split(key, batch) if batch else key)
    return jax.random.wrap_key_data(jnp.concatenate([words] * 4, -1)[..., :4], impl=GENERATOR)


def substream(keys: jax.Array, number: jax.Array) -> jax.Array:
    """Return other keys for each `number` but 0. Unlike `fold_in`, this needs no second hash."""
    words = jax.random.key_data(keys)
    last_word = np.array([0, 0, 0, 1], np.uint32).reshape((1,) * keys.ndim + (4,))
    return jax.random.wrap_key_data(words ^ last_word * number.astype(np.uint32), impl=GENERATOR)


def random_bits(keys: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return for each key an array of random unsigned integers as wide as `dtype`."""
    unsigned = np.dtype(f"uint{8 * dtype.itemsize}")
    return each_row(lambda key: jax.random.bits(key, shape, unsigned), keys.ndim)(keys)


def gumbel(keys: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return Gumbel noise that uses all its random bits in the upper tail, where winners lie."""
    uniform = (random_bits(keys, shape, dtype).astype(dtype) + 0.5) * 2.0 ** (-8 * dtype.itemsize)
    return -jnp.log(-jnp.log1p(-jnp.minimum(uniform, 1 - jnp.finfo(dtype).epsneg)))
