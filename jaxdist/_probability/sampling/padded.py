"""The masking rules of sampling: a class in the junk is one that cannot be drawn."""

from functools import partial
from typing import Any

import jax

from jaxdist._core.padding import (
    buffer_lengths,
    each_example,
    last_axes,
    on_buffers,
    true_length,
)
from jaxdist._probability.rows.weights import impossible
from jaxdist._probability.sampling import race
from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies


def summarize(step: Step, rows: Padded, *, from_logits: bool) -> Any:
    return step.bind(_true_classes(rows, from_logits))


def row_sum(step: Step, *operands: Padded, **_: Any) -> Any:
    """No entry is known to make a term zero, so junk classes are left to the plain sum."""
    return None if varies(*(x.shape[-1] for x in operands)) else on_buffers(step, *operands)


def gumbel(step: Step, seeds: Padded, *, shape: tuple[Dim, ...], **_: Any) -> Any:
    return step.bind(seeds.array, shape=buffer_lengths(step, shape))


def draw(step: Step, seeds: Padded, rows: Padded, *, from_logits: bool, **_: Any) -> Any:
    """Junk rows are marked, since a bad one would set off a CPU's slow second pass."""
    is_junk = ~step.frame.hold(None, rows.shape[:-1]).valid()[..., None]
    vmaps = tuple((*in_axes, in_axes[1]) for in_axes in step.eqn.params["vmaps"])
    arrays = seeds.array, _true_classes(rows, from_logits), is_junk
    return step.bind(*arrays, num_draws=step.buffer[-1], vmaps=vmaps)


def draw_distinct(step: Step, seeds: Padded, rows: Padded, *, from_logits: bool, **_: Any) -> Any:
    count, room = step.shape[-1], step.buffer[-1]
    if not varies(count):  # Junk rows become uniform, which takes a CPU the fewest rounds.
        cleared = step.frame.hold(_true_classes(rows, from_logits), rows.shape)
        return step.bind(seeds.array, cleared.filled(1, range(rows.ndim - 1)), num_draws=room)
    # A row may have classes enough for the true draws, and too few to fill their buffer.
    run = partial(
        race.draw, num_draws=room, from_logits=from_logits, needed=true_length(step, count)
    )
    return each_example(step, run)(seeds.array, _true_classes(rows, from_logits))


def resample(step: Step, seeds: Padded, rows: Padded, *, from_logits: bool, **_: Any) -> Any:
    parts = true_length(step, step.shape[-1])

    def run(seeds: jax.Array, rows: jax.Array) -> jax.Array:
        return step.bind(seeds, rows, parts, num_draws=step.buffer[-1], vmaps=())

    return each_example(step, run)(seeds.array, _true_classes(rows, from_logits))


def _true_classes(rows: Padded, from_logits: bool) -> jax.Array:
    return rows.filled(impossible(from_logits), last_axes(rows, 1))
