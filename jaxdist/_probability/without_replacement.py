"""Distinct draws from one row of weights.

Drawing with replacement and skipping the repeats gives the right distribution, and needs no random
number for each class. It goes in rounds, each among the classes that are left. Where rounds would
be slow (most classes are wanted, or each outweighs all that follow), a sort by Gumbel-perturbed
logits orders the rest. `lax.top_k` is of no use: it gathers a sharded batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability import with_replacement
from jaxdist._probability.long_rows import if_at_most, size_as_index, take
from jaxdist._probability.rows import Normalized, Rows
from jaxdist._probability.weights import impossible, is_possible, widen
from shape_poly import Dim

NEVER = np.iinfo(np.int32).max
MAX_ROUNDS = 32


class Progress(NamedTuple):
    rounds: jax.Array
    found: jax.Array  # distinct classes so far, or NEVER once the row is known to be bad
    chosen: jax.Array
    first_drawn: jax.Array  # for each class, the number of the draw that found it, or NEVER


def draw(key: jax.Array, row: jax.Array, num_draws: Dim, from_logits: bool) -> jax.Array:
    """Return `num_draws` distinct indices in the order drawn, all -1 if there are not so many."""
    return if_at_most(
        3 * num_draws,
        row.shape[0],
        lambda: _draw_in_rounds(key, row, num_draws, from_logits),
        lambda: _draw_by_sorting(
            key, row, jnp.full_like(row, NEVER, np.int32), num_draws, from_logits
        ),
    )


def _draw_in_rounds(key: jax.Array, row: jax.Array, num_draws: Dim, from_logits: bool) -> jax.Array:
    # With the second term, the draws of a round cost about as much as its pass over the row.
    per_round = num_draws + num_draws // 2 + row.shape[0] // 512 + 1
    wanted = size_as_index(num_draws)

    def one_round(state: Progress) -> Progress:
        left = jnp.where(state.first_drawn == NEVER, row, impossible(from_logits))
        round_key = jax.random.fold_in(key, state.rounds)
        drawn = with_replacement.draw(round_key, left, per_round, from_logits)
        number = state.found + lax.iota(np.int32, per_round)
        first_drawn = state.first_drawn.at[drawn].min(number, mode="clip")
        is_new = take(first_drawn, drawn) == number
        count = state.found + jnp.cumsum(is_new, dtype=np.int32)
        chosen = state.chosen.at[jnp.where(is_new, count - 1, wanted)].set(drawn, mode="drop")
        return Progress(
            state.rounds + 1, jnp.where(drawn[0] < 0, NEVER, count[-1]), chosen, first_drawn
        )

    def finish(state: Progress) -> Progress:
        rank = jnp.full_like(state.first_drawn, NEVER)
        rank = rank.at[state.chosen].set(
            lax.iota(np.int32, num_draws), mode="drop", wrap_negative_indices=False
        )
        chosen = _draw_by_sorting(
            jax.random.fold_in(key, MAX_ROUNDS), row, rank, num_draws, from_logits
        )
        return state._replace(found=jnp.full_like(state.found, wanted), chosen=chosen)

    # Under shard_map, a loop's state has to vary over the devices that the key and the row do.
    zero = jnp.zeros_like(jax.random.key_data(key).astype(row.dtype).sum() + row[0], np.int32)
    state = Progress(zero, zero, jnp.full(num_draws, zero - 1), jnp.full(row.shape, zero + NEVER))
    state = lax.while_loop(lambda s: (s.found < wanted) & (s.rounds < MAX_ROUNDS), one_round, state)
    state = if_at_most(
        num_draws,
        MAX_ROUNDS,  # every round finds a class
        lambda: state,
        # A loop of at most one pass, because `vmap` would run both branches of a `cond`.
        lambda: lax.while_loop(lambda s: s.found < wanted, finish, state),
    )
    return jnp.where(state.found == NEVER, -1, state.chosen)


def _draw_by_sorting(
    key: jax.Array, row: jax.Array, rank: jax.Array, num_draws: Dim, from_logits: bool
) -> jax.Array:
    """Return the classes that have a `rank` in that order, and then draws from the others."""
    normalized = Normalized(Rows(row, from_logits))
    logits = widen(row) if from_logits else normalized.log_probs(row)
    possible = is_possible(row, from_logits)
    noise = gumbel(key, row.shape, logits.dtype)
    score = logits + noise
    lost = noise - (score - logits)  # all the noise, next to a logit such as -1e9
    order = lax.sort((rank, -score, -lost, lax.iota(np.int32, row.shape[0])), num_keys=3)[-1]
    enough = possible.sum(dtype=np.int32) >= size_as_index(num_draws)
    return jnp.where(normalized.good & enough, take(order, lax.iota(np.int32, num_draws)), -1)


def gumbel(key: jax.Array, shape: tuple[Dim, ...], dtype: np.dtype) -> jax.Array:
    """Return Gumbel noise that uses all its random bits in the upper tail, where winners lie."""
    bits = with_replacement.random_bits(key, shape, dtype)
    uniform = (bits.astype(dtype) + 0.5) * 2.0 ** (-8 * dtype.itemsize)
    return -jnp.log(-jnp.log1p(-jnp.minimum(uniform, 1 - jnp.finfo(dtype).epsneg)))
