"""Turns the arrays that a function closes over into arguments."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, jaxprs_in_params, primitives
from jax.interpreters import partial_eval

from shape_poly._tracing.patching import Original, module_beside

_IS_HOISTING = contextvars.ContextVar("is_hoisting", default=False)


@contextlib.contextmanager
def hoisting() -> Iterator[None]:
    """Within it, a nested `jit` hands its constants to the enclosing trace, as `scan` does."""
    token = _IS_HOISTING.set(True)
    try:
        yield
    finally:
        _IS_HOISTING.reset(token)


def stage_jit(original: Original, trace: Any, source: Any, *args: Any, **params: Any) -> Any:
    if not _IS_HOISTING.get():
        return original(trace, source, *args, **params)
    closed = params["jaxpr"]
    if _nests_constants(closed):  # It is from JAX's cache, so its own `jit`s have kept theirs.
        closed = jax.make_jaxpr(jaxpr_as_fun(closed))(*closed.in_avals)
    if closed.consts and all(map(is_array, closed.consts)):
        jaxpr, constants = module_beside(partial_eval.dce_jaxpr).separate_consts(closed)
        unspecified = module_beside(jax.typeof, "sharding_impls").UNSPECIFIED
        fills = {"in_shardings": unspecified, "in_layouts": None, "donated_invars": False}
        params |= {name: (fill,) * len(constants) + params[name] for name, fill in fills.items()}
        params["jaxpr"] = jaxpr
        args = (*(trace.new_const(constant, source) for constant in constants), *args)
    return original(trace, source, *args, **params)


def _nests_constants(closed: Any) -> bool:
    nested = (eqn.params["jaxpr"] for eqn in closed.eqns if eqn.primitive is primitives.jit_p)
    return any(inner.consts or _nests_constants(inner) for inner in nested)


def is_array(constant: Any) -> bool:
    return isinstance(jax.typeof(constant), jax.core.ShapedArray)


def with_weights_as_arguments(closed: ClosedJaxpr) -> tuple[Callable[..., list[Any]], list[Any]]:
    """A function of a jaxpr's weights and then its own arguments; and those weights."""
    positions = [i for i, constant in enumerate(closed.consts) if is_array(constant)]

    def run(*args: Any) -> list[Any]:
        constants = dict(enumerate(closed.consts)) | dict(zip(positions, args, strict=False))
        evaluate = module_beside(jax.typeof).eval_jaxpr
        return evaluate(closed.jaxpr, list(constants.values()), *args[len(positions) :])

    return run, [closed.consts[position] for position in positions]


def constant_bytes(closed: ClosedJaxpr) -> int:
    """The size of the arrays that a jaxpr and those nested in it close over."""
    constants: dict[int, Any] = {}
    pending: list[Any] = [closed]
    seen = set()
    while pending:
        jaxpr = pending.pop()
        if id(jaxpr) not in seen:
            seen.add(id(jaxpr))
            constants |= {id(value): value for value in getattr(jaxpr, "consts", ())}
            for equation in jaxpr.eqns:
                pending += [v for v in equation.params.values() if isinstance(v, ClosedJaxpr)]
                pending += jaxprs_in_params(equation.params)
    arrays = [jax.typeof(value) for value in constants.values() if is_array(value)]
    return sum(int(np.prod(aval.shape)) * aval.dtype.itemsize for aval in arrays)


def without_constants(closed: ClosedJaxpr) -> Any:
    """An open jaxpr that takes the constants of `closed` before its arguments."""
    return module_beside(partial_eval.dce_jaxpr).separate_consts(closed)[0].jaxpr
