"""From JAX's dimensions and constraints to our expression trees, and back."""

import functools
from collections.abc import Callable

import jax
from jax.export import SymbolicScope, is_symbolic_dim, symbolic_shape

from shape_poly._algebra.expression import (
    FUNCTIONS,
    OPERATORS,
    Claims,
    TooComplexError,
    Tree,
    evaluate,
    variables,
)
from shape_poly._algebra.parser import parse, parse_claim
from shape_poly._tracing.dims import Dim, SymbolicDim
from shape_poly._tracing.patching import UnsupportedJaxError


def constraints_of(scope: SymbolicScope | None) -> Claims:
    """All that is known of a scope's variables. Under export that grows as the trace goes on."""
    facts = getattr(scope, "facts", None)
    return _printed_constraints(scope) if facts is None else facts


@functools.lru_cache(maxsize=64)
def _printed_constraints(scope: SymbolicScope | None) -> Claims:
    """JAX makes a scope's constraints public only by printing them."""
    lines = str(scope).partition(" with constraints:")[2].split("\n  ")
    return tuple(parse_claim(line) for line in lines if line.strip())


def tree_of(dim: Dim) -> Tree:
    try:
        return dim if isinstance(dim, int) else parse(str(dim))
    except RecursionError:
        raise TooComplexError("a size is nested too deep to print") from None


def dim_of(tree: Tree, scope: SymbolicScope | None, **operators: Callable[[Dim, Dim], Dim]) -> Dim:
    """The dimension that a tree spells, built with JAX's arithmetic or with `operators`."""
    values = {name: _variable(name, scope) for name in variables(tree)}
    extrema = {"max": jax.core.max_dim, "min": jax.core.min_dim}
    return evaluate(tree, values, OPERATORS | extrema | operators)


@functools.lru_cache(maxsize=1024)
def build(tree: Tree, scope: SymbolicScope) -> Dim:
    """The dimension that is spelled exactly as `tree`, without JAX's simplifications."""
    return dim_of(tree, scope, **literal_functions(scope))


def literal_functions(scope: SymbolicScope) -> dict[str, Callable[[Dim, Dim], Dim]]:
    """Division, `max` and `min` that simplify nothing but integers."""
    if "_from_operation" not in vars(SymbolicDim):
        raise UnsupportedJaxError("has moved _from_operation")

    def apply(name: str, a: Dim, b: Dim) -> Dim:
        if is_symbolic_dim(a) or is_symbolic_dim(b):
            return SymbolicDim._from_operation(name, a, b, scope=scope)
        return OPERATORS[name](a, b)

    return {name: functools.partial(apply, name) for name in FUNCTIONS}


@functools.lru_cache(maxsize=256)
def _variable(name: str, scope: SymbolicScope) -> Dim:
    return symbolic_shape(name, scope=scope)[0]
