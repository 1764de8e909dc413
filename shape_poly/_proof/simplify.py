"""Rewrites a comparison of sizes as a person would state it: as bounds and remainders.

Candidates are guessed from the comparison's truth near given sizes, and kept only when proved.
"""

import itertools
import math
from collections.abc import Callable, Iterator

from shape_poly._algebra.expression import (
    FUNCTIONS,
    MAX_SIZE,
    Claim,
    Claims,
    Sizes,
    TooComplexError,
    Tree,
    bearing_on,
    difference,
    evaluate,
    has_floats,
    holds,
    nodes,
    opposite,
    period,
    show,
    substitute,
    variables,
    without_floats,
)
from shape_poly._algebra.normal import normalize
from shape_poly._proof.bounds import interval
from shape_poly._proof.prove import proves, some_sizes

MAX_MODULUS = 2**20
MAX_VARIABLES = 3  # in a comparison that is split into one for each


def simplest(claim: Claim, given: Claims, sizes: Sizes) -> Claims:
    """Comparisons that together say what `claim` says, where `given` holds. It holds at `sizes`."""
    if has_floats(claim):
        return (claim,)
    given = bearing_on(claim, without_floats(given))
    if found := _equivalent_ranges(claim, given, sizes):
        return found
    if other := some_sizes(opposite(claim), given):
        match _equivalent_ranges(opposite(claim), given, other):
            case [only]:
                return (tidy(opposite(only)),)
    return (tidy(claim),)


def shortest(claims: Claims, given: Claims, sizes: Sizes) -> Claims:
    """Fewer comparisons that together say what all `claims` say. They hold at `sizes`."""
    merged: list[Claim] = []
    of_floats, claims = tuple(filter(has_floats, claims)), without_floats(claims)
    for names in dict.fromkeys(map(variables, claims)):
        group = tuple(claim for claim in claims if variables(claim) == names)
        whole = ("and", *group)
        is_mergeable = len(names) == 1 and len(group) > 1
        ranges = _equivalent_ranges(whole, bearing_on(whole, given), sizes) if is_mergeable else ()
        merged += ranges or map(tidy, group)
    return without_implied(tuple(merged), given) + of_floats


def as_constraints(claims: Claims, given: Claims, sizes: Sizes) -> Claims:
    """Weak constraints without `!=`, true at `sizes`, under which all `claims` hold."""
    found: list[Claim] = []
    for claim in shortest(without_floats(claims), given, sizes):
        relation, a, b = claim
        if relation == "!=":
            claim = tidy(("<" if evaluate(a, sizes) < evaluate(b, sizes) else ">", a, b))
        guesses = (
            r for name in _variables_to_bound(claim) for r in _ranges(claim, name, given, sizes)
        )
        wide = (ranges for ranges in guesses if ranges and not _fixes_variable(ranges[0]))
        found += next((ranges for ranges in wide if proves(claim, ranges + given)), [claim])
    return shortest(tuple(found), given, sizes)


def _variables_to_bound(claim: Claim) -> tuple[str, ...]:
    """The variables of a comparison that is too intricate to give as a constraint."""
    names, (_, a, b) = variables(claim), claim
    if len(names) > 1:
        divisors = [node[2] for node in nodes(claim) if node[0] in ("floordiv", "mod")]
        return names if any(isinstance(divisor, tuple) for divisor in divisors) else ()
    is_plain = isinstance(b, int) and (a in names or a[:2] == ("mod", *names))
    return () if is_plain else names


def _fixes_variable(claim: Claim) -> bool:
    return claim[0] == "==" and isinstance(claim[1], str)


def without_implied(claims: Claims, given: Claims) -> Claims:
    """`claims` without those that follow from the others."""
    kept = list(dict.fromkeys(claims))
    for claim in kept.copy():
        others = [other for other in kept if other != claim]
        if proves(claim, bearing_on(claim, (*others, *given))):
            kept = others
    return tuple(kept)


