"""Finds every case of a function: traces one, breaks each of its conditions in turn, and goes on.

The sizes that keep a case's first conditions and break the next have an outcome of their own. So
the outcomes exclude one another, and together they cover all sizes that the constraints allow.
"""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Sizes,
    TooComplexError,
    bearing_on,
    opposite,
    variables,
)
from shape_poly._export.attempts import CaseExporter, Outcome, fixed_names
from shape_poly._proof.prove import satisfiable, smallest
from shape_poly._proof.simplify import simplest
from shape_poly._tracing.scope import Condition


class _Branch(NamedTuple):
    """The sizes that keep the conditions of `parent` up to `position`, and break that one."""

    parent: Outcome
    position: int


def outcomes(exporter: CaseExporter, first: Outcome) -> Iterator[Outcome]:
    """`first`, and then the outcomes at all other sizes."""
    yield first
    pending = collections.deque(_Branch(first, i) for i in range(len(first.conditions)))
    while pending:
        parent, position = pending.popleft()
        kept, broken = parent.conditions[:position], parent.conditions[position]
        given = (*exporter.request.given, *parent.claims[:position])
        negated = opposite(broken.claim)
        linked = bearing_on(negated, (*given, *exporter.request.valid_shapes()))
        linked += tuple(("<=", name, MAX_SIZE) for name in variables(negated, *linked))
        if not satisfiable((negated, *linked)):
            continue
        if (found := smallest(negated, linked)) is None:
            error = TooComplexError("The solver reached its limit in search of such sizes.")
            conditions = (*kept, broken._replace(claim=negated))
            yield Outcome("unexportable", conditions, parent.sizes, error=error)
            continue
        sizes = {**parent.sizes, **found}
        others = [broken._replace(claim=c, kind="branch") for c in simplest(negated, given, sizes)]
        known = [*kept, *others, *_still_fixed(parent, position, sizes)]
        outcome = exporter.follow(sizes, known)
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
