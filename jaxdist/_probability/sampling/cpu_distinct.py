"""The CPU's lowering of distinct draws.

Drawing with replacement and skipping the repeats gives the right distribution, and needs no random
number for each class. It goes in rounds, each among the classes that are left. Where rounds would
be slow (most classes are wanted, or each outweighs all that follow), `race` sorts the rest.
"""

import functools
from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._core.second_pass import redo_unless
from jaxdist._probability.rows.cpu import add
from jaxdist._probability.rows.groups import (
    GROUP,
    class_of,
    count_groups,
    for_each_member,
    members,
    take_groups,
)
from jaxdist._probability.rows.indexing import (
    each_row,
    if_at_most,
    positions,
    size_as_index,
    take_classes,
)
from jaxdist._probability.rows.weights import impossible, weigher
from jaxdist._probability.sampling import race
from jaxdist._probability.sampling.cpu import SAMPLER
from jaxdist._probability.sampling.noise import substream
from shape_poly import Dim

MAX_TRIES = 2**26  # int32 can index the members of so many groups
DROP_OUTSIDE: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
FAILED = np.iinfo(np.int32).max


class Progress(NamedTuple):
    found: jax.Array  # how many distinct classes so far, or FAILED
    chosen: jax.Array  # those classes, in order
    taken: jax.Array  # the same as a bit for each member of a group, which spares a copy of the row


def draw(seeds: jax.Array, rows: jax.Array, *, num_draws: Dim, from_logits: bool) -> jax.Array:
    """Return `num_draws` distinct indices for each row, all -1 if there are not so many.

    The loop is around the whole batch. A round leaves the result of a finished row as it is, so no
    row depends on another.
    """
    size, start = rows.shape[-1], _start(rows, num_draws)
    # A sort costs about 300 passes over a row, and a round 1 + 96 * num_draws / size. For logits,
    # give up on rounds after the cost of three sorts. Weights need no limit: a round that finds few
    # classes uses up most of the mass, and the range of float32 allows that only some 50 times.
    max_rounds = 1024 // (1 + num_draws // (size // 96 + 1)) if from_logits else num_draws

    def unfinished(carry: tuple[jax.Array, Progress]) -> jax.Array:
        rounds, state = carry
        return (rounds < size_as_index(max_rounds)) & (state.found.min() < size_as_index(num_draws))

    def advance(carry: tuple[jax.Array, Progress]) -> tuple[jax.Array, Progress]:
        # Without the barrier, XLA prepares a copy of the rows outside the loop.
        rounds, tied = lax.optimization_barrier((carry[0], rows))
        return rounds + 1, _one_round(substream(seeds, rounds + 1), tied, carry[1], from_logits)

    def sort_rest(rows: jax.Array, state: Progress) -> Progress:
        is_undrawn = for_each_member(_is_undrawn, state.taken)[..., :size]
        return _sort(
            seeds, jnp.where(is_undrawn, rows, impossible(from_logits)), state, from_logits
        )

    def in_rounds() -> Progress:
        _, state = lax.while_loop(unfinished, advance, (jnp.zeros_like(rows, np.int32, ()), start))
        # Every round finds a class, so few draws never need the sort.
        return if_at_most(
            num_draws,
            max_rounds,
            lambda: state,
            lambda: redo_unless(_is_finished(state), state, sort_rest, rows, state),
        )

    end = if_at_most(2 * num_draws, size, in_rounds, lambda: _sort(seeds, rows, start, from_logits))
    return jnp.where(end.found == FAILED, -1, end.chosen)


def _start(rows: jax.Array, num_draws: Dim) -> Progress:
    # Under shard_map, `zeros_like` varies over the rows' devices, as a loop's state must.
    zero, lengths = jnp.zeros_like(rows[..., :1], np.int32), (1, num_draws, count_groups(rows))
    return Progress(*(jnp.broadcast_to(zero, (*rows.shape[:-1], length)) for length in lengths))


def _is_finished(state: Progress) -> jax.Array:
    return state.found >= size_as_index(state.chosen.shape[-1])


