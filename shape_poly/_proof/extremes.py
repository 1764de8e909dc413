"""How large and how small a size can get."""

import functools
import itertools
import math

from shape_poly._algebra.expression import (
    Claims,
    TooComplexError,
    Tree,
    bearing_on,
    evaluate,
    nodes,
    substitute,
    variables,
)
from shape_poly._proof.bounds import interval
from shape_poly._proof.prove import ANY, proves, some_sizes

MAX_OFFSET = 2**12  # up to which a constant bound is looked for, where intervals give none


@functools.lru_cache(maxsize=4096)
def largest(size: Tree, given: Claims) -> int | None:
    """The largest value of a size, or more if the solver gives up. None if no bound is found."""
    given = bearing_on(size, given)
    high = interval(size, given)[1]
    if high == math.inf:
        if not proves(("<=", size, MAX_OFFSET), given):
            return None
        high = MAX_OFFSET
    low, probe = None, high  # Most sizes reach the end of their interval.
    while low is None or low < high:
        if probe is None or not proves(("<", size, probe), given):
            claim = ANY if probe is None else (">=", size, probe)
            if (found := some_sizes(claim, (("==", size, size), *given))) is None:
                break
            low = evaluate(size, found)
        else:
            high = probe - 1
        probe = None if low is None else (low + high + 1) // 2
    return high


@functools.lru_cache(maxsize=4096)
def upper_bound(size: Tree, given: Claims) -> Tree:
    """A formula that bounds `size` when each of its variables is replaced by a bound on that.

    `given` holds of the variables themselves, and need not hold of their bounds.
    """
    given = bearing_on(size, given)
    if variables(size) and _never_falls(size, given):
        return size
    if (constant := largest(size, given)) is not None:
        return constant

    low = functools.partial(_lower_bound, given=given)
    high = functools.partial(upper_bound, given=given)
    match size:
        case ("+", *terms):
            return ("+", *map(high, terms))
        case ("*", int(k), factor) if k < 0:
            return ("*", k, low(factor))
        case ("*", *factors) if all(proves((">=", factor, 0), given) for factor in factors):
            return ("*", *map(high, factors))
        case ("*", first, *others):
            rest = others[0] if len(others) == 1 else ("*", *others)
            corners = itertools.product((low(first), high(first)), (low(rest), high(rest)))
            return functools.reduce(lambda a, b: ("max", a, b), (("*", *c) for c in corners))
        case ("^", base, int(exponent)):
            return high(("*", 1, *[base] * exponent))
        case ("max" | "min" as extremum, a, b):
            return (extremum, high(a), high(b))
        case ("floordiv", a, int(k)) if k > 0:
            return ("floordiv", high(a), k)
        case ("floordiv", a, b):
            return ("max", high(a), 0 if proves((">", b, 0), given) else ("*", -1, low(a)))
        case ("mod", _, b):
            return ("max", high(b), 0)
    raise TooComplexError("no bound was found for a size")


def _lower_bound(size: Tree, given: Claims) -> Tree:
    match size:
        case _ if (constant := largest(("*", -1, size), given)) is not None:
            return -constant
        case ("max" | "min" as extremum, a, b):
            return (extremum, _lower_bound(a, given), _lower_bound(b, given))
        case ("floordiv", a, int(k)) if k > 0:
            return ("floordiv", _lower_bound(a, given), k)
        case ("+", *terms):
            return ("+", *(_lower_bound(term, given) for term in terms))
        case ("*", int(k), factor):
            return ("*", k, (upper_bound if k < 0 else _lower_bound)(factor, given))
    raise TooComplexError("no bound was found for a size")


def _never_falls(size: Tree, given: Claims) -> bool:
    if _rises_by_its_form(size):
        return True
    larger = {name: f"{name}'" for name in variables(size)}
    ordered = tuple(("<=", name, other) for name, other in larger.items())
    divides_by_a_size = any(
        part[0] in ("floordiv", "mod") and variables(part[2]) for part in nodes(size)
    )
    # A divisor that the facts keep from zero may be zero at the bounds.
    return not divides_by_a_size and proves(
        ("<=", size, substitute(size, larger)), (*given, *ordered)
    )


def _rises_by_its_form(size: Tree) -> bool:
    match size:
        case ("+" | "max" | "min", *parts):
            return all(map(_rises_by_its_form, parts))
        case ("floordiv", dividend, int(k)):
            return k > 0 and _rises_by_its_form(dividend)
        case ("*" | "^", *factors):
            return all(_rises_by_its_form(f) and interval(f)[0] >= 0 for f in factors)
    return not isinstance(size, tuple)
