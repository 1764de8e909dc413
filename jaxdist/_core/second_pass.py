"""A slow and careful computation that runs only when a fast one has gone wrong."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Result = TypeVar("Result")


def redo_unless(
    trusted: jax.Array, fast: Result, careful: Callable[..., Result], *inputs: Any
) -> Result:
    """Return the arrays of `fast` where `trusted`, and elsewhere those of `careful(*inputs)`.

    This is a loop that runs at most once, because `vmap` would make a `cond` run both branches.
    """

    def redo(state: tuple[jax.Array, Result]) -> tuple[jax.Array, Result]:
        # The barrier makes the inputs depend on the loop, so XLA cannot hoist the work out of it.
        pending, tied = lax.optimization_barrier((state[0], inputs))
        redone = careful(*tied)
        return ~pending, jax.tree.map(lambda a, b: jnp.where(trusted, a, b), state[1], redone)

    return lax.while_loop(lambda state: state[0], redo, (~trusted.all(), fast))[1]
