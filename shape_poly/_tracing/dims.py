"""What counts as a dimension and as a shape."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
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

SymbolicDim: Any = type(symbolic_shape("n")[0])  # JAX gives the class no public name.

if TYPE_CHECKING:
    Dim: TypeAlias = int | Any
else:
    Dim = int | SymbolicDim
Shape: TypeAlias = tuple[Dim, ...]


def is_ours(value: object) -> bool:
    """Whether `value` is a symbolic size of one of our traces. The hooks leave others to JAX."""
    is_size = issubclass(type(value), SymbolicDim)
    return is_size and getattr(value.scope, "facts", None) is not None  # type: ignore[attr-defined]


def as_dim(value: Any) -> Dim:
    """`value` as a Python int or a symbolic dimension."""
    if type(value) is int or is_symbolic_dim(value):
        return getattr(value, "plain", value)
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise TypeError(
        f"A dimension must be an integer or a symbolic dimension, got {value!r}.{_advice(value)}"
    )


def as_shape(shape: Any) -> Shape:
    """`shape` as a tuple of Python ints and symbolic dimensions."""
    if not isinstance(shape, str | bytes | dict | set):
        with contextlib.suppress(TypeError):
            return tuple(map(as_dim, shape))
    raise TypeError(
        f"Shapes must be 1D sequences of concrete values of integer type, got {shape!r}."
        + _advice(shape)
    )


def _advice(value: object) -> str:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return " A size cannot be traced: take it from an array's shape, or make it static."
    return ""


def scope_of(*dims: Dim) -> SymbolicScope | None:
    """The scope that the symbolic ones among `dims` share; None if all are concrete."""
    symbolic = [dim for dim in dims if is_symbolic_dim(dim)]
    for dim in symbolic[1:]:
        if dim.scope is not symbolic[0].scope:
            raise ValueError(
                f"The dimensions '{symbolic[0]}' and '{dim}' belong to different scopes. To share "
                "one, name both in one spec, or pass `scope=dim.scope` when parsing the second."
            )
    return symbolic[0].scope if symbolic else None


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


class UnsupportedJaxError(RuntimeError):
    def __init__(self, fault: str) -> None:
        super().__init__(
            f"shape_poly does not work with JAX {jax.__version__}, which {fault}. "
            "Upgrade jaxdist, or use an earlier JAX."
        )


@functools.lru_cache(maxsize=256)
def _variable(name: str, scope: SymbolicScope) -> Dim:
    return symbolic_shape(name, scope=scope)[0]


def dimension_as_value(d: Dim) -> jax.Array:
    """Turns a dimension into a scalar array to compute with.

    Args:
        d: An integer, or a symbolic dimension inside a function that is being exported.

    Returns:
        A weakly typed integer scalar, which promotes as a Python int does.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def mean(x):
        ...     return x.sum() / shape_poly.dimension_as_value(x.shape[0])
        >>> float(mean(jnp.array([1.0, 2.0])))
        1.5
    """
    return jnp.asarray(as_dim(d))
