"""Lets an exported function run under `vmap`, for which JAX has no rule, and under `grad` there."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

Flat: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]  # of constants and arguments


def transformable(fn: Flat, vjp_order: int) -> Flat:
    """`fn`, mapped by a loop, and differentiable `vjp_order` times in its second argument."""
    result = jax.custom_vjp(sequential_vmap(fn))

    def forward(constants: Sequence[Any], arguments: Sequence[Any]) -> tuple[list[Any], Any]:
        if vjp_order == 0:
            raise ValueError(
                "The program cannot be differentiated that often. Export it with a higher "
                "`vjp_order`: 1 for a gradient, and 2 for the gradient of one."
            )
        return result(constants, arguments), (constants, arguments)

    def backward(residuals: Any, cotangents: list[Any]) -> tuple[None, list[Any]]:
        constants, arguments = residuals
        count = len(arguments)

        def pull_back(constants: Sequence[Any], values: Sequence[Any]) -> list[Any]:
            outputs, vjp = jax.vjp(lambda inputs: fn(constants, inputs), list(values[:count]))
            given = iter(values[count:])
            full = [
                next(given) if _is_inexact(y) else np.zeros(y.shape, jax.float0) for y in outputs
            ]
            return [gradient for gradient in vjp(full)[0] if _is_inexact(gradient)]

        values = [*arguments, *filter(_is_inexact, cotangents)]
        gradients = iter(transformable(pull_back, vjp_order - 1)(constants, values))
        return None, [next(gradients) if _is_inexact(x) else None for x in arguments]

    result.defvjp(forward, backward)
    return result


def _is_inexact(array: Any) -> bool:
    """Whether an array has a gradient, or is one."""
    return jnp.issubdtype(array.dtype, jnp.inexact)
