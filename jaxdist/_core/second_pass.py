"""A slow and careful computation that runs only when a fast one has gone wrong."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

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


@custom_vmap
def anywhere(flags: jax.Array) -> jax.Array:
    """Return whether any flag is set, in any example of a `vmap`.

    A loop on this is one loop for the whole batch, and need not select its state at each step.
    """
    return flags.any()


anywhere.def_vmap(lambda _, __, flags: (anywhere(flags), False))


def add_if(needed: jax.Array, sums: Result, terms: Callable[..., Result], *inputs: Any) -> Result:
    """Return `sums` plus `terms(*inputs)`. Those are zero unless `needed`, and are then skipped."""

    def add(state: tuple[jax.Array, Result]) -> tuple[jax.Array, Result]:
        pending, tied = state[0], lax.optimization_barrier((state[0], inputs))[1]
        return ~pending, jax.tree.map(jnp.add, state[1], terms(*tied))

    return lax.while_loop(lambda state: state[0], add, (anywhere(needed), sums))[1]
