"""Finds the variables from the lengths of some axes, without a solver."""

import contextlib
from typing import Any

from shape_poly._algebra.expression import Claims, Tree, difference, evaluate, variables


def solve(axes: list[tuple[Tree, int]], constraints: Claims = ()) -> dict[str, Any]:
    """Finds each variable from an equation that is linear in it, as JAX does. The caller checks."""
    equations = [*axes, *((difference(a, b), 0) for kind, a, b in constraints if kind == "==")]
    sizes: dict[str, Any] = {}
    for _ in equations:
        known = len(sizes)
        for size, length in sorted(equations, key=lambda pair: not isinstance(pair[0], str)):
            match [name for name in variables(size) if name not in sizes]:
                case [name] if size == name:
                    sizes[name] = length
                case [name] if _is_linear(size, name):
                    with contextlib.suppress(ZeroDivisionError):
                        at_0, at_1 = (evaluate(size, sizes | {name: value}) for value in (0, 1))
                        sizes[name] = (length - at_0) // (at_1 - at_0)
        if len(sizes) == known:
            break
    return sizes


def _is_linear(size: Tree, name: str) -> bool:
    if not isinstance(size, tuple):
        return True
    parts = [part for part in size[1:] if name in variables(part)]
    is_plain = size[0] == "+" or (size[0] == "*" and len(parts) == 1) or size[::2] == ("^", 1)
    return not parts or (is_plain and all(_is_linear(part, name) for part in parts))
