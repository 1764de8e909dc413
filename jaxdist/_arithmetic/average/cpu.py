"""On a CPU a branch is cheap, so the plain sum comes first, and the default only if it fails."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._arithmetic.average import default
from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.exponents import bits_of
from jaxdist._core.fusion import computed_once
from jaxdist._core.second_pass import redo_unless

LONGEST_RUN = 1024  # terms that are added one after another, with little loss to rounding


def sum_of_products(
    weights: jax.Array,
    *values: jax.Array,
    axes: Axes,
    one_device: bool = False,
    lengths: jax.Array | None = None,
) -> Pair:
    """With `lengths`, the factors are padded. They are cleared on the way, and not in a copy."""

    def read(x: jax.Array) -> jax.Array:
        return x if lengths is None else _cleared(x, lengths, axes)

    def careful(*factors: jax.Array) -> Pair:
        return default.sum_of_products(*map(read, factors), axes=axes)

    info, given = jnp.finfo(weights.dtype), (weights, *values)
    weights, values = read(weights), tuple(map(read, values))
    terms, trusted = math.prod(values, start=weights), jnp.array(True)
    if values or lengths is not None:  # a plain sum would store the cleared weights
        # XLA reads a subnormal weight as zero, though its product with a huge value can be near 4.
        # So look for one: shift the sign out and subtract 1, which wraps zero to the maximum.
        bits = (bits_of(weights).astype(f"uint{info.bits}") << 1) - 1
        if one_device and terms.ndim - 1 in axes and bits.shape == terms.shape:
            terms, bits = _sums_and_minima_of_runs(terms, bits)
        trusted = lax.expand_dims(lax.reduce_min(bits, axes), axes) >= 2 ** (info.nmant + 1) - 1
    plain = terms.sum(axes, keepdims=True)
    # Beside a sum this large, terms that underflowed do not matter.
    trusted &= jnp.isfinite(plain) & (abs(plain) >= math.sqrt(info.tiny))
    if lengths is not None:  # a sum that is junk needs no second pass
        trusted |= ~default.is_within(plain.shape, lengths, range(plain.ndim))
    fast = plain, jnp.zeros_like(plain, jnp.int32)
    return redo_unless(trusted, fast, careful, *given)


def _cleared(x: jax.Array, lengths: jax.Array, axes: Axes) -> jax.Array:
    """Return `default.cleared` by stored masks of bits, which a reduction takes faster."""
    bits = bits_of(x)
    for axis in axes:
        is_inside = lax.iota(lengths.dtype, x.shape[axis]) < lengths[axis]
        mask = computed_once(-is_inside.astype(bits.dtype))
        bits &= lax.broadcast_in_dim(mask, x.shape, [axis])
    return lax.bitcast_convert_type(bits, x.dtype)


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
