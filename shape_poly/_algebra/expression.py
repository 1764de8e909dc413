"""Sizes, and claims about sizes, as plain trees.

A tree is an int, a variable's name, or `(operator, *operands)`.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Tree: TypeAlias = int | str | tuple[Any, ...]
Claim: TypeAlias = tuple[Any, ...]  # a tree whose value is true or false
Claims: TypeAlias = tuple[Claim, ...]
Sizes: TypeAlias = Mapping[str, int]

RELATIONS: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "^": operator.pow,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
    "and": lambda *claims: all(claims),
    "or": lambda *claims: any(claims),
    "not": operator.not_,
    **RELATIONS,
}
FUNCTIONS = ("floordiv", "mod", "max", "min")


class TooComplexError(ValueError):
    """An expression is past one of the stated limits."""


def evaluate(
    tree: Tree, values: Mapping[str, Any], operators: Mapping[str, Callable[..., Any]] = OPERATORS
) -> Any:
    """Folds a tree, by default with Python's integer arithmetic."""
    if isinstance(tree, tuple):
        return operators[tree[0]](*[evaluate(operand, values, operators) for operand in tree[1:]])
    return values[tree] if isinstance(tree, str) else tree


def holds(claim: Claim, sizes: Sizes) -> bool:
    """Whether a claim is defined and true at `sizes`."""
    try:
        return evaluate(claim, sizes)
    except ZeroDivisionError:
        return False


def subtrees(*trees: Tree) -> Iterator[Tree]:
    pending = list(trees)
    while pending:
        tree = pending.pop()
        yield tree
        if isinstance(tree, tuple):
            pending.extend(tree[1:])


def nodes(tree: Tree) -> Iterator[tuple[Any, ...]]:
    """The subtrees that have an operator."""
    return (part for part in subtrees(tree) if isinstance(part, tuple))


def variables(*trees: Tree) -> tuple[str, ...]:
    return tuple(sorted({tree for tree in subtrees(*trees) if isinstance(tree, str)}))


def has_remainder(tree: Tree) -> bool:
    return any(part[0] == "mod" for part in nodes(tree))


def nesting(tree: Tree) -> int:
    """How deep divisions, `max` and `min` are nested in each other."""
    if not isinstance(tree, tuple):
        return 0
    return (tree[0] in FUNCTIONS) + max(map(nesting, tree[1:]))


def period(tree: Tree) -> int:
    """A step by which a variable can move without changing any remainder in `tree`."""
    match tree:
        case ("floordiv" | "mod", inner, int(divisor)):
            return (abs(divisor) or 1) * period(inner)
        case (_, *operands):
            return math.lcm(*map(period, operands))
    return 1


def show(tree: Tree) -> str:
    """The text of a size or of a comparison."""
    match tree:
        case (name, a, b) if name in FUNCTIONS:
            return f"{name}({show(a)}, {show(b)})"
        case (relation, a, b) if relation in RELATIONS:
            return f"{show(a)} {relation} {show(b)}"
        case ("+", *terms):
            return " + ".join(map(show, terms)).replace("+ -", "- ")
        case ("*", -1, factor):
            return f"-{_bracketed(factor)}"
        case (symbol, *operands):
            return symbol.join(map(_bracketed, operands))
    return str(tree)


def _bracketed(tree: Tree) -> str:
    return f"({show(tree)})" if isinstance(tree, tuple) and tree[0] == "+" else show(tree)


def show_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
