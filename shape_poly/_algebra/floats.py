"""Float64 arithmetic on sizes, and when integer arithmetic gives the same answers.

A *formula* is a tree whose operators are `FLOAT_OPERATORS`. Its *leaves* are sizes.
"""

import enum
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

from shape_poly._algebra.expression import FLOAT_OPERATORS, Tree, variables
from shape_poly._algebra.normal import normalize

MAX_DENOMINATOR = 2**12  # of a constant's ratio, so that a size times its numerator fits int32
# Below this, a ratio that is not an integer is further from one than rounding can move it.
MAX_NUMERATOR = 2**46

Span = tuple[float, float]
_ANY: Span = (-math.inf, math.inf)


def constant(value: float) -> Tree:
    """The formula of a finite float. Python rounds a quotient of integers correctly."""
    return ("over", *Fraction(repr(value)).as_integer_ratio())


def is_leaf(formula: Tree) -> bool:
    return not isinstance(formula, tuple) or formula[0] not in FLOAT_OPERATORS


def leaves(formula: Tree) -> Iterator[Tree]:
    """The sizes in a formula, as often as they occur, without its constants."""
    if not is_leaf(formula):
        for operand in formula[1:]:  # type: ignore[index]
            yield from leaves(operand)
    elif variables(formula):
        yield formula


def span(formula: Tree, span_of_leaf: Callable[[Tree], Span]) -> Span:
    """Bounds on a formula. Rounding is monotone, so they are exact if each leaf occurs once."""
    if is_leaf(formula):
        return (formula, formula) if isinstance(formula, int) else span_of_leaf(formula)
    assert isinstance(formula, tuple)
    name, spans = formula[0], [span(operand, span_of_leaf) for operand in formula[1:]]
    (low, high), (least, most) = spans[0], spans[-1]
    if name == "abs" and low < 0 < high:
        return 0, max(-low, high)
    if name == "power" and low == high < 0:  # as in (-1) ** n
        largest = max(FLOAT_OPERATORS[name](-low, end) for end in (least, most))
        return (-largest, largest) if least != most else (FLOAT_OPERATORS[name](low, most),) * 2
    is_point = (low, least) == (high, most)
    has_pole = (name == "over" and least <= 0 <= most) or (name == "power" and low < 0)
    if not is_point and (has_pole or name in ("sin", "cos", "tan")):
        return _ANY
    corners = [(a, b)[: len(spans)] for a in (low, high) for b in (least, most)]
    ends = [FLOAT_OPERATORS[name](*corner) for corner in corners]
    return _ANY if any(end != end for end in ends) else (min(ends), max(ends))


class Fidelity(enum.IntEnum):
    """How near a formula's float is to its ratio, from best to worst."""

    EXACT = 0
    ROUNDED = 1  # It is the nearest float.
    TIED = 2  # It equals the ratio wherever that is a float, and is within a few ulps elsewhere.
    NOT_BELOW = 3  # Where the ratio is a float, it may be an ulp above.
    NOT_ABOVE = 4
    NEAR = 5


class Ratio(NamedTuple):
    """A formula as it would be without rounding.

    Attributes:
        parts: The fidelity holds while these sizes stay within `MAX_NUMERATOR`.
    """

    numerator: Tree
    denominator: Tree
    fidelity: Fidelity
    parts: tuple[Tree, ...]

    def rounds_as_the_float(self, mode: str) -> bool:
        one_sided = {"floor": Fidelity.NOT_BELOW, "ceil": Fidelity.NOT_ABOVE}
        return self.fidelity <= Fidelity.TIED or self.fidelity == one_sided.get(mode)

    def compares_as_the_float(self, other: "Ratio") -> bool:
        better, worse = sorted((self.fidelity, other.fidelity))
        return worse <= Fidelity.ROUNDED or (better, worse) == (Fidelity.EXACT, Fidelity.TIED)


def ratio(formula: Tree, is_not_negative: Callable[[Tree], bool]) -> Ratio | None:
    """None if the formula has more than sums, products and quotients."""
    if is_leaf(formula):
        return Ratio(formula, 1, Fidelity.EXACT, (formula,))
    match formula:
        case ("over", int(p), int(q)):
            return _ratio_of_constant(p / q)
        case ("float", inner):
            return ratio(inner, is_not_negative)
        case ("plus" | "times" | "over" as name, left, right):
            a, b = ratio(left, is_not_negative), ratio(right, is_not_negative)
            return a and b and _combine(name, a, b, is_not_negative)
    return None


def _ratio_of_constant(value: float) -> Ratio:
    near = Fraction(value)
    if near.numerator.bit_length() > 16:
        is_small = abs(near) < 1
        near = (1 / near if is_small else near).limit_denominator(MAX_DENOMINATOR)
        near = 1 / near if is_small else near
    fidelity = Fidelity.ROUNDED if float(near) == value else Fidelity.NEAR
    p, q = near.as_integer_ratio()
    return Ratio(p, q, Fidelity.EXACT if near == value else fidelity, (p, q))


def _combine(name: str, a: Ratio, b: Ratio, is_not_negative: Callable[[Tree], bool]) -> Ratio:
    if name == "over":
        top, bottom = ("*", a.numerator, b.denominator), ("*", a.denominator, b.numerator)
    else:
        cross = ("*", a.numerator, b.denominator), ("*", b.numerator, a.denominator)
        top = ("+", *cross) if name == "plus" else ("*", a.numerator, b.numerator)
        bottom = ("*", a.denominator, b.denominator)
    parts = (*a.parts, *b.parts, *(top[1:] if name == "plus" else [top]), bottom)
    fidelity = _fidelity(name, a, b, is_not_negative)
    return Ratio(normalize(top), normalize(bottom), fidelity, tuple(map(normalize, parts)))


def _fidelity(name: str, a: Ratio, b: Ratio, is_not_negative: Callable[[Tree], bool]) -> Fidelity:
    if name != "over" and a.fidelity == Fidelity.EXACT != b.fidelity:
        a, b = b, a
    if b.fidelity != Fidelity.EXACT:
        return Fidelity.NEAR
    if name == "plus":
        return Fidelity.TIED if a.fidelity == Fidelity.ROUNDED else a.fidelity
    if isinstance(b.numerator, int) and b.numerator.bit_count() == 1:  # a power of two
        return a.fidelity if b.numerator > 0 or a.fidelity <= Fidelity.TIED else Fidelity.NEAR
    if a.fidelity == Fidelity.EXACT:
        return Fidelity.EXACT if name == "times" else Fidelity.ROUNDED
    p, q = a.numerator, a.denominator
    if not (name == "times" and a.fidelity == Fidelity.ROUNDED and type(p) is type(q) is int):
        return Fidelity.NEAR
    # A constant's relative error of 2^-54 is at most half an ulp of any product.
    error = Fraction(p / q) - Fraction(p, q)
    if abs(error) <= abs(Fraction(p, q)) / 2**54:
        return Fidelity.TIED
    if not is_not_negative(b.numerator):
        return Fidelity.NEAR
    return Fidelity.NOT_BELOW if error > 0 else Fidelity.NOT_ABOVE
