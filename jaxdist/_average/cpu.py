"""On a CPU a branch is cheap, so the plain sum comes first, and the default only if it fails."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._average import default
from jaxdist._average.default import Axes, Pair
from jaxdist._core.exponents import bits_of
from jaxdist._core.second_pass import redo_unless

LONGEST_RUN = 1024  # terms that are added one after another, with little loss to rounding


def sum_of_products(
    weights: jax.Array, *values: jax.Array, axes: Axes, one_device: bool = False
) -> Pair:
    info = jnp.finfo(weights.dtype)
    terms, trusted = math.prod(values, start=weights), jnp.array(True)
    if values:
        # XLA reads a subnormal weight as zero, though its product with a huge value can be near 4.
        # So look for one: shift the sign out and subtract 1, which wraps zero to the maximum.
        bits = (bits_of(weights).astype(f"uint{info.bits}") << 1) - 1
        if one_device and terms.ndim - 1 in axes and bits.shape == terms.shape:
            terms, bits = _sums_and_minima_of_runs(terms, bits)
        trusted = lax.expand_dims(lax.reduce_min(bits, axes), axes) >= 2 ** (info.nmant + 1) - 1
    plain = terms.sum(axes, keepdims=True)
    # Beside a sum this large, terms that underflowed do not matter.
    trusted &= jnp.isfinite(plain) & (abs(plain) >= math.sqrt(info.tiny))
    fast = plain, jnp.zeros_like(plain, jnp.int32)
    return redo_unless(
        trusted, fast, lambda *xs: default.sum_of_products(*xs, axes=axes), weights, *values
    )


def _sums_and_minima_of_runs(terms: jax.Array, bits: jax.Array) -> Pair:
    """Shorten the last axis in one reduction, which reads the weights once and stores nothing."""
    *others, length = terms.shape
    run = next(n for n in range(min(length, LONGEST_RUN), 0, -1) if length % n == 0)
    return lax.reduce(
        tuple(x.reshape(*others, length // run, run) for x in (terms, bits)),
        (terms.dtype.type(0), bits.dtype.type(np.iinfo(bits.dtype).max)),
        lambda a, b: (a[0] + b[0], lax.min(a[1], b[1])),
        (terms.ndim,),
    )
