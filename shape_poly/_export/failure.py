"""A failed export, and the questions about sizes that may have caused it."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import Claim, TooComplexError, has_remainder, variables
from shape_poly._algebra.parser import parse_list
from shape_poly._proof.prove import status
from shape_poly._tracing.dims import constraints_of
from shape_poly._tracing.frames import Line, failing_line
from shape_poly._tracing.scope import Doubt, ExportScope

MAX_SUSPECTS = 3


class Failure(NamedTuple):
    error: Exception
    line: Line | None
    suspects: list[Doubt]  # The likeliest cause comes first.


def diagnose(scope: ExportScope, error: Exception, names: tuple[str, ...]) -> Failure:
    """The suspects for an error that tracing raised, where the specs have the variables `names`."""
    line = failing_line(error)
    doubts = [doubt for doubt in reversed(scope.doubts) if doubt.line == line]
    if isinstance(error, InconclusiveDimensionOperation | TooComplexError):
        if doubts and doubts[0].reason:
            return Failure(error, line, doubts[:1])
        if scope.deferred:
            return Failure(error, scope.deferred.line, [scope.deferred])
    # JAX was told that some sizes are not known to be equal, and has raised an error of its own.
    doubts = [doubt._replace(reason=None) for doubt in doubts]
    quoted = (claim for claim in _quoted_mismatches(str(error)) if {*variables(claim)} <= {*names})
    doubts += [Doubt((claim,), line) for claim in quoted]
    suspects = (
        doubt
        for doubt in sorted(dict.fromkeys(doubts), key=is_routine)
        if status(doubt.claims[0], constraints_of(scope)) in ("sometimes", "unknown")
    )
    return Failure(error, line, list(itertools.islice(suspects, MAX_SUSPECTS)))


def is_routine(doubt: Doubt) -> bool:
    """JAX asks of nearly every size whether it is 0 or 1, so that is seldom what went wrong."""
    relation, a, b = doubt.claims[0]
    return not doubt.reason and relation == "==" and b in (0, 1) and not has_remainder(a)


def _quoted_mismatches(message: str) -> Iterator[Claim]:
    """Equalities between the shapes in a message.

    `jnp.stack`, `vmap` and `scan` compare sizes by putting them in a set, which leaves no doubt.
    """
    shapes, depth, start = [], 0, 0
    for bracket in re.finditer(r"[()\[\]]", message):
        start = start if depth else bracket.start()
        depth = max(0, depth + (1 if bracket[0] in "([" else -1))
        if depth == 0:
            with contextlib.suppress(ValueError):
                shapes.append(parse_list(message[start : bracket.end()]))
    if lengths := re.search(r"different leading axis sizes: (.*)\.", message):
        with contextlib.suppress(ValueError):
            shapes = [[length] for length in parse_list(lengths[1])]
    for first, second in itertools.pairwise(shapes):
        if len(first) == len(second):
            yield from (("==", a, b) for a, b in zip(first, second, strict=True))
