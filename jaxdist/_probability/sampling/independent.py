"""Independent draws from rows of weights. A seed gives the same draws on every platform.

Sampling is hierarchical. A *fold* replaces a long row by the sums of its groups of 16 classes, and
is done once or twice. A draw searches the cumulative sums of the shortest row for a group, and then
chooses one of its members, once for each fold. Every level has its own random bits.
"""

import functools
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.rows.groups import GROUP, class_of, count_groups, members, take_groups
from jaxdist._probability.rows.indexing import if_at_most, pad, positions
from jaxdist._probability.rows.search import Search
from jaxdist._probability.rows.weights import impossible, is_good_total, weigher
from jaxdist._probability.sampling.fixed_point import multiply_high
from jaxdist._probability.sampling.noise import random_bits, uniform
from shape_poly import Dim

Drawn = tuple[jax.Array, list[jax.Array]]  # indices, and random bits for each fold to undo

MAX_SEARCHED = 2**21  # leaves an average class 10 of the 31 bits of the cumulative sums
MAX_FOLDS = 2  # after these, the search costs little beside one pass over the row


def fold(weights: jax.Array) -> jax.Array:
    """Return the sum of each group."""
    n = count_groups(weights)
    return pad(weights, GROUP * n, 0).reshape(*weights.shape[:-1], GROUP, n).sum(-2)


def weigh_and_fold(
    rows: jax.Array, from_logits: bool, is_junk: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Return the peak of each row, and the group sums of the weights relative to it."""
    peak = rows.max(-1, keepdims=True)
    return peak, fold(weigher(peak, from_logits)(rows))


def choose(weights: jax.Array, bits: jax.Array) -> jax.Array:
    """Draw a member of each group in `weights`, or give -1 if their total is bad."""
    # Unlike `cumsum`, sums taken in order do not change at a weight of zero.
    *cumulative, total = accumulate(members(weights, 0), lax.add)
    target = uniform(bits, total.dtype) * total
    passed = (lax.convert_element_type(lax.le(x, target), np.int32) for x in cumulative)
    return jnp.where(is_good_total(total), functools.reduce(lax.add, passed), -1)


def pick_by_counts(search: Search, counts: jax.Array, bits: jax.Array) -> jax.Array:
    """Turn random `bits` into indices, in proportion to the whole numbers `counts`."""
    cumulative = jnp.cumsum(counts, -1, counts.dtype)
    return search([cumulative], [multiply_high(bits, cumulative[..., -1:])])


class Sampler(NamedTuple):
    """The algorithm, and those of its steps that a lowering may replace."""

    pick_by_counts: Callable[[jax.Array, jax.Array], jax.Array]
    fold: Callable[[jax.Array], jax.Array] = fold
    weigh_and_fold: Callable[..., tuple[jax.Array, jax.Array]] = weigh_and_fold
    choose: Callable[[jax.Array, jax.Array], jax.Array] = choose
    random_bits: Callable[[jax.Array, tuple[Dim, ...], np.dtype], jax.Array] = random_bits

    def draw(
        self,
        seeds: jax.Array,
        rows: jax.Array,
        is_junk: jax.Array | None = None,
        *,
        num_draws: Dim,
        from_logits: bool,
    ) -> jax.Array:
        """Return `num_draws` indices for each row, all -1 if it holds a bad value.

        The rows that `is_junk` marks are padding, whose draws may be anything.
        """

        def unfolded() -> jax.Array:
            weights = weigher(rows.max(-1, keepdims=True), from_logits)(rows)
            bits = random_bits(seeds, (num_draws,), weights.dtype)
            return if_at_most(
                rows.shape[-1],
                GROUP,
                lambda: self.choose(pad(weights, GROUP, 0), bits),
                lambda: self._invert(weights, bits),
            )

        def folded() -> jax.Array:
            peak, sums = self.weigh_and_fold(rows, from_logits, is_junk)
            group, (bits,) = self.draw_groups(seeds, sums, num_draws)
            weights = weigher(peak, from_logits)(take_groups(rows, group, impossible(from_logits)))
            return class_of(rows, group, self.choose(weights, bits))

        return if_at_most(rows.shape[-1], _longest_unfolded(num_draws), unfolded, folded)

    def draw_groups(
        self, seeds: jax.Array, sums: jax.Array, num_draws: Dim, folds: int = 1
    ) -> Drawn:
        """Draw from the group `sums` after this many `folds`. A row with a bad total gives -1."""

        def unfolded() -> Drawn:
            levels = self.random_bits(seeds, (folds + 1, num_draws), sums.dtype)
            bits, *spare = jnp.unstack(levels, axis=-2)
            return self._invert(sums, bits), spare

        def folded() -> Drawn:
            group, (bits, *spare) = self.draw_groups(seeds, self.fold(sums), num_draws, folds + 1)
            return class_of(sums, group, self.choose(take_groups(sums, group, 0), bits)), spare

        if folds == MAX_FOLDS:
            return unfolded()
        return if_at_most(sums.shape[-1], _longest_unfolded(num_draws), unfolded, folded)

    def _invert(self, weights: jax.Array, bits: jax.Array) -> jax.Array:
        """Invert the distribution function at random `bits`.

        XLA's cumulative sums of floats can change at a weight of zero, so these sum integers.
        """
        total = weights.sum(-1, keepdims=True)
        # A power of two, because the last bits of `total` can depend on the size of the batch.
        scale = jnp.exp2(jnp.floor(8 * bits.dtype.itemsize - 0.5 - jnp.log2(total)))
        # Dither before rounding down, or many classes of under one unit would lose all their mass.
        golden_ratio_steps = positions(weights, np.uint32) * np.uint32(0x9E3779B9)
        dither = (golden_ratio_steps >> 16).astype(total.dtype) / 2**16
        counts = (weights * scale + dither).astype(bits.dtype)
        return jnp.where(is_good_total(total), self.pick_by_counts(counts, bits), -1)


def _longest_unfolded(num_draws: Dim) -> Dim:
    # A fold spares most of the cumulative sum, but costs each draw as much as 4 classes of it.
    return jax.core.min_dim(4 * num_draws + 2 * GROUP, MAX_SEARCHED)