def _is_undrawn(taken: jax.Array, member: jax.Array | np.int32) -> jax.Array:
    return taken & (1 << member) == 0


def _one_round(seeds: jax.Array, rows: jax.Array, state: Progress, from_logits: bool) -> Progress:
    num_draws, size, filler = state.chosen.shape[-1], rows.shape[-1], impossible(from_logits)
    # Extra draws save rounds, and `size // 2048` of them cost less than the passes over the row.
    num_tries = jax.core.min_dim(num_draws + num_draws // 2 + size // 2048, MAX_TRIES)
    undrawn = [_is_undrawn(state.taken, np.int32(i)) for i in range(GROUP)]
    # The two passes pad and mask in different ways, or XLA would store a copy for them to share.
    lowest = float(jnp.finfo(rows.dtype).min)
    peaks = _largest(map(jnp.where, undrawn, members(rows, lowest), repeat(lowest)))
    weigh = weigher(peaks.max(-1, keepdims=True), from_logits)
    sums = add(map(jnp.where, undrawn, map(weigh, members(rows, filler)), repeat(0)))
    group, (bits,) = SAMPLER.draw_groups(seeds, sums, num_tries)
    is_undrawn = for_each_member(_is_undrawn, take_classes(state.taken, group))
    weights = jnp.where(is_undrawn, weigh(take_groups(rows, group, filler)), 0)
    member = SAMPLER.choose(weights, bits)
    return each_row(_record, rows.ndim - 1)(state, group, member, class_of(rows, group, member))


def _record(state: Progress, group: jax.Array, member: jax.Array, drawn: jax.Array) -> Progress:
    """Add the first draw of each class to the progress of one row."""
    (num_groups,), (num_tries,) = state.taken.shape, drawn.shape
    try_number = positions(drawn)
    narrow = np.int16 if shape_poly.decide(num_tries, "<", 2**15) else np.int32  # halves the tables

    def first_try(slot: jax.Array, num_slots: Dim) -> jax.Array:
        unseen = jnp.full(num_slots, np.iinfo(narrow).max, narrow)
        table = unseen.at[slot].min(try_number.astype(narrow), **DROP_OUTSIDE)
        return take_classes(table, slot).astype(np.int32)

    # With more groups than tries, number each by its first try, to keep the table of classes short.
    first = if_at_most(
        num_groups,
        num_tries,
        lambda: first_try(GROUP * group + member, GROUP * num_groups),
        lambda: first_try(GROUP * first_try(group, num_groups) + member, GROUP * num_tries),
    )
    is_new = (first == try_number).astype(np.int32)
    found = state.found + jnp.cumsum(is_new, dtype=np.int32)
    return Progress(
        jnp.where(_is_finished(state), state.found, jnp.where(group[:1] < 0, FAILED, found[-1:])),
        state.chosen.at[jnp.where(is_new, found - 1, -1)].set(drawn, **DROP_OUTSIDE),
        state.taken.at[group].add(is_new << member, **DROP_OUTSIDE),
    )


def _sort(seeds: jax.Array, undrawn: jax.Array, state: Progress, from_logits: bool) -> Progress:
    """Draw all that is still wanted from the `undrawn` classes, by sorting."""
    times, order = race.in_order(
        race.arrival_times(seeds, undrawn, from_logits), positions(undrawn)
    )
    place = positions(state.chosen) - state.found
    wanted = size_as_index(state.chosen.shape[-1])
    available = jnp.isfinite(times).sum(-1, np.int32, keepdims=True)
    good = jnp.isfinite(times[..., :1]) & (available >= wanted - state.found)
    return state._replace(
        found=jnp.where(good, wanted, FAILED),
        chosen=jnp.where(place < 0, state.chosen, take_classes(order, place)),
    )


def _largest(entries: Iterable[jax.Array]) -> jax.Array:
    """Return the elementwise maximum. It may miss a NaN, which spares a test for each element."""
    return functools.reduce(lambda a, b: lax.select(lax.gt(a, b), a, b), entries)
