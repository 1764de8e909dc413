"""Sizes, and claims about sizes, as plain trees.

A tree is an int, a variable's name, or `(operator, *operands)`. A *claim* is a tree whose value is
true or false. Throughout the package, `given` names the claims that are assumed to hold.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Tree: TypeAlias = int | str | tuple[Any, ...]
Claim: TypeAlias = tuple[Any, ...]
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


def _total(function: Callable[..., float]) -> Callable[..., float]:
    """`function`, with infinity or NaN where Python raises."""

    def total(*operands: float) -> float:
        try:
            return function(*operands)
        except OverflowError:
            return operands[0] if math.isinf(operands[0]) else math.inf
        except (ValueError, ZeroDivisionError):
            return math.nan

    return total


MATH_FUNCTIONS = ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
ROUNDINGS = ("floor", "ceil", "round")
# These compute as Python does with floats.
FLOAT_OPERATORS: dict[str, Callable[..., Any]] = {
    "float": float,
    "plus": operator.add,
    "times": operator.mul,
    "over": _total(operator.truediv),
    "power": _total(math.pow),
    "abs": abs,
    "floor": _total(math.floor),
    "ceil": _total(math.ceil),
    "round": _total(round),
    **{name: _total(getattr(math, name)) for name in MATH_FUNCTIONS},
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **FLOAT_OPERATORS,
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
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}

MAX_SIZE = 2**31 - 1  # An exported program holds its sizes in int32.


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


def opposite(comparison: Claim) -> Claim:
    relation, a, b = comparison
    return (OPPOSITES[relation], a, b)


def difference(a: Tree, b: Tree) -> Tree:
    return ("+", a, ("*", -1, b))


def substitute(tree: Tree, replacements: Mapping[Any, Tree]) -> Tree:
    """`tree` with each of the given subtrees replaced, outermost first."""
    if tree in replacements:
        return replacements[tree]
    if isinstance(tree, tuple):
        return (tree[0], *(substitute(operand, replacements) for operand in tree[1:]))
    return tree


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
    return tuple(sorted({name for tree in trees for name in _names(tree)}))


@functools.lru_cache(maxsize=4096)
def _names(tree: Tree) -> frozenset[str]:
    return frozenset(part for part in subtrees(tree) if isinstance(part, str))


def bearing_on(tree: Tree, claims: Claims) -> Claims:
    """The claims that share a variable with `tree`, directly or through each other."""
    names = _names(tree)
    while True:
        linked = tuple(claim for claim in claims if names & _names(claim))
        if names >= (reached := names.union(*map(_names, linked))):
            return linked
        names = reached


@functools.lru_cache(maxsize=4096)
def has_floats(tree: Tree) -> bool:
    return any(part[0] in FLOAT_OPERATORS for part in nodes(tree))


def without_floats(claims: Claims) -> Claims:
    return tuple(claim for claim in claims if not has_floats(claim))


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
        case (name, *operands) if name in FUNCTIONS or name in FLOAT_OPERATORS:
            return f"{name}({', '.join(map(show, operands))})"
        case (relation, a, b) if relation in RELATIONS:
            return f"{show(a)} {relation} {show(b)}"
        case ("+", *terms):
            return " + ".join(map(show, terms)).replace("+ -", "- ")
        case ("*", -1, *factors):
            return "-" + "*".join(map(_bracketed, factors))
        case ("^", base, int(exponent)):
            is_bare = isinstance(base, str) or (isinstance(base, tuple) and base[0] in FUNCTIONS)
            return f"{show(base)}**{exponent}" if is_bare else f"({show(base)})**{exponent}"
        case (symbol, *operands):
            return symbol.join(map(_bracketed, operands))
    return str(tree)


def _bracketed(tree: Tree) -> str:
    return f"({show(tree)})" if isinstance(tree, tuple) and tree[0] == "+" else show(tree)


def show_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
