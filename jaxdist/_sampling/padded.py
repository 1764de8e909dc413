"""The masking rules of sampling: a class in the junk is one that cannot be drawn."""

from functools import partial
from typing import Any

import jax

from jaxdist._core.padding import (
    buffer_lengths,
    each_example,
    filled_apart,
    last_axes,
    on_buffers,
    true_length,
)
from jaxdist._sampling import race
from jaxdist._sampling.weights import impossible
from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies


def summarize(step: Step, rows: Padded, *, from_logits: bool) -> Any:
    return step.bind(rows.filled(impossible(from_logits), last_axes(rows, 1)))


def row_sum(step: Step, *operands: Padded, **_: Any) -> Any:
    """No entry is known to make a term zero, so junk classes are left to the plain sum."""
    return None if varies(*(x.shape[-1] for x in operands)) else on_buffers(step, *operands)


def gumbel(step: Step, seeds: Padded, *, shape: tuple[Dim, ...], **_: Any) -> Any:
    return step.bind(seeds.array, shape=buffer_lengths(step, shape))


def draw(step: Step, seeds: Padded, rows: Padded, *, num_draws: Dim, from_logits: bool) -> Any:
    [room] = buffer_lengths(step, [num_draws])
    return step.bind(seeds.array, _drawable(rows, from_logits), num_draws=room)


def draw_distinct(step: Step, seeds: Padded, rows: Padded, **options: Any) -> Any:
    if not varies(count := step.shape[-1]):
        return draw(step, seeds, rows, **options)
    # A row may have classes enough for the true draws, and too few to fill their buffer.
    options |= {"num_draws": step.buffer[-1], "needed": true_length(step, count)}
    run = each_example(step, partial(race.draw, **options))
    return run(seeds.array, _drawable(rows, options["from_logits"]))


def resample(
    step: Step, seeds: Padded, rows: Padded, *, num_draws: Dim, from_logits: bool, **_: Any
) -> Any:
    if not varies(count := step.shape[-1]):
        return draw(step, seeds, rows, num_draws=num_draws, from_logits=from_logits)
    parts = true_length(step, count)

    def run(seeds: jax.Array, rows: jax.Array) -> jax.Array:
        return step.bind(seeds, rows, parts, num_draws=step.buffer[-1], vmaps=())

    return each_example(step, run)(seeds.array, _drawable(rows, from_logits))


def _drawable(rows: Padded, from_logits: bool) -> jax.Array:
    """A junk row becomes uniform, since a bad one would set off a CPU's slow second pass."""
    return filled_apart(rows, last_axes(rows, 1), impossible(from_logits), 1)
