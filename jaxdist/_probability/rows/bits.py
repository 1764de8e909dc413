"""The bits of floats, also on a TPU, which cannot bitcast 64 of them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core import exponents


def bits_of(x: jax.Array) -> jax.Array:
    """Return the bits of floats as signed integers, which order the non-negative ones."""
    if x.dtype != np.float64:
        return exponents.bits_of(x)
    return lax.platform_dependent(lax.stop_gradient(x), tpu=_assemble, default=exponents.bits_of)


def rank_of(x: jax.Array) -> jax.Array:
    """Return unsigned integers that order like the floats `x`, equal for both zeros."""
    bits = bits_of(x)
    sign = jnp.iinfo(bits.dtype).min
    return jnp.where(bits < 0, -bits, bits | sign).astype(f"uint{8 * bits.dtype.itemsize}")


def _assemble(x: jax.Array) -> jax.Array:
    """Return the bits of float64 by arithmetic. Subnormal numbers count as zero, and NaN as inf."""
    info = jnp.finfo(x.dtype)
    mantissa, exponent = exponents.split_float(jnp.abs(x))
    # The leading one of the mantissa adds the last 1 to the exponent's field.
    field = exponent.astype(np.int64) + (info.nmant - info.minexp)
    bits = jnp.where(x == 0, 0, (field << info.nmant) + mantissa.astype(np.int64))
    bits = jnp.where(jnp.isfinite(x), bits, np.array(np.inf).view(np.int64))
    return jnp.where(x < 0, bits | np.iinfo(np.int64).min, bits)