def tidy(claim: Claim) -> Claim:
    """The same comparison with like terms cancelled, no common factor, and no `<` or `>`."""
    match claim:
        case ("==" | "!=" as relation, ("mod", a, b), 0) if interval(b)[1] <= 0 != b:
            return tidy((relation, ("mod", a, normalize(("*", -1, b))), 0))
        case ("==" | "!=" as relation, ("mod", ("*", int(c), *factors), int(k)), 0) if (
            common := math.gcd(c, k)
        ) > 1:
            product = normalize(("*", c // common, *factors))
            return tidy((relation, ("mod", product, k // common), 0))
        case ("!=", ("mod", a, 2), 0 | 1 as remainder):
            return ("==", ("mod", a, 2), 1 - remainder)
        case ("!=", ("mod", a, int(k)), 0) if k > 0:
            return (">=", ("mod", a, k), 1)
        case ("==", left, right):
            for size, other in [(left, right), (right, left)]:
                match other:
                    case ("min" | "max" as extremum, a, b) if size in (a, b):
                        relation = "<=" if extremum == "min" else ">="
                        return tidy((relation, size, b if size == a else a))
    try:
        return _cancel_terms(*claim)
    except TooComplexError:
        return claim


def _cancel_terms(relation: str, a: Tree, b: Tree) -> Claim:
    # Divisions and clamps become variables for now, so that `normalize` does not expand them.
    names = {node: show(node) for node in nodes((relation, a, b)) if node[0] in FUNCTIONS}
    gap = normalize(substitute(difference(a, b), names))
    constant = {"<": 1, ">": -1}.get(relation, 0)
    relation = {"<": "<=", ">": ">="}.get(relation, relation)
    terms = []
    for term in gap[1:] if isinstance(gap, tuple) and gap[0] == "+" else [gap]:
        match term:
            case int(value):
                constant += value
            case ("*", int(coefficient), *factors):
                terms.append((coefficient, factors))
            case _:
                terms.append((1, list(term[1:]) if isinstance(term, tuple) else [term]))
    k = math.gcd(constant, *(coefficient for coefficient, _ in terms)) or 1
    if all(coefficient < 0 for coefficient, _ in terms):
        k, relation = -k, {"<=": ">=", ">=": "<="}.get(relation, relation)

    def side(sign: int, *more: int) -> Tree:
        own = [("*", sign * c // k, *factors) for c, factors in terms if sign * c // k > 0]
        total = normalize(("+", 0, *own))
        if any(more):
            total = ("+", total, *more) if own else more[0]
        return substitute(total, {name: node for node, name in names.items()})

    return (relation, side(1), side(-1, -constant // k))


def _equivalent_ranges(claim: Claim, given: Claims, sizes: Sizes) -> Claims:
    """Bounds and remainders of single variables that are equivalent to `claim`, if found."""
    names = variables(claim)
    if len(names) > MAX_VARIABLES:
        return ()
    for choice in itertools.product(*(_ranges(claim, name, given, sizes) for name in names)):
        ranges = tuple(itertools.chain(*choice))
        # Trial sizes refute most wrong guesses in this direction, and without the solver.
        is_needed = ranges and all(proves(part, (claim, *given)) for part in ranges)
        if is_needed and proves(claim, (*ranges, *given)):
            return without_implied(ranges, given)
    return ()


def _ranges(claim: Claim, name: str, given: Claims, sizes: Sizes) -> Iterator[Claims]:
    """Guesses at the values of one variable at which `claim` holds, with the others at `sizes`."""
    start, own = sizes[name], [fact for fact in given if variables(fact) == (name,)]

    def works(value: int) -> bool:
        at = {**sizes, name: value}
        return 1 <= value <= MAX_SIZE and holds(claim, at)

    def lower_bound(step: int) -> Claims:
        low = start - step * _most_steps(lambda steps: works(start - step * steps))
        return ((">=", name, low),) if low > step else ()

    cycle = math.lcm(*map(period, (claim, *own)))
    moduli = _divisors(cycle)[1:] if cycle <= MAX_MODULUS else []
    for modulus in moduli:
        if all(works(start + modulus * steps) for steps in (*range(1, 17), 61, 1021)):
            if not all(works(start + step) for step in (1, 2, 3, modulus - 1, modulus // 2)):
                yield (("==", ("mod", name, modulus), start % modulus), *lower_bound(modulus))
            break
    high, floor = start + _most_steps(lambda steps: works(start + steps)), lower_bound(1)
    if high == start and not works(start - 1):
        yield (("==", name, start),)
    else:
        yield (*floor, ("<=", name, high)) if high < MAX_SIZE else floor


def _most_steps(works: Callable[[int], bool]) -> int:
    """The largest `n` for which `works(n)`, supposing that it is true of all smaller ones too."""
    low, high = 0, 1
    while works(high):
        low, high = high, high + max(1, high // 2)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if works(middle) else (low, middle)
    return low


def _divisors(n: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})
