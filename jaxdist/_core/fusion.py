"""Keeping XLA from fusing. On a CPU it fuses through `optimization_barrier`, but not a branch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def opaque_true() -> jax.Array:
    """Return a True that XLA cannot simplify away on a CPU. Elsewhere it is a plain constant."""
    return lax.platform_dependent(True, cpu=lax.optimization_barrier, default=jnp.asarray)


def isolated(fn: Callable[..., jax.Array], *args: Any) -> jax.Array:
    """Return `fn(*args)`, with the arguments and the result stored in memory on a CPU."""
    fn = jax.jit(fn)  # traced once
    return lax.cond(opaque_true(), fn, lambda *args: jnp.zeros_like(fn(*args)), *args)


def computed_once(x: jax.Array) -> jax.Array:
    """Return the integers `x`, and keep XLA from computing them again wherever they are read.

    It repeats any chain of cheap operations, but never a division.
    """
    return lax.div(x, (x | 1) & 1)
