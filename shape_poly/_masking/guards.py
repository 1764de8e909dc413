"""Equations of fixed sizes that must not act on junk, while their frame is not active."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback

from shape_poly._masking.batch_sums import unless_inactive
from shape_poly._masking.padded import Padded

# On junk these might never end. `while` has a rule of its own.
LOOPS = {"while", "random_gamma", "random_poisson"}
CALLBACKS = {"pure_callback", "io_callback", "debug_callback", "debug_print"}


def guarded(step: Any, *operands: Padded) -> Any:
    """Binds an equation so that it has no effect unless the frame is active."""
    arrays, active = [x.array for x in operands], step.frame.active
    types = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in step.eqn.outvars]
    if step.name in CALLBACKS:
        # Under `vmap` both sides of a branch run, so the host has to look at `active` itself.
        return _call_back(step, types)(active, *arrays) or []
    if not step.eqn.effects:
        return step.bind(*(unless_inactive(step.frame, array, 1) for array in arrays))
    zeros = [jnp.zeros_like(each) for each in types]
    return lax.cond(active, lambda: jax.tree.leaves(step.bind(*arrays)), lambda: zeros)


def _call_back(step: Any, types: list[jax.ShapeDtypeStruct]) -> Callable[..., Any]:
    primitive, params = step.eqn.primitive, step.eqn.params

    def on_host(active: Any, *arrays: Any) -> Any:
        if not active:
            return [np.zeros(each.shape, each.dtype) for each in types]
        if step.name == "debug_print":
            return primitive.impl(*arrays, **params) or []
        return jax.tree.leaves(params["callback"](*arrays))

    if step.name == "pure_callback":
        return lambda *xs: jax.pure_callback(on_host, types, *xs, vmap_method="sequential")
    is_ordered = params.get("ordered", "Ordered" in type(params.get("effect")).__name__)
    if step.name == "io_callback":
        return lambda *xs: io_callback(on_host, types, *xs, ordered=is_ordered)
    return lambda *xs: jax.debug.callback(on_host, *xs, ordered=is_ordered)
