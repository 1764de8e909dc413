"""Independent draws from rows of weights.

A long row is folded into the sums of groups of 16 classes, once or twice. The shortest row is
searched through its cumulative sums, and each fold is then undone by choosing one member of the
group. Every level has its own random bits.
"""

import functools
import math
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import widen
from jaxdist._core.fusion import computed_once
from jaxdist._core.second_pass import redo_unless
from jaxdist._sampling.folds import GROUP, add, count_groups, members, pad, take_groups
from jaxdist._sampling.indexing import count_passed, if_at_most, positions, size_as_index
from jaxdist._sampling.noise import random_bits
from jaxdist._sampling.weights import impossible, is_good_total, is_negative, weigher
from shape_poly import Dim

Drawn = tuple[jax.Array, list[jax.Array]]  # indices, and random bits for each fold to undo

MAX_SEARCHED = 2**21  # leaves an average class 10 of the 31 bits of the cumulative sums
MAX_FOLDS = 2  # after these, the search costs little beside one pass over the row


def draw(keys: jax.Array, rows: jax.Array, num_draws: Dim, from_logits: bool) -> jax.Array:
    """Return `num_draws` indices for each row, all -1 if it holds a bad value."""

    def unfolded() -> jax.Array:
        weights = weigher(rows.max(-1, keepdims=True), from_logits)(rows)
        bits = random_bits(keys, (num_draws,), weights.dtype)
        return if_at_most(
            rows.shape[-1],
            GROUP,
            lambda: choose(pad(weights, GROUP, 0), bits),
            lambda: _search(weights, bits),
        )

    def folded() -> jax.Array:
        peak, sums = _first_fold(rows, from_logits)
        group, (bits,) = draw_groups(keys, sums, num_draws)
        weights = weigher(peak, from_logits)(take_groups(rows, group, impossible(from_logits)))
        return class_of(rows, group, choose(weights, bits))

    return if_at_most(rows.shape[-1], _longest_unfolded(num_draws), unfolded, folded)


def draw_groups(keys: jax.Array, sums: jax.Array, num_draws: Dim, folds: int = 1) -> Drawn:
    """Draw from the `sums` that so many `folds` have left. A row with a bad total gives -1."""

    def unfolded() -> Drawn:
        levels = computed_once(random_bits(keys, (folds + 1, num_draws), sums.dtype))
        bits, *spare = jnp.unstack(levels, axis=-2)
        return _search(sums, bits), spare

    def folded() -> Drawn:
        group, (bits, *spare) = draw_groups(keys, add(members(sums, 0)), num_draws, folds + 1)
        return class_of(sums, group, choose(take_groups(sums, group, 0), bits)), spare

    if folds == MAX_FOLDS:
        return unfolded()
    return if_at_most(sums.shape[-1], _longest_unfolded(num_draws), unfolded, folded)


def choose(weights: jax.Array, bits: jax.Array) -> jax.Array:
    """Draw a member of each group in `weights`, or give -1 if their total is bad."""
    # Sums taken in order stay put at a zero.
    *cumulative, total = accumulate(members(weights, 0), lax.add)
    precision = jnp.finfo(total.dtype).nmant
    uniform = (bits >> (8 * bits.dtype.itemsize - precision)).astype(total.dtype) / 2.0**precision
    target = uniform * total
    passed = (lax.convert_element_type(lax.le(x, target), np.int32) for x in cumulative)
    return computed_once(jnp.where(is_good_total(total), functools.reduce(lax.add, passed), -1))


def class_of(rows: jax.Array, group: jax.Array, member: jax.Array) -> jax.Array:
    return jnp.where(group < 0, -1, group + size_as_index(count_groups(rows)) * member)


def _longest_unfolded(num_draws: Dim) -> Dim:
    # A fold saves the cumulative sum of most classes, and costs each draw as much as 4 of those.
    return jax.core.min_dim(4 * num_draws + 2 * GROUP, MAX_SEARCHED)


def _first_fold(rows: jax.Array, from_logits: bool) -> tuple[jax.Array, jax.Array]:
    """Return a stand-in for the peak, and the group sums of the weights relative to it.

    Finding the peak would double the time, so only a row of extreme weights is rescaled.
    """
    filler = impossible(from_logits)

    def rescaled(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        peak = widen(rows.max(-1, keepdims=True))
        return peak, add(map(weigher(peak, from_logits), members(rows, filler)))

    entries = [widen(x) for x in members(rows, filler)]
    # `unit` is the peak at which `weigher` scales by 1.
    if from_logits:
        unit, sums = 0.0, add(map(lax.exp, entries))
    else:
        unit, sums = 0.5, jnp.where(is_negative(*entries), math.nan, add(entries))
    heaviest, info = sums.max(-1, keepdims=True), jnp.finfo(sums.dtype)
    # Then nothing that matters has underflowed, and the sum of the row will not overflow.
    trusted = (heaviest > math.sqrt(info.tiny)) & (heaviest < info.max / 2**32)
    return redo_unless(trusted, (jnp.full_like(heaviest, unit), sums), rescaled, rows)


def _search(weights: jax.Array, bits: jax.Array) -> jax.Array:
    """Invert the distribution function at random `bits`.

    XLA's cumulative sums of floats can move at a zero weight, so these are of integers.
    """
    total = weights.sum(-1, keepdims=True)
    # A power of two, because the last bits of `total` can depend on the size of the batch.
    scale = jnp.exp2(jnp.floor(8 * bits.dtype.itemsize - 0.5 - jnp.log2(total)))
    # Rounding at evenly spread points keeps the mass of many classes that are each below one unit.
    golden_ratio_steps = positions(weights, np.uint32) * np.uint32(0x9E3779B9)
    dither = (golden_ratio_steps >> 16).astype(total.dtype) / 2**16
    cumulative = jnp.cumsum((weights * scale + dither).astype(bits.dtype), -1, bits.dtype)
    target = _multiply_high(bits, cumulative[..., -1:])
    return jnp.where(is_good_total(total), count_passed(cumulative, lambda x: x <= target), -1)


def _multiply_high(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the high word of the product, rounded down by up to 2."""
    half = 4 * a.dtype.itemsize
    (a_high, a_low), (b_high, b_low) = ((x >> half, x & (2**half - 1)) for x in (a, b))
    return a_high * b_high + (a_high * b_low >> half) + (a_low * b_high >> half)
