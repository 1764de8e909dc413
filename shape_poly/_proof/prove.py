"""Settles claims about sizes: by trying a few sizes, then by algebra, then with the solver."""

import contextlib
import functools
import itertools
import math
import random
from collections.abc import Iterator
from typing import Literal, TypeAlias

from shape_poly._algebra.expression import (
    MAX_SIZE,
    RELATIONS,
    Claim,
    Claims,
    Sizes,
    TooComplexError,
    Tree,
    difference,
    evaluate,
    has_floats,
    holds,
    nodes,
    period,
    subtrees,
    variables,
    without_floats,
)
from shape_poly._algebra.normal import normalize
from shape_poly._proof.bounds import bounds, interval
from shape_poly._proof.search import search
from shape_poly._proof.solver import solve

Status: TypeAlias = Literal["always", "never", "sometimes", "unknown"]

ANY: Claim = ("==", 0, 0)
MAX_REMAINDERS = 256  # combinations of them, over all variables


def status(claim: Claim, given: Claims) -> Status:
    """Whether `claim` holds at the sizes that satisfy `given`."""
    can_fail = _possible(("not", claim), given)
    if can_fail is False:
        return "always"
    can_hold = _possible(claim, given)
    if can_hold is False:
        return "never"
    return "sometimes" if can_fail and can_hold else "unknown"


def proves(claim: Claim, given: Claims) -> bool:
    """`status(claim, given) == "always"`, for half the work when it is not."""
    if claim in given or has_floats(claim):
        return claim in given
    return _possible(("not", claim), without_floats(given)) is False


def satisfiable(claims: Claims) -> bool:
    """False if it is proved that no sizes satisfy all `claims`."""
    return _possible(ANY, without_floats(claims)) is not False


