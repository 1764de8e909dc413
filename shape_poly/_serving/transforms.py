"""Lets an exported function act under `jit`, `vmap` and `grad` as any other function does."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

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


def uncommitted(fn: Flat, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """Calls `fn` out of `jit`'s sight, which commits the results of an export to their device."""
    count = len(constants)
    flat = jax.make_jaxpr(lambda *xs: fn(xs[:count], xs[count:]))(*constants, *arguments)
    return _hidden_p.bind(
        *constants, *arguments, run=jaxpr_as_fun(flat), types=tuple(flat.out_avals)
    )


_hidden_p = Primitive("program")
_hidden_p.multiple_results = True
_hidden_p.def_impl(lambda *arrays, run, types: run(*arrays))
_hidden_p.def_abstract_eval(lambda *_, run, types: types)
mlir.register_lowering(_hidden_p, mlir.lower_fun(_hidden_p.impl))


def _is_inexact(array: Any) -> bool:
    """Whether an array has a gradient, or is one."""
    return jnp.issubdtype(array.dtype, jnp.inexact)
