"""Turns a function and its specs into traced cases: the one at some sizes, or all of them."""

import collections
import threading
from collections.abc import Iterator
from typing import Generic, NamedTuple

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Sizes,
    TooComplexError,
    bearing_on,
    holds,
    opposite,
    variables,
)
from shape_poly._cases.attempts import CaseTracer, Outcome, Product, Tracing, fixed_names
from shape_poly._cases.request import Request
from shape_poly._proof.prove import satisfiable, smallest
from shape_poly._proof.simplify import simplest
from shape_poly._tracing.scope import Condition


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

    def starting_from(self, first: Outcome[Product]) -> Iterator[Outcome[Product]]:
        """`first`, and then the outcomes at all other sizes. They exclude one another."""
        return _outcomes(self._tracer, first)

    def concrete_error(self, sizes: Sizes) -> Exception | None:
        """What the function raises at concrete sizes, as it would under `jit`."""
        return self._tracer.concrete_error(sizes)


class _Branch(NamedTuple):
    """The sizes that keep the conditions of `parent` up to `position`, and break that one."""

    parent: Outcome
    position: int


def _outcomes(tracer: CaseTracer[Product], first: Outcome[Product]) -> Iterator[Outcome[Product]]:
    """Breaks each condition of an outcome in turn, traces the function there, and goes on."""
    yield first
    pending = collections.deque(_Branch(first, i) for i in range(len(first.conditions)))
    while pending:
        parent, position = pending.popleft()
        kept, broken = parent.conditions[:position], parent.conditions[position]
        given = (*tracer.request.given, *parent.claims[:position])
        negated = opposite(broken.claim)
        linked = bearing_on(negated, (*given, *tracer.request.valid_shapes()))
        linked += tuple(("<=", name, MAX_SIZE) for name in variables(negated, *linked))
        if not satisfiable((negated, *linked)):
            continue
        if (found := smallest(negated, linked)) is None:
            error = TooComplexError("The solver reached its limit in search of such sizes.")
            conditions = (*kept, broken._replace(claim=negated))
            yield Outcome("untraceable", conditions, parent.sizes, error=error)
            continue
        sizes = {**parent.sizes, **found}
        others = [broken._replace(claim=c, kind="branch") for c in simplest(negated, given, sizes)]
        known = [*kept, *others, *_still_fixed(parent, position, sizes)]
        outcome = tracer.follow(sizes, known)
        yield outcome
        start = len(kept) + len(others)
        pending += (_Branch(outcome, i) for i in range(start, len(outcome.conditions)))


def _still_fixed(parent: Outcome, position: int, sizes: Sizes) -> list[Condition]:
    """A variable that had to be a Python int in `parent` has to be one at `sizes` too."""
    run = []
    for condition in parent.conditions[position:]:
        if not (names := fixed_names([condition])):
            break
        run.append(condition._replace(claim=("==", names[0], sizes[names[0]])))
    return run
