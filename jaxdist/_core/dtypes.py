"""The dtypes that results have and that sums are computed in."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike


def is_floating(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def promoted_dtype(*arrays: jax.Array | DTypeLike) -> np.dtype:
    """Return the common dtype by JAX's standard rules, also when the caller's are strict."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(*arrays)


def floating_dtype(*arrays: jax.Array | DTypeLike) -> np.dtype:
    """Return the common dtype, or JAX's default float if that is an integer or boolean."""
    dtype = promoted_dtype(*arrays)
    return dtype if is_floating(dtype) else jnp.result_type(float)


def working_dtype(dtype: DTypeLike) -> np.dtype:
    """Return the dtype to compute in: float64 for float64, float32 for everything else."""
    return np.dtype(np.float64 if np.dtype(dtype) == np.float64 else np.float32)


def widen(x: jax.Array) -> jax.Array:
    return x.astype(working_dtype(x.dtype))
