"""On a GPU the total weight takes one reduction, and not two: that saves a kernel."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._arithmetic.average import default
from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.exponents import ldexp


def sum_of_products(weights: jax.Array, *values: jax.Array, axes: Axes) -> Pair:
    if values:
        return default.sum_of_products(weights, *values, axes=axes)
    # Large weights are scaled down and small ones up, and each kind is summed separately. Packed as
    # the real and imaginary parts of a complex number, the two sums are one reduction.
    shift, is_small = jnp.int32(jnp.finfo(weights.dtype).maxexp // 2), abs(weights) < 1
    scaled = ldexp(weights, jnp.where(is_small, shift, -shift))
    terms = lax.complex(jnp.where(is_small, 0, scaled), jnp.where(is_small, scaled, 0))
    sums = terms.sum(axes, keepdims=True)
    large, small = sums.real, sums.imag
    total = jnp.where(large == 0, small, large + ldexp(small, -2 * shift))
    return total, jnp.where(large == 0, -shift, shift)
