"""What the operators of a dimension mean under export. `_hooks` puts them in place."""

import functools
from collections.abc import Callable
from typing import Any

from shape_poly._algebra.expression import Claims, TooComplexError, Tree, nesting, show, variables
from shape_poly._algebra.normal import normalize
from shape_poly._proof.clamps import extremum, without_idle_clamps
from shape_poly._proof.prove import LARGEST, proves
from shape_poly._tracing.dims import constraints_of
from shape_poly._tracing.frames import asked_by_user
from shape_poly._tracing.scope import ExportScope

# JAX reasons about each `max` again when it loads a program: 0.15 s for three strided windows
# that may not fit (a division and a `max` each), 30 s for four.
MAX_CLAMP_NESTING = 7


def _settle(relation: str, scope: ExportScope, a: Tree, b: Tree) -> bool:
    """The answer that holds at every size."""
    claim, given = (relation, a, b), constraints_of(scope)
    if proves(claim, given):
        return True
    if proves(("not", claim), given):
        return False
    scope.refuse(f"The outcome depends on whether `{show(claim)}`.", claim, ("not", claim))


def _equal(scope: ExportScope, a: Tree, b: Tree) -> bool:
    if a == b or proves(("==", a, b), constraints_of(scope)):
        return True
    if asked_by_user():
        return _settle("==", scope, a, b)
    scope.note(("==", a, b))
    return False


def _divide(operation: str, scope: ExportScope, a: Tree, b: Tree) -> Tree:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    given = constraints_of(scope)
    if not isinstance(b, int):
        # A program that divides a size by zero kills its process.
        if asked_by_user() and not proves(("!=", b, 0), given):
            scope.refuse(f"The divisor `{show(b)}` may be zero.", ("!=", b, 0))
        # `reshape` divides by a product that includes its -1, but constraints speak of `a % b`.
        if proves(("<=", b, 0), given):
            positive = normalize(("*", -1, b), given)
            if proves(("==", ("mod", a, positive), 0), given):
                quotient = ("*", -1, ("floordiv", a, positive))
                return 0 if operation == "mod" else normalize(quotient, given)
    result = normalize((operation, a, b), given)
    if operation == "mod" and not isinstance(result, int):
        return (operation, a, b)  # Reads better than `a - b*floordiv(a, b)`.
    return result


def _clamp(operation: str, scope: ExportScope, a: Tree, b: Tree) -> Tree:
    given = constraints_of(scope)
    if asked_by_user():
        return _users_clamp(operation, a, b, given)
    if operation == "max" and b == 0 and nesting(a) >= MAX_CLAMP_NESTING:
        not_empty = (">=", a, 1)
        large = [(">=", name, LARGEST) for name in variables(a)]
        if not proves(not_empty, given) and proves(not_empty, (*large, *given)):
            # Tracing goes on, so that the bound that is asked for covers the last window too.
            reason = "Too many windows or slices in a row may each leave nothing of an axis."
            scope.refuse_later(reason, not_empty)
    return extremum(operation, a, b, given)


def _users_clamp(operation: str, a: Tree, b: Tree, given: Claims) -> Tree:
    a = without_idle_clamps(operation, a, b, given)
    result = extremum(operation, a, b, given)
    if result not in (a, b) and nesting(result) > MAX_CLAMP_NESTING:
        raise TooComplexError("too many `max_dim` or `min_dim` are nested for JAX to load it")
    return result


COMPARISONS: dict[str, Callable[..., Any]] = {
    "__eq__": _equal,
    "__ne__": lambda scope, a, b: not _equal(scope, a, b),
    "__bool__": lambda scope, a: not _equal(scope, a, 0),
    "__ge__": functools.partial(_settle, ">="),
    "__gt__": functools.partial(_settle, ">"),
    "__le__": functools.partial(_settle, "<="),
    "__lt__": functools.partial(_settle, "<"),
}
ARITHMETIC: dict[str, Callable[..., Tree]] = {
    "__floordiv__": functools.partial(_divide, "floordiv"),
    "__mod__": functools.partial(_divide, "mod"),
    "max": functools.partial(_clamp, "max"),
    "rmax": functools.partial(_clamp, "max"),
    "min": functools.partial(_clamp, "min"),
    "rmin": functools.partial(_clamp, "min"),
}
