"""Bounds on a size. They settle most of a model's questions far quicker than the solver."""

import functools
import math
from collections import defaultdict
from fractions import Fraction
from typing import Any

from shape_poly._algebra.expression import OPERATORS, Claims, Tree


def bounds(size: Tree, given: Claims) -> tuple[float, float]:
    """Two whole or infinite numbers between which a size in normal form lies, ends included.

    They are tight for a size that is linear but for rounding, as those of convs and slices are:
    `x // k` lies between `(x - k + 1) / k` and `x / k`.
    """
    return _lower_bound(size, given), -_lower_bound(("*", -1, size), given)


@functools.lru_cache(maxsize=8192)
def interval(size: Tree, given: Claims = (), largest: float = math.inf) -> tuple[Any, Any]:
    """Bounds on any size by interval arithmetic, where no variable exceeds `largest`."""
    if isinstance(size, int):
        return size, size
    if isinstance(size, str):
        return max([1, *_limits(">=", size, given)]), min([largest, *_limits("<=", size, given)])
    operator, *operands = size
    if operator == "^":
        return interval(("*", 1, *[operands[0]] * operands[1]), given, largest)
    spans = [interval(operand, given, largest) for operand in operands]
    lows, highs = zip(*spans, strict=True)
    if operator == "+":
        return _sum(lows), _sum(highs)
    if operator == "*":
        return functools.reduce(_product, spans)
    if operator in ("max", "min"):
        return OPERATORS[operator](lows), OPERATORS[operator](highs)
    (low, high), (least, most) = spans
    if operator == "mod":
        return min(0, least + 1), max(0, most - 1)
    if least < 1:
        return -max(-low, high), max(-low, high)
    smallest = _quotient(low, least if low < 0 else most)
    return smallest, _quotient(high, most if high < 0 else least)


def _sum(ends: tuple[Any, ...]) -> Any:
    """Python cannot add infinity to an integer that is too large for a float."""
    return next((end for end in ends if isinstance(end, float)), None) or sum(ends)


def _product(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    def times(x: Any, y: Any) -> Any:
        if x and y and float in (type(x), type(y)):
            return math.inf if (x > 0) == (y > 0) else -math.inf
        return x * y if x and y else 0

    corners = [times(x, y) for x in a for y in b]
    return min(corners), max(corners)


def _quotient(dividend: Any, divisor: Any) -> Any:
    if isinstance(dividend, float):
        return dividend
    return -(dividend < 0) if isinstance(divisor, float) else dividend // divisor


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
