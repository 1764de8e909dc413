"""Turns a failed export into an error that says where, at which sizes, and what repairs it."""

import linecache
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import (
    Claim,
    Claims,
    TooComplexError,
    has_remainder,
    show_sizes,
    variables,
)
from shape_poly._export.constraints import spell
from shape_poly._export.failure import Failure, is_routine
from shape_poly._proof.prove import satisfiable, smallest, status
from shape_poly._proof.repair import repair, without_implied
from shape_poly._tracing.dims import SymbolicDim
from shape_poly._tracing.frames import Line, traced_line
from shape_poly._tracing.scope import Doubt

MAX_TRIALS = 24  # further exports, in search of a repair


def explain(
    failure: Failure,
    attempt: Callable[[Claims], Any],
    given: Claims,
    example: Claims,
    traces_at_example: Callable[[], bool],
) -> Exception:
    """The error to raise.

    Args:
        failure: How the export failed under the constraints `given`.
        attempt: Exports under other constraints, and returns a `Failure` if that fails.
        given: The user's constraints.
        example: Equations that give the example's sizes.
        traces_at_example: Whether the function can be traced with those sizes fixed.
    """
    error = failure.error
    summary = str(error).partition("\n")[0] or repr(error)
    if advice := _advice(summary):
        kinds = (IndexError, InconclusiveDimensionOperation)
        kind = next((kind for kind in kinds if isinstance(error, kind)), TypeError)
        return _report(kind, failure, summary, advice)
    if (hidden := _hidden_branch(error)) and traces_at_example():
        return _report(InconclusiveDimensionOperation, failure, hidden)
    trials = iter(range(MAX_TRIALS))

    def search(failure: Failure, added: Claims) -> tuple[Doubt, Claim, Claims] | None:
        """A cause of `failure`, and all the constraints with which the export then succeeds."""
        for doubt, claim, more in _repairs(failure, (*given, *added), example):
            if next(trials, None) is None:
                break
            extended = without_implied((*added, *more), given)
            outcome = attempt((*given, *extended))
            if not isinstance(outcome, Failure):
                return doubt, claim, extended
            if is_routine(doubt) and outcome.line == failure.line:
                continue
            if found := search(outcome, extended):
                return doubt, claim, found[2]
        return None

    if found := search(failure, ()):
        doubt, claim, added = found
        texts = [spell(constraint) for constraint in added]
        remedy = f"It exports with {'the further ' if given else ''}constraints={texts}."
    elif failure.suspects and isinstance(error, InconclusiveDimensionOperation):
        doubt = failure.suspects[0]
        claim = doubt.claims[0]
        remedy = "No constraint was found that repairs it."
    elif isinstance(error, TooComplexError):
        remedy = "Constraints under which each window and slice fits keep the sizes short."
        return _report(InconclusiveDimensionOperation, failure, summary, remedy)
    else:
        return error  # No size is to blame.
    where = _where_it_fails(claim, doubt, given)
    return _report(InconclusiveDimensionOperation, failure, doubt.reason or summary, where, remedy)


def _repairs(
    failure: Failure, given: Claims, example: Claims
) -> Iterator[tuple[Doubt, Claim, Claims]]:
    def preference(option: tuple[Claim, Claims]) -> tuple[bool, bool]:
        """Plain multiples before other remainders, then the branch that the example takes."""
        is_uneven = any(has_remainder(c) and not spell(c).endswith(" 0") for c in option[1])
        return is_uneven, not satisfiable((option[0], *example))

    for doubt in failure.suspects:
        options = [(c, added) for c in doubt.claims if (added := repair(c, given, example))]
        for claim, added in sorted(options, key=preference):
            yield doubt, claim, added


def _where_it_fails(claim: Claim, doubt: Doubt, given: Claims) -> str:
    failing = None
    if claim[0] == "==" and not doubt.reason:  # A size of 1 might broadcast, and so not fail.
        sides = [(">", side, 1) for side in claim[1:] if variables(side)]
        failing = smallest(("not", claim), (*sides, *given))
    failing = failing or smallest(("not", claim), given)
    if failing is None or status(claim, given) == "unknown":
        return "The solver reached its limit before it could prove or refute this."
    return f"It fails at {show_sizes(failing)}."


def _heading(line: Line | None) -> str:
    if line is None:
        return "Cannot export for every size."
    source = linecache.getline(line.file, line.number).strip()
    place = f"Cannot export for every size: {line.file}:{line.number}, in {line.function}"
    return f"{place}\n    {source}" if source else place


def _hidden_branch(error: Exception) -> str | None:
    """The cause and the remedy, where Python wanted a size's value without comparing it."""
    if isinstance(error, KeyError) and SymbolicDim in map(type, jax.tree.leaves(error.args)):
        return f"The symbolic key `{error}` is looked up in a dict. Compare it with `==` instead."
    if isinstance(error, jax.errors.JAXTypeError):
        return (
            "A size that meets `/`, a float or an array becomes a traced value, which Python "
            "cannot branch on or convert. Keep to integers: `h > w` for `h / w > 1`, `h // 2` for "
            "`int(h * 0.5)`, and `(h + 1) // 2` for `math.ceil(h / 2)`."
        )
    return None


def _advice(text: str) -> str | None:
    """What to do about an error that comes from using a symbolic size as a Python integer."""
    if text.startswith(("slice indices must be integers", "only integers, slices")):
        return (
            "A NumPy array or a list cannot be sliced or indexed by a symbolic size. "
            "Convert it first: `jnp.asarray(table)[:n]`."
        )
    if SymbolicDim.__name__ in text or "requires a constant" in text:
        return (
            "A symbolic size is not a Python integer. Use `x.shape[0]` for `len(x)`, `jnp` for "
            "`np` and `math`, and `lax.scan` or `lax.fori_loop` for a loop over `range`."
        )
    return None


def _report(kind: type[Exception], failure: Failure, *lines: str) -> Exception:
    heading = _heading(failure.line or traced_line(failure.error))
    report = kind("\n".join([heading, *lines]))
    report.__cause__ = failure.error if failure.error.__traceback__ else None
    return report
