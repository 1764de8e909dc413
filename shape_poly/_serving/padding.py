"""Chooses the bucket of a request, and the form of its case that serves that bucket."""

import bisect
import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shape_poly._algebra.expression import OPERATORS, Sizes, evaluate, holds, show
from shape_poly._bucketing.buckets import as_buckets
from shape_poly._serving.contents import Contents, PaddedForm, StoredCase
from shape_poly._serving.signature import Shapes

Buckets: TypeAlias = Mapping[str, tuple[int, ...]]

MAX_SEARCHED = 2**20  # sizes of one bucket, among which `warm` looks for its cases


class Slot(NamedTuple):
    """What a padded program compiles once.

    Attributes:
        capacities: The bucket of each padded variable, and the size of each other one.
        padded: The variables whose true sizes each call passes.
    """

    case: StoredCase
    form: PaddedForm
    capacities: tuple[tuple[str, int], ...]
    padded: tuple[str, ...]


def check_buckets(contents: Contents, buckets: Mapping[str, Any]) -> Buckets:
    names, checked = contents.signature.names, {}
    for name, given in buckets.items():
        if name not in names:
            raise ValueError(
                f"padded: no spec has the variable {name!r}. The specs' variables are: "
                f"{', '.join(names) or 'none'}."
            )
        checked[name] = as_buckets("padded", name, given)
        caps = [
            c
            for c in contents.signature.constraints
            if c[:2] == ("<=", name) and isinstance(c[2], int)
        ]
        if broken := [claim for claim in caps if checked[name][-1] > claim[2]]:
            raise ValueError(
                f"padded: the program does not take {name} = {checked[name][-1]}, since it has the "
                f"constraint {show(broken[0])}. End the buckets at {broken[0][2]}."
            )
    return checked


def capacities_for(contents: Contents, buckets: Buckets, shapes: Shapes, sizes: Sizes) -> Sizes:
    capacities = {name: sizes[name] for name in contents.signature.names}
    for name, options in buckets.items():
        if sizes[name] > options[-1]:
            limit = ("<=", name, options[-1])
            contents.signature.refuse(shapes, sizes, [limit], "the last bucket needs")
        capacities[name] = options[bisect.bisect_left(options, sizes[name])]
    return capacities


def slot_for(case: StoredCase, buckets: Buckets, capacities: Sizes) -> Slot | None:
    """None if no form of the case serves these capacities."""
    for form in case.masking.forms:
        if all(holds(claim, capacities) for claim in (*form.conditions, *form.limits)):
            return Slot(case, form, tuple(capacities.items()), tuple(sorted(buckets)))
    return None


def cases_within(contents: Contents, buckets: Buckets, capacities: Sizes) -> Iterator[StoredCase]:
    """The cases of all requests that are padded to these capacities."""
    spans = {name: range(size, size + 1) for name, size in capacities.items()}
    for name, options in buckets.items():
        below = [0, *options][options.index(capacities[name])]
        spans[name] = range(below + 1, capacities[name] + 1)
    if math.prod(map(len, spans.values())) > MAX_SEARCHED:
        yield from contents.cases
        return
    grids = dict(zip(spans, np.ix_(*spans.values()), strict=True))
    operators = OPERATORS | {"max": np.maximum, "min": np.minimum}
    for case in contents.cases:
        inside: Any = True
        for claim in (*contents.signature.constraints, *case.conditions):
            with np.errstate(divide="ignore"), contextlib.suppress(KeyError):
                inside = inside & evaluate(claim, grids, operators)
        if np.any(inside):
            yield case
