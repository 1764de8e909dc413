"""On a CPU a branch is cheap, so the plain sum comes first, and the default only if it fails."""

import math

import jax
import jax.numpy as jnp

from jaxdist._average import default
from jaxdist._average.default import Axes, Pair
from jaxdist._core.exponents import bits_of
from jaxdist._core.second_pass import redo_unless


def sum_of_products(weights: jax.Array, *values: jax.Array, axes: Axes) -> Pair:
    info = jnp.finfo(weights.dtype)
    plain = math.prod(values, start=weights).sum(axes, keepdims=True)
    # Beside a sum this large, terms that underflowed do not matter.
    trusted = jnp.isfinite(plain) & (abs(plain) >= math.sqrt(info.tiny))
    if values:
        # A subnormal weight counts as zero, though its product with a huge value can be near 4.
        size = bits_of(abs(weights))
        is_subnormal = (size > 0) & (size < 2**info.nmant)
        trusted &= ~is_subnormal.any(axes, keepdims=True)
    fast = plain, jnp.zeros_like(plain, jnp.int32)
    return redo_unless(
        trusted, fast, lambda *xs: default.sum_of_products(*xs, axes=axes), weights, *values
    )