def smallest(claim: Claim, given: Claims) -> dict[str, int] | None:
    """The sizes of least sum at which `claim` and `given` hold, as far as the solver can tell."""
    if not _possible(claim, given):
        return None
    best = _witness(claim, given)
    assert isinstance(best, dict)
    if any(map(has_floats, (claim, *given))):
        return dict(best)
    low = len(best)  # No smaller sum is possible.
    bound = sum(best.values()) - 1  # The first sizes found are often the smallest already.
    with contextlib.suppress(TooComplexError):
        while low < sum(best.values()):
            if smaller := solve((claim, *given, ("<=", ("+", 0, *best), bound))):
                best = smaller
            else:
                low = bound + 1
            bound = min(2 * low, (low + sum(best.values())) // 2)
    return dict(best)


def some_sizes(claim: Claim, given: Claims) -> Sizes | None:
    """Any sizes at which `claim` and `given` hold, if some are found."""
    found = _witness(claim, given)
    return None if found == "unknown" else found


def has_few_values(sizes: tuple[Tree, ...], given: Claims, limit: int) -> bool:
    """Whether it is proved that `sizes` take at most `limit` combinations of values."""
    spans = [interval(size, given) for size in sizes]
    if all(high - low < limit for low, high in spans):
        if math.prod(high - low + 1 for low, high in spans) <= limit:
            return True
    elif not all(proves(("<=", size, MAX_SIZE), given) for size in sizes):
        return False
    unseen: list[Claim] = [("==", size, size) for size in sizes]
    for _ in range(limit + 1):
        found = _witness(("and", *unseen), given)
        if found is None or found == "unknown":
            return found is None
        unseen.append(("or", *(("!=", size, evaluate(size, found)) for size in sizes)))
    return False


def _possible(claim: Claim, given: Claims) -> bool | None:
    witness = _witness(claim, given)
    return None if witness == "unknown" else witness is not None


@functools.lru_cache(maxsize=8192)
def _witness(claim: Claim, given: Claims) -> Sizes | Literal["unknown"] | None:
    """Sizes at which `claim` and `given` hold; None if it is proved that there are none."""
    names = variables(claim, *given)
    if len(plain := without_floats((claim, *given))) <= len(given):
        start = smallest(ANY, (*plain, *((">=", name, 1) for name in names)))
        if start is None:
            return "unknown" if satisfiable(plain) else None
        return search((claim, *given), start) or "unknown"
    for sizes in _sample_sizes(names, given):
        if holds(claim, sizes):
            return sizes
    if not names or _by_algebra(claim, given) is False:
        return None
    try:
        return solve((claim, *given))
    except TooComplexError:
        is_refuted = _fails_at_every_remainder(claim) or _remainders_contradict((claim, *given))
        return None if is_refuted else "unknown"


def _remainders_contradict(claims: Claims) -> bool:
    """Tries all values of the claims that depend on the variables' remainders alone."""
    periodic = [claim for claim in claims if _is_periodic(claim)]
    names, modulus = variables(*periodic), math.lcm(*map(period, periodic))
    if modulus ** len(names) > MAX_REMAINDERS**2:
        return False
    points = itertools.product(range(modulus), repeat=len(names))
    return not any(holds(("and", *periodic), dict(zip(names, p, strict=True))) for p in points)


def _is_periodic(tree: Tree) -> bool:
    match tree:
        case ("mod", dividend, int()):
            return all(part[0] in "+*^" for part in nodes(dividend))
        case (_, *operands):
            return all(map(_is_periodic, operands))
    return isinstance(tree, int)


def _fails_at_every_remainder(claim: Claim) -> bool:
    """Tries each remainder of each variable. That shows what z3 may not: `h * (h + 1)` is even."""
    names, modulus = variables(claim), period(claim)
    if modulus ** len(names) > MAX_REMAINDERS:
        return False
    cases = [[("==", ("mod", name, modulus), r) for r in range(modulus)] for name in names]
    return all(_by_algebra(claim, case) is False for case in itertools.product(*cases))


def _by_algebra(claim: Claim, given: Claims) -> bool | None:
    """The truth of a comparison that bounds on the gap between its sides settle; else None."""
    match claim:
        case ("not", inner):
            truth = _by_algebra(inner, given)
            return None if truth is None else not truth
        case ("or", *options):
            return True if any(_by_algebra(option, given) for option in options) else None
        case (relation, a, b) if relation in RELATIONS:
            with contextlib.suppress(TooComplexError):
                for low, high in _enclosures(difference(a, b), given):
                    gaps = (low, high, 0) if low < 0 < high else (low, high)
                    if len(truths := {RELATIONS[relation](gap, 0) for gap in gaps}) == 1:
                        return truths.pop()
    return None


def _enclosures(size: Tree, given: Claims) -> Iterator[tuple[float, float]]:
    yield interval(size, given)
    normal = normalize(size, given)
    yield bounds(normal, given)
    yield interval(normal, given)


@functools.lru_cache(maxsize=256)
def _sample_sizes(names: tuple[str, ...], given: Claims) -> tuple[Sizes, ...]:
    """A few allowed sizes, small ones first. Most false claims fail at one of them."""
    constants = {abs(tree) for tree in subtrees(*given) if isinstance(tree, int)}
    near_constants = {k * c + step for c in constants for k in (1, 2, 3) for step in (-1, 0, 1)}
    pool = sorted(size for size in {*range(1, 9), 97, 210, 1024, *near_constants} if size > 0)
    allowed = {}
    for name in names:
        own = [claim for claim in given if variables(claim) == (name,)]
        allowed[name] = [size for size in pool if all(holds(c, {name: size}) for c in own)]
        if not allowed[name]:
            return ()
    choose = random.Random(0).choice
    points = [{name: allowed[name][: i + 1][-1] for name in names} for i in (0, 1, len(pool))]
    points += [{name: choose(allowed[name]) for name in names} for _ in range(8)]
    return tuple(sizes for sizes in points if all(holds(claim, sizes) for claim in given))
