"""What the ops' masking rules share. See `Op.when_padded`.

`shape_poly` keeps each array in the corner of a *buffer*. The rest is *junk*, which may be NaN.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import Extent, buffer, buffers


def buffer_lengths(step: Step, dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """Return the lengths of the buffers for the dimensions in an option."""
    return buffers(step.frame.bucket.read(tuple(dims)))


def true_length(step: Step, size: Extent) -> jax.Array:
    """Return an axis's length in int32, within its buffer even where the sizes are bad values."""
    return jnp.clip(step.frame.value(size), 1, jnp.asarray(buffer(size), jnp.int32))


def last_axes(x: Padded, count: int) -> range:
    return range(x.ndim - count, x.ndim)


def example_rank(step: Step, position: int) -> int:
    """Return the rank of an operand without the axes of `vmap`."""
    mapped = sum(in_axes[position] is not None for in_axes in step.eqn.params["vmaps"])
    return step.eqn.invars[position].aval.ndim - mapped


def each_example(step: Step, fn: Callable[..., Any]) -> Callable[..., Any]:
    """Return `fn` under the op's `vmap`s. It binds the op with `vmaps=()`."""
    return reduce(jax.vmap, step.eqn.params["vmaps"], fn)


def on_buffers(step: Step, *operands: Padded, **changes: Any) -> Any:
    """Run the op itself, where its junk stays junk and costs no time."""
    return step.bind(*(x.array for x in operands), **changes)
