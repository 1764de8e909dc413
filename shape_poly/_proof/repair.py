"""Finds mild constraints under which a claim about sizes always holds."""

import math
from collections.abc import Callable

from shape_poly._algebra.expression import Claim, Claims, period, variables
from shape_poly._algebra.normal import normalize
from shape_poly._proof.prove import LARGEST, proves, satisfiable, smallest

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def repair(claim: Claim, given: Claims, example: Claims) -> Claims | None:
    """Constraints to add to `given`: divisibility and bounds if they do, else the claim itself."""
    if smallest(claim, given) is None:
        return None
    if grown := _by_growing(claim, given):
        return grown
    cap, plain = _by_capping(claim, given), _plainly(claim)
    if plain[0] == "!=":
        return cap
    if cap and (satisfiable((*cap, *example)) or not satisfiable((plain, *example))):
        return cap
    return (plain,)


def _plainly(claim: Claim) -> Claim:
    """The same claim, as a person would write it."""
    match claim:
        case ("not", (relation, a, b)):
            return _plainly((_OPPOSITE[relation], a, b))
        case ("==", ("mod", a, b), 0) if proves(("<=", b, 0), ()):
            return ("==", ("mod", a, normalize(("*", -1, b))), 0)
        case ("==", left, right):
            for size, other in [(left, right), (right, left)]:
                match other:
                    case ("min" | "max" as extremum, a, b) if size in (a, b):
                        return ("<=" if extremum == "min" else ">=", size, b if size == a else a)
    return claim


def without_implied(claims: Claims, given: Claims) -> Claims:
    """`claims` less those that follow from the others."""
    kept = list(claims)
    for claim in claims:
        others = kept.copy()
        others.remove(claim)
        if proves(claim, (*others, *given)):
            kept = others
    return tuple(kept)


def _by_growing(claim: Claim, given: Claims) -> Claims | None:
    """Fixes each variable's remainder and makes it large, then gives back what is not needed."""
    names = variables(claim)
    step = min(period(claim), LARGEST)
    multiples = tuple(("==", ("mod", name, step), 0) for name in names)
    # Prefer plain multiples. Failing that, take the remainders of some sizes that work.
    sizes = smallest(claim, (*multiples, *given)) or smallest(claim, given)
    if sizes is None:
        return None
    moduli = dict.fromkeys(names, step)
    floors = {name: _largest_allowed(name, given) for name in names}

    def constraints() -> Claims:
        congruences = [("==", ("mod", v, m), sizes[v] % m) for v, m in moduli.items() if m > 1]
        return (*congruences, *[(">=", v, low) for v, low in floors.items() if low > 1])

    def suffices(setting: dict[str, int], name: str, value: int) -> bool:
        setting[name] = value
        return proves(claim, (*constraints(), *given))

    if not proves(claim, (*constraints(), *given)):
        return None
    for name in names:
        moduli[name] = next(m for m in _divisors(step) if suffices(moduli, name, m) or m == step)
    for name in names:
        floors[name] = _least(lambda low: suffices(floors, name, low), floors[name])  # noqa: B023
    return constraints() if satisfiable((*constraints(), *given)) else None


def _by_capping(claim: Claim, given: Claims) -> Claims | None:
    """An upper bound on one variable."""
    for context in ((), given):  # The first gives the number that stands in the model.
        failing = smallest(("not", claim), context) or {}
        for name in variables(claim) if failing else ():
            cap = ("<=", name, failing[name] - 1)
            if satisfiable((cap, *given)) and proves(claim, (cap, *given)):
                return (cap,)
    return None


def _largest_allowed(name: str, given: Claims) -> int:
    if satisfiable(((">", name, LARGEST), *given)):
        return LARGEST
    return _least(lambda size: proves(("<=", name, size), given), LARGEST)


def _divisors(n: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*small, *(n // d for d in small)})


def _least(works: Callable[[int], bool], limit: int) -> int:
    """The least positive integer that works, given that `limit` and all between do."""
    low, high = 1, limit
    while low < high:
        middle = min(2 * low - 1, (low + high) // 2)  # The answer is usually small.
        if works(middle):
            high = middle
        else:
            low = middle + 1
    return high
