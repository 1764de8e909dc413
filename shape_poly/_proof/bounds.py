"""Bounds on a size that is linear but for rounding, as those of convs and slices are.

`x // k` lies between `(x - k + 1) / k` and `x / k`. That settles most of a model's questions, at a
small part of the cost of asking the solver.
"""

import math
from collections import defaultdict
from fractions import Fraction

from shape_poly._algebra.expression import Claims, Tree


def bounds(size: Tree, given: Claims) -> tuple[float, float]:
    """Two whole or infinite numbers between which a size in normal form lies, ends included."""
    return _lower_bound(size, given), -_lower_bound(("*", -1, size), given)


def _lower_bound(size: Tree, given: Claims) -> float:
    constant = Fraction(0)
    slopes: dict[str, Fraction] = defaultdict(Fraction)
    pending = [(Fraction(1), size)]
    while pending:
        weight, tree = pending.pop()
        match tree:
            case int(value):
                constant += weight * value
            case str(name):
                slopes[name] += weight
            case ("+", *terms):
                pending += [(weight, term) for term in terms]
            case ("*", int(coefficient), factor):
                pending.append((weight * coefficient, factor))
            case ("floordiv", dividend, int(k)) if k > 0:
                pending.append((weight / k, dividend))
                constant -= weight * (k - 1) / k if weight > 0 else 0
            case _:
                return -math.inf
    for name, slope in slopes.items():
        if slope >= 0:
            constant += slope * max([1, *_limits(">=", name, given)])
        elif caps := _limits("<=", name, given):
            constant += slope * min(caps)
        else:
            return -math.inf
    return math.ceil(constant)


def _limits(relation: str, name: str, given: Claims) -> list[int]:
    return [c[2] for c in given if c[:2] == (relation, name) and isinstance(c[2], int)]
