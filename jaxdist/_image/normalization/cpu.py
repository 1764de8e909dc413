"""Reductions that XLA would not vectorise on a CPU."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.exponents import bits_of

MOST_UNROLLED_CHANNELS = 4


def channel_sum(x: jax.Array, *, axis: int) -> jax.Array:
    channels = x.shape[axis]
    if isinstance(channels, int) and 0 < channels <= MOST_UNROLLED_CHANNELS:
        return reduce(jnp.add, jnp.unstack(x, axis=axis))
    return x.sum(axis)


def extreme_magnitudes(x: jax.Array) -> list[jax.Array]:
    """Reduce the floats' bits as integers, which are ordered like the magnitudes."""
    info, x = jnp.finfo(x.dtype), lax.collapse(x, x.ndim - 3)
    integer = np.dtype(f"int{info.bits}")
    bits, most = bits_of(jnp.abs(x)), info.max.view(integer)
    extremes = lax.reduce(
        (jnp.where(bits > 0, bits, most), jnp.where(bits <= most, bits, 0)),
        (most, integer.type(0)),
        lambda a, b: (lax.min(a[0], b[0]), lax.max(a[1], b[1])),
        (x.ndim - 1,),
    )
    return [lax.bitcast_convert_type(bits, x.dtype) for bits in extremes]
