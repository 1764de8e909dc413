"""The CPU's steps for independent draws. They add slices of a row, as `rows/cpu.py` explains."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._core.fusion import computed_once
from jaxdist._core.second_pass import redo_unless
from jaxdist._probability.rows.cpu import add
from jaxdist._probability.rows.groups import members
from jaxdist._probability.rows.search import bisect
from jaxdist._probability.rows.weights import impossible, is_negative, weigher
from jaxdist._probability.sampling.independent import Sampler, choose, pick_by_counts
from jaxdist._probability.sampling.noise import random_bits


def _weigh_and_fold(
    rows: jax.Array, from_logits: bool, is_junk: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Return a stand-in for the peak, and group sums in proportion to the weights.

    Finding the peak would double the time, so only a row of extreme weights is rescaled.
    """
    filler = impossible(from_logits)

    def rescaled(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        peak = widen(rows.max(-1, keepdims=True))
        return peak, add(map(weigher(peak, from_logits), members(rows, filler)))

    entries = [widen(x) for x in members(rows, filler)]
    if from_logits:
        sums = add(map(lax.exp, entries))
    else:
        sums = jnp.where(is_negative(*entries), math.inf, add(entries))
    heaviest, info = sums.max(-1, keepdims=True), jnp.finfo(sums.dtype)
    # In this range nothing that matters has underflowed, and the sum of the row will not overflow.
    trusted = (heaviest > math.sqrt(info.tiny)) & (heaviest < info.max / 2**32)
    trusted = trusted if is_junk is None else trusted | is_junk
    upper_bound = jnp.log(heaviest) + 1 if from_logits else heaviest
    # `upper_bound` stays out of the loop of `redo_unless`, where it makes a draw a quarter slower.
    peak, sums = redo_unless(trusted, (jnp.zeros_like(heaviest), sums), rescaled, rows)
    return jnp.where(trusted, upper_bound, peak), sums


SAMPLER = Sampler(
    pick_by_counts=functools.partial(pick_by_counts, bisect),
    fold=lambda weights: add(members(weights, 0)),
    weigh_and_fold=_weigh_and_fold,
    choose=lambda weights, bits: computed_once(choose(weights, bits)),
    random_bits=lambda seeds, shape, dtype: computed_once(random_bits(seeds, shape, dtype)),
)
