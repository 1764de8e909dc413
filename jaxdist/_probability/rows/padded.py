"""The masking rules of rows. They are independent, so junk rows just run along."""

from typing import Any

import jax

from jaxdist._core.padding import last_axes, on_buffers
from jaxdist._probability.rows.weights import impossible
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies


def true_classes(rows: Padded, from_logits: bool) -> jax.Array:
    """Return the buffer, in which each junk class is one that cannot be drawn."""
    return rows.filled(impossible(from_logits), last_axes(rows, 1))


def summarize(step: Step, rows: Padded, *, from_logits: bool) -> Any:
    return step.bind(true_classes(rows, from_logits))


def row_sum(step: Step, *operands: Padded, **_: Any) -> Any:
    """No entry is known to make a term zero, so junk classes are left to the plain sum."""
    return None if varies(*(x.shape[-1] for x in operands)) else on_buffers(step, *operands)
