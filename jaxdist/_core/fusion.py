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
    """Return `fn(*args)`, which a CPU fuses with neither its arguments nor its consumers."""
    fn = jax.jit(fn)  # traced once
    return lax.cond(opaque_true(), fn, lambda *args: jnp.zeros_like(fn(*args)), *args)


def computed_once(x: jax.Array) -> jax.Array:
    """Return the integers `x`, and keep XLA from computing them again wherever they are read.

    XLA copies a chain of cheap operations into each consumer, but never a division. This divides
    by a 1 that it cannot fold.
    """
    return lax.div(x, (x | 1) & 1)
