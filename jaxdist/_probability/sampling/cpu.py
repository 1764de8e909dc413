"""The lowerings for a CPU, in the forms that XLA runs fast there.

A reduction first writes all of its operand to memory, while an elementwise sum of 16 slices of the
row is one vectorised pass.
"""

import functools
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._core.fusion import computed_once
from jaxdist._core.second_pass import redo_unless
from jaxdist._probability.rows.groups import GROUP, members
from jaxdist._probability.rows.indexing import if_at_most, pad
from jaxdist._probability.rows.search import bisect
from jaxdist._probability.rows.weights import impossible, is_negative, weigher
from jaxdist._probability.sampling import default, resampling
from jaxdist._probability.sampling.independent import Sampler, choose, pick_by_counts
from jaxdist._probability.sampling.noise import random_bits
from shape_poly import Dim

LONGEST_PLAIN_SUM = 2048  # shorter rows give slices too short to pay for themselves


def add(terms: Iterable[jax.Array]) -> jax.Array:
    """Return the elementwise sum of arrays."""
    total = functools.reduce(lax.add, terms)
    # This changes no value, but stops XLA from moving the additions into a sum that follows.
    return jnp.where(total == 0, 0, total) if total.dtype.kind == "f" else lax.abs(total)


def row_sum(*arrays: jax.Array, term: Callable[..., jax.Array]) -> jax.Array:
    length = arrays[0].shape[-1]
    term = jax.jit(term)  # traced once for all slices

    def in_slices() -> jax.Array:
        size = jax.core.max_dim(length, GROUP)  # for an export, which cannot tell that it is long
        end = size // GROUP * GROUP

        def terms(start: Dim, stop: Dim, stride: int = 1) -> jax.Array:
            def part(x: jax.Array) -> jax.Array:
                is_per_row = isinstance(x.shape[-1], int) and x.shape[-1] == 1
                return (
                    x if is_per_row else lax.slice_in_dim(pad(x, size, 0), start, stop, stride, -1)
                )

            return term(*map(part, arrays))

        # Contiguous slices, as in `members`, are faster, but XLA would gather a sharded row.
        sums = add(terms(i, end, GROUP) for i in range(GROUP))
        return sums.sum(-1, keepdims=True) + terms(end, size).sum(-1, keepdims=True)

    plain = functools.partial(default.row_sum, *arrays, term=term)
    return if_at_most(length, LONGEST_PLAIN_SUM, plain, in_slices)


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
draw = SAMPLER.draw
resample = functools.partial(resampling.resample, bisect)
