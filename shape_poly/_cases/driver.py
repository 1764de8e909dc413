"""Turns a function and its specs into traced cases: the one at some sizes, or all of them."""

import heapq
import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claims,
    Sizes,
    TooComplexError,
    bearing_on,
    has_floats,
    holds,
    opposite,
    variables,
)
from shape_poly._cases.attempts import CaseTracer, Outcome, Product, Tracing, fixed_names
from shape_poly._cases.request import Request
from shape_poly._proof.prove import satisfiable, smallest
from shape_poly._proof.simplify import simplest
from shape_poly._tracing.scope import Condition

MAX_SMALL = 2**14  # the largest size that may be given up for having too many cases


class Cases(Generic[Product]):
    """The cases of one request. Each is traced when it is first asked for."""

    def __init__(self, request: Request, how: Tracing[Product]) -> None:
        self.request = request
        self._tracer = CaseTracer(request, how)
        self._known: list[Outcome[Product]] = []
        self._lock = threading.RLock()

    def at(self, sizes: Sizes) -> Outcome[Product]:
        """The outcome that holds at `sizes`."""
        with self._lock:
            if known := self.known_at(sizes):
                return known
            outcome = self._tracer.follow(sizes)
            if outcome.status != "raises":  # Its error is that of these sizes alone.
                self._known.append(outcome)
            return outcome

    def known_at(self, sizes: Sizes) -> Outcome[Product] | None:
        """The outcome that holds at `sizes`, if it has been traced."""
        holding = (o for o in self._known if all(holds(claim, sizes) for claim in o.claims))
        return next(holding, None)

    def specialized_if_small(self, outcome: Outcome[Product]) -> Outcome[Product]:
        """Where a branch for small sizes has too many values to trace: the one at its sizes."""
        if not outcome.specialized or _ceiling(outcome.claims).size > MAX_SMALL:
            return outcome
        return self._tracer.follow(outcome.sizes, (*outcome.conditions, *outcome.specialized))

    def starting_from(self, first: Outcome[Product]) -> "Exploration[Product]":
        """`first`, and then the outcomes at all other sizes. They exclude one another."""
        return Exploration(self._tracer, first)

    def concrete_error(self, sizes: Sizes) -> Exception | None:
        """What the function raises at concrete sizes, as it would under `jit`."""
        return self._tracer.concrete_error(sizes)


class _Ceiling(NamedTuple):
    """The least upper bound that some conditions put on a variable."""

    size: float
    name: str


def _ceiling(claims: Claims) -> _Ceiling:
    bounds = (
        _Ceiling(size, name)
        for relation, name, size in claims
        if relation in ("<=", "==") and isinstance(name, str) and isinstance(size, int)
    )
    return min(bounds, default=_Ceiling(math.inf, ""))


class Exploration(Generic[Product]):
    """Breaks each condition of an outcome in turn, traces the function there, and goes on.

    It takes the branches that reach the largest sizes first, since those matter most.
    """

    def __init__(self, tracer: CaseTracer[Product], first: Outcome[Product]) -> None:
        self._tracer, self._first = tracer, first
        self._pending: list[tuple[float, int, _Ceiling, Outcome[Product]]] = []
        self._order = itertools.count()
        self._small = 0.0  # up to here sizes are small, beside those of some traced case

    def __iter__(self) -> Iterator[Outcome[Product]]:
        self._branch(self._first, 0)
        yield self._first
        while self._pending:
            outcome = heapq.heappop(self._pending)[-1]
            if outcome.error is None:
                start = len(outcome.conditions) - len(outcome.specialized)
                outcome = self._tracer.follow(outcome.sizes, outcome.conditions)
                self._branch(outcome, start)
            yield outcome

    def count_left(self) -> int:
        """How many branches are known and not yet traced. Each may split further."""
        return len(self._pending)

    def is_small(self, claims: Claims) -> bool:
        return _ceiling(claims).size <= self._small

    def only_small_left(self, also: Outcome[Product] | None = None) -> Claims:
        """If the branches that are left, and `also`, have only small sizes: bounds on those."""
        ceilings = [ceiling for _, _, ceiling, _ in self._pending]
        ceilings += [_ceiling(also.claims)] if also else []
        if any(size > self._small for size, _ in ceilings):
            return ()
        bounds = {name: int(size) for size, name in sorted(ceilings)}
        return tuple(("<=", name, size) for name, size in sorted(bounds.items()))

    def _branch(self, parent: Outcome[Product], start: int) -> None:
        top = _ceiling((*self._tracer.request.given, *parent.claims))
        if parent.status == "traced" and top.size > 2 * parent.sizes.get(top.name, 0):
            self._small = max(self._small, min(top.size / 2, MAX_SMALL))
        for position in range(start, len(parent.conditions)):
            if branch := self._break(parent, position):
                ceiling = _ceiling(branch.claims[: len(branch.claims) - len(branch.specialized)])
                heapq.heappush(self._pending, (-ceiling.size, next(self._order), ceiling, branch))

    def _break(self, parent: Outcome[Product], position: int) -> Outcome[Product] | None:
        """Sizes, not yet traced, that keep the conditions up to `position` and break that one."""
        request, broken = self._tracer.request, parent.conditions[position]
        kept = _without_looser_bounds(parent.conditions[:position])
        given = (*request.given, *(condition.claim for condition in kept))
        negated = opposite(broken.claim)
        linked = bearing_on(negated, (*given, *request.valid_shapes()))
        linked += tuple(("<=", name, MAX_SIZE) for name in variables(negated, *linked))
        if not satisfiable((negated, *linked)):
            return None
        if (found := smallest(negated, linked)) is None:
            if any(map(has_floats, (negated, *linked))):
                return None  # Most such branches are empty, and no solver can prove it.
            error = TooComplexError("The solver reached its limit in search of such sizes.")
            conditions = (*kept, broken._replace(claim=negated))
            return Outcome("untraceable", conditions, parent.sizes, error=error)
        sizes = {**parent.sizes, **found}
        others = [broken._replace(claim=c, kind="branch") for c in simplest(negated, given, sizes)]
        fixed = tuple(_still_fixed(parent, position, sizes))
        conditions = (*_without_looser_bounds([*kept, *others]), *fixed)
        return Outcome("untraceable", conditions, sizes, specialized=fixed)


def _without_looser_bounds(conditions: Sequence[Condition]) -> list[Condition]:
    """Without this, a case for each of k values would have k conditions."""
    tightest: dict[Any, Condition] = {}
    for condition in conditions:
        relation, size, bound = claim = condition.claim
        is_bound = relation in ("<=", ">=") and isinstance(bound, int)
        key = (relation, size) if is_bound else claim
        if key not in tightest or (
            is_bound and holds((relation, bound, tightest[key].claim[2]), {})
        ):
            tightest[key] = condition
    return [*tightest.values()]


def _still_fixed(parent: Outcome, position: int, sizes: Sizes) -> list[Condition]:
    """A variable that had to be a Python int in `parent` has to be one at `sizes` too."""
    run = []
    for condition in parent.conditions[position:]:
        if not (names := fixed_names([condition])):
            break
        run.append(condition._replace(claim=("==", names[0], sizes[names[0]])))
    return run
