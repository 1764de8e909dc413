"""Answers questions about a formula as Python would, with the weakest guard that is exact.

In order of preference that is none, a comparison of integers, and a comparison of floats. Only
the last needs a `Program`, `jit` or `masked`, since an `Exported` cannot check it.
"""

import bisect
import math
from collections.abc import Callable
from fractions import Fraction

from shape_poly._algebra import floats
from shape_poly._algebra.expression import (
    FLOAT_OPERATORS,
    MAX_SIZE,
    RELATIONS,
    ROUNDINGS,
    Tree,
    difference,
    evaluate,
    show,
)
from shape_poly._algebra.floats import Ratio, Span
from shape_poly._algebra.normal import normalize, primitive_part
from shape_poly._proof.bounds import interval
from shape_poly._tracing.dims import Dim
from shape_poly._tracing.scope import ExportScope, Kind
from shape_poly._tracing.trees import build, tree_of


def compare(scope: ExportScope, relation: str, a: Tree, b: Tree, kind: Kind = "branch") -> bool:
    def settled(span_of: Callable[[Tree], Span]) -> bool | None:
        (low, high), (least, most) = floats.span(a, span_of), floats.span(b, span_of)
        gaps = {-1} if high < least else {1} if low > most else {0} if low == most else {-1, 0, 1}
        if gaps == {0} and high != least:  # They only touch.
            gaps = {0, 1}
        elif gaps == {-1, 0, 1} and high == least:
            gaps = {-1, 0}
        truths = {RELATIONS[relation](gap, 0) for gap in gaps}
        return truths.pop() if len(truths) == 1 else None

    if (truth := _within_a_range(scope, ("plus", a, b), settled, kind)) is not None:
        return bool(truth)
    x, y = _ratio(scope, a), _ratio(scope, b)
    if x and y and x.compares_as_the_float(y):
        sides = ("*", x.numerator, y.denominator), ("*", y.numerator, x.denominator)
        _limit_parts(scope, *x.parts, *y.parts, *sides)
        left, right = map(normalize, sides)
        return scope.ask((relation, left, right), kind=kind)
    return scope.ask_of_floats((relation, ("float", a), b))


def to_size(scope: ExportScope, mode: str, formula: Tree) -> Dim:
    """`math.floor`, `math.ceil` or `round` of a formula."""
    formula = _with_sizes_for_roundings(scope, formula)
    rounded, guess = (mode, formula), 0
    if ratio := _ratio(scope, formula):
        guess = _round_ratio(scope, mode, ratio)
        if ratio.rounds_as_the_float(mode):
            _limit_parts(scope, *ratio.parts)
            return guess

    def settled(span_of: Callable[[Tree], Span]) -> float | None:
        low, high = floats.span(rounded, span_of)
        return low if low == high else None

    value = FLOAT_OPERATORS[mode](evaluate(formula, scope.sizes))
    if not math.isfinite(value):
        raise OverflowError(f"cannot convert float {value} to integer")
    if settled(lambda leaf: _span(scope, leaf)) is not None:
        return value
    if ratio is None and _within_a_range(scope, formula, settled, "branch") is not None:
        return value
    size = guess + (value - evaluate(tree_of(guess), scope.sizes))
    scope.ask_of_floats(("==", rounded, tree_of(size)))
    return size


def _with_sizes_for_roundings(scope: ExportScope, formula: Tree) -> Tree:
    if floats.is_leaf(formula):
        return formula
    assert isinstance(formula, tuple)
    if formula[0] in ROUNDINGS:
        return tree_of(to_size(scope, *formula))
    return (formula[0], *(_with_sizes_for_roundings(scope, part) for part in formula[1:]))


def _span(scope: ExportScope, leaf: Tree) -> Span:
    low, high = interval(leaf, scope.given(leaf), MAX_SIZE)
    if low < 1 and (bound := next((k for k in (1, 0) if scope.proves((">=", leaf, k))), None)):
        low = bound
    return float(low), float(high)


def _within_a_range(
    scope: ExportScope,
    formula: Tree,
    settled: Callable[[Callable[[Tree], Span]], float | None],
    kind: Kind,
) -> float | None:
    """The answer, if it holds at all sizes or in a range of the formula's only leaf."""
    if (answer := settled(lambda leaf: _span(scope, leaf))) is not None:
        return answer
    match [*floats.leaves(formula)]:
        case [leaf] if abs(value := evaluate(leaf, scope.sizes)) <= MAX_SIZE:
            low, high = (int(max(-MAX_SIZE, min(end, MAX_SIZE))) for end in _span(scope, leaf))
        case _:
            return None

    def last_settled(step: int, end: int, other: int) -> int:
        sizes = range(value, end + step, step)

        def is_open(size: int) -> bool:
            return settled(lambda _: (min(size, other), max(size, other))) is None

        return sizes[bisect.bisect_left(sizes, True, key=is_open) - 1]

    if (answer := settled(lambda _: (value, value))) is None:
        return None
    first = last_settled(-1, low, value)
    last = last_settled(1, high, first)
    scope.limit(leaf, MAX_SIZE)
    reason = f"A float that is computed from `{show(leaf)}` decides the outcome."
    for relation, end, bound in [(">=", first, low), ("<=", last, high)]:
        if end != bound:
            scope.ask((relation, leaf, end), reason, kind)
    return answer


def _ratio(scope: ExportScope, formula: Tree) -> Ratio | None:
    """With a positive denominator."""
    ratio = floats.ratio(formula, lambda size: scope.proves((">=", size, 0)))
    if ratio is None or evaluate(ratio.denominator, scope.sizes) == 0:
        return None
    if scope.ask((">", ratio.denominator, 0)):
        return ratio
    top, bottom = (normalize(difference(0, side)) for side in ratio[:2])
    return ratio._replace(numerator=top, denominator=bottom)


def _limit_parts(scope: ExportScope, *parts: Tree) -> None:
    for part in parts:
        if not isinstance(part, int):
            scope.limit(normalize(part), floats.MAX_NUMERATOR)


def _round_ratio(scope: ExportScope, mode: str, ratio: Ratio) -> Dim:
    top, bottom = build(ratio.numerator, scope), build(ratio.denominator, scope)
    if mode == "round" and ratio.denominator != 1:  # These count the odd and the even integers.
        return _floor(2 * top + bottom, 4 * bottom) + _floor(2 * top + 3 * bottom - 1, 4 * bottom)
    return _floor(top + bottom - 1 if mode == "ceil" else top, bottom)


def _floor(top: Dim, bottom: Dim) -> Dim:
    """`top // bottom`, without multiplying a whole size by a large constant, which may overflow."""
    if isinstance(top, int) or not isinstance(bottom, int):
        return top // bottom
    times, part = primitive_part(tree_of(top))
    if Fraction(times, bottom).numerator < 8 or bottom == 1:
        return top // bottom
    size = build(part, top.scope)
    times = times if isinstance(top - times * size, int) else -times
    if not isinstance(rest := top - times * size, int):
        return top // bottom
    return size // bottom * times + (size % bottom * times + rest) // bottom
