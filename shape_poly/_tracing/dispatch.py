"""What `jax.jit` knows about a call, and JAX has no public name for."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._tracing.patching import module_beside


def trace_context() -> Hashable:
    """The settings, such as the default precision, at whose change `jax.jit` traces again."""
    return module_beside(jax.typeof, "config").trace_context()


def types_of(leaves: Sequence[Any]) -> list[Any]:
    """`jax.typeof` of each leaf, which takes ten times as long for an array that knows its type."""
    return [getattr(leaf, "aval", None) or jax.typeof(leaf) for leaf in leaves]


def is_debugging() -> bool:
    """Whether JAX runs op by op or checks results, and so would stumble over junk."""
    config = module_beside(jax.typeof, "config")
    return config.disable_jit.value or config.debug_nans.value or config.debug_infs.value


def weakly_typed(array: np.ndarray) -> Any:
    """`array` as `jax.device_put` takes it to make a weakly typed result, without compiling."""
    aval = jax.core.ShapedArray(array.shape, array.dtype, weak_type=True)
    return module_beside(jax.typeof, "literals").TypedNdArray(array, aval)


def is_jitted(fn: Any) -> bool:
    return type(fn) is type(jax.jit(len))


def static_arguments(fn: Any) -> tuple[Sequence[int], Sequence[str]]:
    """The positions and the names of a function's static arguments, if it is jitted."""
    return (
        (fn._jit_info.static_argnums, fn._jit_info.static_argnames) if is_jitted(fn) else ((), ())
    )
