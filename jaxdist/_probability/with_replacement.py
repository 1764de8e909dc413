"""Independent draws from one row of weights.

A long row is folded into the sums of groups of 16 classes, once or twice. The shortest row is
searched through its cumulative sums, and each fold is then undone by choosing one member of the
group. Every level has its own random bits.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.long_rows import (
    GROUP,
    count_passed,
    group_sums,
    if_at_most,
    pad,
    size_as_index,
)
from jaxdist._probability.weights import impossible, is_good_total, relative_weights, widen
from shape_poly import Dim

Method = Callable[[jax.Array, jax.Array], jax.Array]

MAX_SEARCHED = 2**17  # leaves an average class 14 of the 31 bits of the cumulative sums
MAX_FOLDS = 2  # after these, the search costs little beside one pass over the row


def draw(
    key: jax.Array, row: jax.Array, num_draws: Dim, from_logits: bool, *, in_one_pass: bool = True
) -> jax.Array:
    """Return `num_draws` indices into `row`, all -1 if it holds a bad value.

    `in_one_pass` saves reading a long row of weights twice, and takes longer to compile.
    """
    # A fold saves the cumulative sum of most classes, and costs each draw as much as 4 of those.
    longest_searched = jax.core.min_dim(4 * num_draws + 2 * GROUP, MAX_SEARCHED)

    def descend(level: jax.Array, depth: int) -> tuple[jax.Array, jax.Array]:
        """Return indices into `level`, and random bits for the `depth` levels below it."""
        (size,), filler = level.shape, impossible(from_logits and not depth)

        def weigh(entries: jax.Array, peak: jax.Array) -> jax.Array:
            return entries if depth else relative_weights(entries, peak, from_logits)

        def at_top(method: Method) -> tuple[jax.Array, jax.Array]:
            weights = weigh(level, level.max())
            bits = random_bits(key, (depth + 1, num_draws), weights.dtype)
            good = is_good_total(weights.sum())
            return jnp.where(good, method(weights, bits[depth]), -1), bits[:depth]

        def fold() -> tuple[jax.Array, jax.Array]:
            if in_one_pass and not depth and not from_logits:
                peak, sums = _fold_weights(level)
            else:
                peak = level.max()
                sums = group_sums(lambda x: weigh(x, peak), level, filler)
            group, bits = descend(sums, depth + 1)
            stride = size_as_index(sums.shape[0])
            members = group[None] + stride * lax.iota(np.int32, GROUP)[:, None]
            entries = level.at[members].get(
                mode="fill", fill_value=filler, wrap_negative_indices=False
            )
            index = group + stride * _choose(weigh(entries, peak), bits[depth])
            return jnp.where(group < 0, -1, index), bits[:depth]

        def search_or_fold() -> tuple[jax.Array, jax.Array]:
            return if_at_most(size, longest_searched, lambda: at_top(_search), fold)

        if depth == MAX_FOLDS:
            return at_top(_search)
        return if_at_most(size, GROUP, lambda: at_top(_choose_in_row), search_or_fold)

    return descend(row, 0)[0]


def _fold_weights(row: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return a stand-in for the peak, and the group sums of the weights relative to it.

    Finding the peak would double the time. So 1 stands in, and only extreme weights fold twice.
    """

    def needs_fold(state: Any) -> jax.Array:
        folds, _, sums = state
        return (folds == 0) | ((folds == 1) & (abs(jnp.log2(sums.max())) > 60))

    def fold(state: Any) -> Any:
        folds, _, sums = state
        # Without the barrier, XLA prepares a copy of the row outside the loop.
        weights, peak = lax.optimization_barrier((row, sums.max()))
        return folds + 1, peak, group_sums(lambda x: relative_weights(x, peak, False), weights, 0)

    ones = jnp.ones_like(group_sums(widen, row, 0))
    return lax.while_loop(needs_fold, fold, (jnp.int32(0), ones[0], ones))[1:]


def random_bits(key: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return random unsigned integers as wide as `dtype`."""
    return jax.random.bits(key, shape, np.dtype(f"uint{8 * dtype.itemsize}"))


def _search(weights: jax.Array, bits: jax.Array) -> jax.Array:
    """Invert the distribution function at random `bits`.

    XLA's cumulative sums of floats can move at a zero weight, so these are of integers.
    """
    total = weights.sum()
    # A power of two, because the last bits of `total` can depend on the size of the batch.
    scale = jnp.exp2(jnp.floor(8 * bits.dtype.itemsize - 0.5 - jnp.log2(total)))
    # Rounding at evenly spread points keeps the mass of many classes that are each below one unit.
    golden_ratio_steps = lax.iota(np.uint32, weights.shape[0]) * np.uint32(0x9E3779B9)
    dither = (golden_ratio_steps >> 16).astype(total.dtype) / 2**16
    cumulative = jnp.cumsum((weights * scale + dither).astype(bits.dtype), dtype=bits.dtype)
    target = _multiply_high(bits, cumulative[-1])
    return count_passed(cumulative, lambda sums: sums <= target)


def _multiply_high(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the high word of the product, rounded down by up to 2."""
    half = 4 * a.dtype.itemsize
    (a_high, a_low), (b_high, b_low) = ((x >> half, x & (2**half - 1)) for x in (a, b))
    return a_high * b_high + (a_high * b_low >> half) + (a_low * b_high >> half)


def _choose_in_row(weights: jax.Array, bits: jax.Array) -> jax.Array:
    return _choose(pad(weights, GROUP, 0), bits)


def _choose(weights: jax.Array, bits: jax.Array) -> jax.Array:
    """Draw a member for each column of `weights`. Sums taken in order stay put at a zero."""
    *cumulative, total = accumulate(weights)
    precision = jnp.finfo(total.dtype).nmant
    uniform = (bits >> (8 * bits.dtype.itemsize - precision)).astype(total.dtype) / 2.0**precision
    target = uniform * total
    passed = [(partial <= target).astype(np.int32) for partial in cumulative]
    return sum(passed[1:], passed[0])
