"""From sums to the dtype of the result."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._core.dtypes import is_floating, widen, working_dtype
from jaxdist._image.resize.conventions import pillow


def sum_dtype(source: np.dtype, target: np.dtype) -> np.dtype:
    return np.promote_types(working_dtype(source), working_dtype(target))


def cast(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return `x` as `dtype`. An integer type rounds to nearest, saturates, and takes NaN as 0."""
    if x.dtype == dtype or is_floating(dtype) or x.dtype == bool:
        return x.astype(dtype)
    low, high = (0, 1) if dtype == np.bool_ else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if not is_floating(x.dtype):
        own = jnp.iinfo(x.dtype)
        bounds = (x.dtype.type(bound) for bound in (max(low, own.min), min(high, own.max)))
        return jnp.clip(x, *bounds).astype(dtype)
    whole = jnp.rint(widen(x))
    inside = jnp.where(whole > float(low), jnp.minimum(whole, float(high)), float(low))
    result = jnp.where(jnp.isnan(whole), 0, inside).astype(dtype)
    if high < 2**24:
        return result
    return jnp.where(whole >= float(high), dtype.type(high), result)  # a float rounds `high` up


def from_sums(sums: jax.Array, dtype: np.dtype) -> jax.Array:
    """Return weighted sums as `dtype`. Those in integers had weights in fixed point."""
    return cast(sums if is_floating(sums.dtype) else pillow.from_fixed_point(sums), dtype)
