"""Defining a JAX primitive that is lowered by tracing a function."""

from collections.abc import Callable
from typing import Any

from jax.interpreters import batching, mlir


def define(name: str, run: Callable, abstract_eval: Callable, batch: Callable) -> Any:
    """Return a primitive without derivatives. Call it on first use, not on import."""
    from jax.extend.core import Primitive  # takes half as long to import as all of jaxdist

    primitive = Primitive(name)
    primitive.def_impl(run)
    primitive.def_abstract_eval(abstract_eval)
    mlir.register_lowering(primitive, mlir.lower_fun(run, multiple_results=False))
    batching.primitive_batchers[primitive] = batch
    return primitive
