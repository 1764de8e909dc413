"""The masking rule of a sum of products."""

from typing import Any

from jaxdist._average.default import Axes
from jaxdist._core.padding import example_rank, filled_apart
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded


def sum_of_products(step: Step, *factors: Padded, axes: Axes) -> Any:
    """A sum that is itself junk adds up ones: NaN or 0 would set off a CPU's second pass."""
    arrays = []
    for position, x in enumerate(factors):
        mapped = x.ndim - example_rank(step, position)
        arrays.append(filled_apart(x, [mapped + axis for axis in axes], 0, 1))
    return step.bind(*arrays)
