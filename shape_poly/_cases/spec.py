"""Shapes written as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from jax.export import SymbolicScope

from shape_poly._algebra.expression import Claims, Tree
from shape_poly._algebra.parser import parse_list
from shape_poly._cases.constraints import build_dim, make_scope, parse_constraints, reading
from shape_poly._proof.prove import satisfiable
from shape_poly._rules.conversions import as_shape
from shape_poly._tracing.dims import Dim, Shape, scope_of
from shape_poly._tracing.trees import constraints_of, tree_of


def parse_spec(
    spec: str | None,
    arg_shape: Sequence[Dim | None],
    *,
    constraints: Iterable[str] = (),
    scope: SymbolicScope | None = None,
) -> Shape:
    """Makes a shape of JAX's symbolic dimensions from text.

    Args:
        spec: Sizes between commas. A size is made of variables, each at least 1, integers,
            brackets, `+ - * // % **`, `max`, `min`, `mod` and `floordiv`. `_` takes one size from
            `arg_shape` and `...` takes the rest. None takes them all.
        arg_shape: A shape that the spec describes. A size that is not taken may be None.
        constraints: Comparisons that the variables satisfy, such as `"h % 16 == 0"`.
        scope: The scope of earlier dimensions, to share its variables and constraints.

    Raises:
        ValueError: The spec is malformed, or `arg_shape` contradicts it or the constraints.

    Examples:
        >>> from shape_poly import parse_spec
        >>> parse_spec("b, 2*(h + 1), ...", (4, 10, 3))
        (b, 2*h + 2, 3)
    """
    claims = parse_constraints(constraints)
    if scope is None:
        scope = make_scope(SymbolicScope, claims)
    elif not isinstance(scope, SymbolicScope):
        raise TypeError(f"parse_spec: `scope` must be a dimension's `.scope`, got {scope!r}.")
    elif claims:
        raise ValueError(
            "parse_spec: a scope's constraints are fixed, so `scope` and `constraints` cannot both "
            "be given. Pass all constraints with the first spec."
        )
    shape, equations = read_spec(spec, arg_shape, scope)
    if not satisfiable((*equations, *constraints_of(scope))):
        raise ValueError(
            f"The shape {tuple(arg_shape)} contradicts the spec {spec!r}"
            + (" or its constraints" if constraints_of(scope) else "")
            + ": no values of the variables, each at least 1, give it."
        )
    return shape


def read_spec(
    spec: str | None, arg_shape: Sequence[Dim | None], scope: SymbolicScope
) -> tuple[Shape, Claims]:
    """The shape that a spec stands for, and the equations that make it equal `arg_shape`."""
    example = _with_gaps(arg_shape)
    text = "..." if spec is None else spec
    shape, equations = [], []
    with reading("spec", text):
        for tree, size in zip(_align(parse_list(text), example), example, strict=True):
            if tree != "_":
                shape.append(build_dim(tree, scope))
                if isinstance(size, int):
                    equations.append(("==", tree, size))
                elif size is not None and isinstance(shape[-1], int):
                    raise ValueError(f"it gives {shape[-1]} for the symbolic size {tree_of(size)}")
            elif size is None:
                raise ValueError(f"it takes a size that the shape {example} leaves open")
            else:
                shape.append(size)
    scope_of(*shape)
    return tuple(shape), tuple(equations)


def spec_sizes(spec: str, shape: Sequence[Dim]) -> tuple[Any, ...]:
    """A valid spec's sizes as the user wrote them, with those of `shape` for `_` and `...`."""
    trees = _align(parse_list(spec), tuple(shape))
    return tuple(size if tree == "_" else tree for tree, size in zip(trees, shape, strict=True))


def _with_gaps(shape: Sequence[Dim | None]) -> tuple[Dim | None, ...]:
    if isinstance(shape, tuple | list) and any(size is None for size in shape):
        return tuple(None if size is None else as_shape([size])[0] for size in shape)
    return as_shape(shape)


def _align(trees: list[Tree], shape: tuple[Dim | None, ...]) -> list[Tree]:
    """One tree for each axis, with `...` written out."""
    if trees.count("...") > 1:
        raise ValueError("it has more than one `...`")
    if "..." in trees:
        at = trees.index("...")
        trees = [*trees[:at], *["_"] * (len(shape) - len(trees) + 1), *trees[at + 1 :]]
    if len(trees) != len(shape):
        raise ValueError(f"it has {len(trees)} axes, but the shape {shape} has {len(shape)}")
    return trees
