"""Products in which a weight of zero hides NaN and infinity."""

import jax
import jax.numpy as jnp
import numpy as np


def masked_product(weight: jax.Array, value: jax.Array) -> jax.Array:
    """Return `weight * value`, with 0 for zero times anything. It is linear in `value`."""
    # A test that is the same for all channels would become a branch, and stop vectorisation.
    per_channel = jnp.arange(1, value.shape[1] + 1, dtype=weight.dtype)[None]
    return jnp.where(weight * per_channel == 0, 0, weight * value)


def tamed(value: jax.Array, weight: jax.Array) -> jax.Array:
    """Zero NaN and infinity where the weight is zero. A finite value still counts for its slope."""
    # One comparison, for the same reason as above.
    masking_weight = jnp.where(jnp.isfinite(value), value.dtype.type(np.nan), 0)
    return jnp.where(weight == masking_weight, 0, value)
