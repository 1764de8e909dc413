"""The masking rules of sampling: a class in the junk is one that cannot be drawn."""

from functools import partial
from typing import Any

import jax

from jaxdist._core.padding import (
    buffer_lengths,
    each_example,
    true_length,
)
from jaxdist._probability.rows.padded import true_classes
from jaxdist._probability.sampling import race
from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies


def gumbel(step: Step, seeds: Padded, *, shape: tuple[Dim, ...], **_: Any) -> Any:
    return step.bind(seeds.array, shape=buffer_lengths(step, shape))


def draw(step: Step, seeds: Padded, rows: Padded, *, from_logits: bool, **_: Any) -> Any:
    """Junk rows are marked, since a bad one would set off a CPU's slow second pass."""
    is_junk = ~step.frame.hold(None, rows.shape[:-1]).valid()[..., None]
    vmaps = tuple((*in_axes, in_axes[1]) for in_axes in step.eqn.params["vmaps"])
    arrays = seeds.array, true_classes(rows, from_logits), is_junk
    return step.bind(*arrays, num_draws=step.buffer[-1], vmaps=vmaps)


def draw_distinct(step: Step, seeds: Padded, rows: Padded, *, from_logits: bool, **_: Any) -> Any:
    count, room = step.shape[-1], step.buffer[-1]
    if not varies(count):  # Junk rows become uniform, which takes a CPU the fewest rounds.
        cleared = step.frame.hold(true_classes(rows, from_logits), rows.shape)
        return step.bind(seeds.array, cleared.filled(1, range(rows.ndim - 1)), num_draws=room)
    # A row may have classes enough for the true draws, and too few to fill their buffer.
    run = partial(
        race.draw, num_draws=room, from_logits=from_logits, needed=true_length(step, count)
    )
    return each_example(step, run)(seeds.array, true_classes(rows, from_logits))


def draw_stratified(step: Step, seeds: Padded, rows: Padded, *, from_logits: bool, **_: Any) -> Any:
    parts = true_length(step, step.shape[-1])

    def run(seeds: jax.Array, rows: jax.Array) -> jax.Array:
        return step.bind(seeds, rows, parts, num_draws=step.buffer[-1], vmaps=())

    return each_example(step, run)(seeds.array, true_classes(rows, from_logits))
