"""Distinct draws from rows of weights.

Drawing with replacement and skipping the repeats gives the right distribution, and needs no random
number for each class. It goes in rounds, each among the classes that are left. Where rounds would
be slow (most classes are wanted, or each outweighs all that follow), a sort by Gumbel-perturbed
logits orders the rest. `lax.top_k` is of no use: it gathers a sharded batch.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability import with_replacement
from jaxdist._probability.long_rows import each_row, if_at_most, size_as_index, take
from jaxdist._probability.weights import (
    impossible,
    is_good_total,
    is_possible,
    log_relative_weights,
    relative_weights,
    widen,
)
from shape_poly import Dim

MAX_TRIES = 2**24  # float32 counts this far
FAILED = np.iinfo(np.int32).max


class Progress(NamedTuple):
    key: jax.Array
    found: jax.Array  # how many distinct classes so far, or FAILED
    chosen: jax.Array  # those classes, in order
    left: jax.Array  # the row, with those classes made impossible


def draw(keys: jax.Array, rows: jax.Array, num_draws: Dim, from_logits: bool) -> jax.Array:
    """Return `num_draws` distinct indices for each row, all -1 if there are not so many.

    The loops are around the whole batch, where their state is updated in place. A step leaves the
    result of a finished row as it is, so no row depends on another.
    """
    one_round = each_row(functools.partial(_one_round, from_logits=from_logits), keys.ndim)
    sort_rest = each_row(functools.partial(_sort_rest, from_logits=from_logits), keys.ndim)

    # A sort takes about 300 passes over a row, and a round 1 + 96 num_draws / size. The rounds get
    # the time of three sorts.
    size = rows.shape[-1]
    max_rounds = 1024 // (1 + num_draws // (size // 96 + 1))

    def unfinished(state: Progress) -> jax.Array:
        return (state.found < size_as_index(num_draws)).any()

    def finish(state: Progress) -> Progress:
        # `vmap` runs both branches of a `cond`, and XLA hoists work out of a loop: so use both.
        return lax.while_loop(
            unfinished, lambda s: lax.cond(unfinished(s), sort_rest, lambda s: s, s), state
        )

    def in_rounds() -> Progress:
        _, state = lax.while_loop(
            lambda carry: (carry[0] < size_as_index(max_rounds)) & unfinished(carry[1]),
            lambda carry: (carry[0] + 1, one_round(carry[1])),
            (0, start),
        )
        # Every round finds a class, so few draws never need the sort.
        return if_at_most(num_draws, max_rounds, lambda: state, lambda: finish(state))

    start = each_row(functools.partial(_start, num_draws=num_draws), keys.ndim)(keys, rows)
    end = if_at_most(2 * num_draws, size, in_rounds, lambda: sort_rest(start))
    return jnp.where(end.found[..., None] == FAILED, -1, end.chosen)


def _start(key: jax.Array, row: jax.Array, num_draws: Dim) -> Progress:
    # Under shard_map, the state has to vary over the devices that the key and the row do.
    zero = jnp.zeros_like(jax.random.key_data(key)[0].astype(row.dtype) + row[0], np.int32)
    return Progress(key, zero, jnp.full(num_draws, zero), jnp.where(zero == 0, widen(row), 0))


def _one_round(state: Progress, from_logits: bool) -> Progress:
    (num_draws,), (size,) = state.chosen.shape, state.left.shape
    # Spare draws save rounds. Those of the last term cost less than the passes over the row.
    num_tries = jax.core.min_dim(num_draws + num_draws // 2 + size // 2048, MAX_TRIES)
    next_key, key = jax.random.split(state.key)
    drawn = with_replacement.draw(key, state.left, num_tries, from_logits, in_one_pass=False)
    # The entries of the drawn classes are spent, so they serve to find each one's first draw.
    turn = lax.iota(state.left.dtype, num_tries)
    left = state.left.at[drawn].set(jnp.inf, mode="clip").at[drawn].min(turn, mode="clip")
    is_new = take(left, drawn) == turn
    left = left.at[jnp.where(is_new, drawn, size_as_index(size))].set(
        impossible(from_logits), mode="drop"
    )
    found = state.found + jnp.cumsum(is_new, dtype=np.int32)
    wanted = size_as_index(num_draws)
    chosen = state.chosen.at[jnp.where(is_new, found - 1, wanted)].set(drawn, mode="drop")
    found = jnp.where(drawn[0] < 0, FAILED, found[-1])
    return Progress(next_key, jnp.where(state.found < wanted, found, state.found), chosen, left)


def _sort_rest(state: Progress, from_logits: bool) -> Progress:
    (num_draws,) = state.chosen.shape
    order, available = _random_order(state.key, state.left, from_logits)
    place = lax.iota(np.int32, num_draws) - state.found
    wanted = size_as_index(num_draws)
    found = jnp.where(available < wanted - state.found, FAILED, jnp.maximum(state.found, wanted))
    return state._replace(
        found=found, chosen=jnp.where(place < 0, state.chosen, take(order, place))
    )


def _random_order(key: jax.Array, row: jax.Array, from_logits: bool) -> tuple[jax.Array, jax.Array]:
    """Return all classes in the order of drawing, and how many can be drawn: none of a bad row."""
    peak = row.max()
    logits = row if from_logits else log_relative_weights(row, peak, from_logits)
    noise = gumbel(key, row.shape, row.dtype)
    score = logits + noise
    lost = noise - (score - logits)  # all of the noise, next to a logit such as -1e9
    order = lax.sort((-score, -lost, lax.iota(np.int32, row.shape[0])), num_keys=2)[-1]
    good = is_good_total(relative_weights(row, peak, from_logits).sum())
    return order, jnp.where(good, is_possible(row, from_logits).sum(dtype=np.int32), 0)


def gumbel(key: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return Gumbel noise that uses all its random bits in the upper tail, where winners lie."""
    bits = with_replacement.random_bits(key, shape, dtype)
    uniform = (bits.astype(dtype) + 0.5) * 2.0 ** (-8 * dtype.itemsize)
    return -jnp.log(-jnp.log1p(-jnp.minimum(uniform, 1 - jnp.finfo(dtype).epsneg)))
