"""Stratified and systematic draws: one from each of `n` equal parts of the distribution function.

A class must be drawn its expected number of times, give or take less than one. With a million
particles, float32 sums miss that by far, so the sums and the parts are in fixed point.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._core.exponents import power_of_two
from jaxdist._probability.rows.indexing import count_to, size_as_index
from jaxdist._probability.rows.search import Search
from jaxdist._probability.rows.weights import is_good_total, weigher
from jaxdist._probability.sampling.fixed_point import Fixed
from jaxdist._probability.sampling.noise import random_bits, uniform
from shape_poly import Dim

JUST_UNDER_ONE = 1 - 2.0**-20  # outweighs the rounding of a few float32 operations


def draw(
    search: Search,
    seeds: jax.Array,
    rows: jax.Array,
    parts: jax.Array | None = None,
    *,
    num_draws: Dim,
    from_logits: bool,
    systematic: bool,
) -> jax.Array:
    """Return `num_draws` indices for each row in rising order, all -1 if it holds a bad value.

    With a traced number of `parts`, the draws past that number are of no use.
    """
    weights = weigher(rows.max(-1, keepdims=True), from_logits)(rows)
    total, dtype = weights.sum(-1, keepdims=True), weights.dtype
    scale = power_of_two(jnp.floor(30.5 - jnp.log2(total)).astype(np.int32), dtype)
    cumulative = Fixed.of(weights * scale).cumsum()
    count = size_as_index(num_draws) if parts is None else parts
    width = _divide(Fixed(*(word[..., -1:] for word in cumulative)), count)
    offsets = uniform(random_bits(seeds, (1 if systematic else num_draws,), dtype), dtype)
    # The margin at each end keeps rounding from moving a draw into a neighbouring part.
    offsets = (offsets * JUST_UNDER_ONE + (1 - JUST_UNDER_ONE) / 2) * width.to_float(dtype)
    targets = width.times(count_to(num_draws, rows.ndim, np.uint32)).plus(Fixed.of(offsets))
    return jnp.where(is_good_total(total), search(cumulative, targets), -1)


def _divide(total: Fixed, size: jax.Array | np.int32) -> Fixed:
    """Return `total / size`, approached from below. Each step gains 20 bits."""
    n = jnp.asarray(size, np.uint32)
    quotient = Fixed(*map(jnp.zeros_like, total))
    for _ in range(3):
        rest = total.minus(quotient.times(n)).to_float(np.dtype(np.float32))
        quotient = quotient.plus(Fixed.of(rest * JUST_UNDER_ONE / n.astype(np.float32)))
    return quotient
