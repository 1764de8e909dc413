"""The masking rules of looking up classes, and of the sums along a sequence of draws."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxdist._core.padding import buffer_lengths, last_axes, on_buffers, true_length
from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies


def log_prob_of_logits(step: Step, logits: Padded, *others: Padded, shape: tuple[Dim, ...]) -> Any:
    if varies(logits.shape[-1]):  # only the plain lookup knows which indices are classes
        return None
    return on_buffers(step, logits, *others, shape=buffer_lengths(step, shape))


def pick(step: Step, rows: Padded, index: Padded, *, shape: tuple[Dim, ...]) -> Any:
    return step.bind(rows.array, _within(step, index, shape), shape=buffer_lengths(step, shape))


def place(step: Step, values: Padded, index: Padded, *, shape: tuple[Dim, ...]) -> Any:
    """Values add up along the last axis, and along those where the rows were broadcast."""
    axes = zip(last_axes(values, len(shape)), step.shape[-len(shape) :], strict=True)
    summed = [axis for axis, size in axes if size == 1 or axis == values.ndim - 1]
    arrays = values.filled(0, summed), _within(step, index, shape)
    return step.bind(*arrays, shape=buffer_lengths(step, shape))


def running_sums(step: Step, weights: Padded, peaks: Padded) -> Any:
    lowest = float(jnp.finfo(peaks.dtype).min)  # the peaks stay finite and never rise
    return step.bind(
        weights.filled(0, last_axes(weights, 1)), peaks.filled(lowest, last_axes(peaks, 1))
    )


def _within(step: Step, index: Padded, shape: tuple[Dim, ...]) -> jax.Array:
    classes = step.frame.bucket.read(shape[-1])
    if not varies(classes):
        return index.array
    return jnp.minimum(index.array, true_length(step, classes) - 1)
