"""Top-k and top-p on a GPU or TPU: a radix select in dense passes, with no sort or gather."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.bits import rank_of
from jaxdist._probability.truncation.default import contributions

DIGIT_BITS = 4


def threshold_by_digits(
    values: jax.Array, wanted: jax.Array, by_mass: bool, *, unroll: bool
) -> jax.Array:
    """Find the threshold digit by digit. A pass reads the rows once, and tries every digit."""
    start = jnp.zeros_like(wanted, rank_of(values).dtype)
    width, rank = 8 * start.dtype.itemsize, start.dtype.type

    def add_digit(step: jax.Array, found: jax.Array) -> jax.Array:
        shift = jnp.asarray(width - DIGIT_BITS * (step + 1)).astype(rank)
        tried = [found | (rank(digit) << shift) for digit in range(1, 2**DIGIT_BITS)]
        ranks = rank_of(values)
        terms = [contributions(values, ranks >= threshold, by_mass) for threshold in tried]
        zeros = [np.zeros((), wanted.dtype)] * len(terms)
        sums = lax.reduce(terms, zeros, lambda a, b: list(map(lax.add, a, b)), [values.ndim - 1])
        for threshold, reached in zip(tried, sums, strict=True):
            found = jnp.where(reached[..., None] >= wanted, threshold, found)
        return found

    return lax.fori_loop(0, width // DIGIT_BITS, add_digit, start, unroll=unroll)
