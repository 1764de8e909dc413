"""The masking rule of a sum of products, which clears the junk as it reads the factors."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._core.padding import true_length
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import varies


def sum_of_products(
    sum_within: Callable[..., Pair], step: Step, *factors: Padded, axes: Axes
) -> Any:
    """The axes of `vmap` become plain ones, since they can hold junk too."""
    vmaps = step.eqn.params["vmaps"][::-1]
    shape, arrays = [*step.shape], []
    for position, x in enumerate(factors):
        shared = [axis for axis, in_axes in enumerate(vmaps) if in_axes[position] is None]
        arrays.append(lax.expand_dims(x.array, shared))
        for axis in axes:
            size = x.shape[len(vmaps) - len(shared) + axis]
            shape[len(vmaps) + axis] = shape[len(vmaps) + axis] if size == 1 else size
    if not varies(*shape):
        return step.bind(*(x.array for x in factors))
    lengths = jnp.stack([true_length(step, size) for size in shape])
    return sum_within(lengths, *arrays, axes=tuple(len(vmaps) + axis for axis in axes))
