"""Says why a function does not export as one program: where, at which sizes, and what helps."""

import collections
import itertools
import linecache
import os
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import (
    Claims,
    Sizes,
    TooComplexError,
    bearing_on,
    has_floats,
    holds,
    opposite,
    show,
    show_sizes,
    variables,
)
from shape_poly._cases.attempts import Outcome, summary
from shape_poly._cases.constraints import spell
from shape_poly._cases.driver import Cases
from shape_poly._cases.request import Options, Request
from shape_poly._proof.prove import has_few_values, smallest
from shape_poly._proof.simplify import as_constraints, shortest
from shape_poly._tracing import frames
from shape_poly._tracing.frames import Line
from shape_poly._tracing.scope import Condition

MAX_TRIALS = 4  # further exports, to try a hint
MAX_OUTCOMES = 8  # in search of sizes at which a function runs
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class NeedsIntegerError(InconclusiveDimensionOperation, TypeError, IndexError):
    """A size is used as a Python int. Plain JAX would raise one of these three."""


def splits(outcome: Outcome) -> list[Condition]:
    """The conditions that keep an outcome from being the one program that `export` returns."""
    return [condition for condition in outcome.conditions if condition.kind != "divisor"]


def refuse_one_program(
    cases: Cases, outcome: Outcome, attempt: Callable[[Claims], Outcome]
) -> Exception:
    """The error of `export`. `attempt` exports under other constraints."""
    request = cases.request
    if outcome.status == "raises":
        return _example_raises(cases, outcome)
    integers = tuple(c for c in outcome.conditions if c.kind in ("integer", "fixed"))
    if outcome.status == "untraceable" or integers:
        return unexportable(request, outcome._replace(specialized=outcome.specialized or integers))
    first = splits(outcome)[0]
    remedies = []
    if first.callee in ("max", "min"):
        remedies.append(
            f"Write `jax.core.{first.callee}_dim` for `{first.callee}`: it needs no constraint."
        )
    remedies.append("`export_program` takes it as it is, with a case for each answer.")
    if (hint := _tried_hint(request, outcome, attempt)) is None:
        remedies.append("No constraint was found that repairs it.")
    else:
        if has_few_values(request.names, (*request.given, *hint), 1):
            remedies.append("The constraints that one program needs leave one size only.")
        further = "the further " if request.given else ""
        remedies.append(f"It exports with {further}constraints={[*map(spell, hint)]}.")
    where = _other_sizes(cases, outcome, first)
    return InconclusiveDimensionOperation(_report(first.lines, first.reason, where, *remedies))


def _tried_hint(
    request: Request, outcome: Outcome, attempt: Callable[[Claims], Outcome]
) -> Claims | None:
    hint: Claims = ()
    if any(map(has_floats, outcome.claims)):
        return None
    for _ in range(MAX_TRIALS):
        claims = (*hint, *(condition.claim for condition in splits(outcome)))
        hint = as_constraints(claims, request.given, request.example)
        try:
            outcome = attempt((*request.given, *hint))
        except ValueError:  # JAX cannot take it as a constraint.
            return None
        if outcome.status != "traced":
            return None
        if not splits(outcome):
            return hint
    return None


def _other_sizes(cases: Cases, outcome: Outcome, condition: Condition) -> str:
    request, negated = cases.request, opposite(condition.claim)
    earlier = outcome.claims[: outcome.conditions.index(condition)]
    given = bearing_on(negated, (*request.given, *earlier, *request.valid_shapes()))
    if (least := smallest(negated, given)) is None:
        if has_floats(negated):
            return "That cannot be proved to be the same at all sizes."
        return "The solver reached its limit before it could prove or refute this."
    # A size of 1 might broadcast, and so not fail.
    above_one = smallest(negated, (*((">", name, 1) for name in least), *given))
    above_example = smallest(
        negated, (*((">=", name, outcome.sizes[name]) for name in least), *given)
    )
    for sizes in filter(None, dict.fromkeys(map(_items, (least, above_one, above_example)))):
        if cases.concrete_error({**outcome.sizes, **dict(sizes)}):
            return f"It fails at {show_sizes(dict(sizes))}."
    return f"It takes another path at {show_sizes(least)}."


def _items(sizes: Sizes | None) -> tuple[tuple[str, int], ...]:
    return tuple((sizes or {}).items())


def _example_raises(cases: Cases, outcome: Outcome) -> Exception:
    """The function's own error; or, if it runs at other sizes, an error that names some."""
    assert outcome.error is not None
    others = itertools.islice(cases.starting_from(outcome), MAX_OUTCOMES)
    if (working := next((o for o in others if o.status != "raises"), None)) is None:
        return outcome.error
    error = InconclusiveDimensionOperation(
        _report(
            frames.failing_lines(outcome.error),
            summary(outcome.error),
            f"It fails at {show_sizes(outcome.sizes)}. That is so under `jit` too, so give an "
            f"example of sizes at which it runs, such as {show_sizes(working.sizes)}.",
        )
    )
    error.__cause__ = outcome.error
    return error


def unexportable(request: Request, outcome: Outcome) -> Exception:
    """The error for a function that runs at the example's sizes, but not at symbolic ones."""
    lines = outcome.specialized[0].lines if outcome.specialized else ()
    if outcome.error and not (frames.users_lines(lines) or frames.library_function(lines)):
        return outcome.error
    first = outcome.specialized[0]
    names = variables(*(condition.claim for condition in outcome.specialized))
    width = max(1, min(8, int(request.options.max_cases ** (1 / len(names)) + 1e-9)))
    bounds = []
    for name in names:
        low = max(1, outcome.sizes[name] - width // 2)
        bounds += [f"{name} >= {low}"] * (low > 1) + [f"{name} <= {low + width - 1}"]
    bounded = (
        f"Or fix {' and '.join(names)} in the spec. Or leave at most {request.options.max_cases} "
        f"values, of which `export_program` makes a case each: constraints={bounds}."
    )
    error = NeedsIntegerError(_report(first.lines, *_cause(first, outcome.error), bounded))
    error.__cause__ = outcome.error
    return error


def untraceable(outcome: Outcome) -> str:
    """Where and why a function that runs cannot be traced with symbolic sizes, and a remedy."""
    if outcome.specialized:
        first = outcome.specialized[0]
        return located(first.lines, *_cause(first, outcome.error))
    assert outcome.error is not None
    remedy = "Write that line so that it takes a symbolic size, or keep that axis at a fixed size."
    return located(frames.failing_lines(outcome.error), summary(outcome.error), remedy)


def _cause(condition: Condition, error: Exception | None) -> tuple[str, str]:
    """Why a size must be an integer, and how to write the function so that it need not."""
    if isinstance(error, TooComplexError):
        return condition.reason, "Constraints under which each window and slice fits keep it short."
    function = frames.library_function(condition.lines)
    if function and not isinstance(error, jax.errors.JAXTypeError):
        return (
            f"`{function}` is at fault: it cannot take the symbolic size "
            f"`{show(condition.claim[1])}`. {condition.reason}",
            "Pad that axis to a fixed size before the call, if the result allows it.",
        )
    source = _source(frames.users_lines(condition.lines)[-1:])
    if isinstance(error, jax.errors.JAXTypeError):
        return (
            "A size that meets an array or a float32 becomes a traced value, which Python cannot "
            "branch on or convert.",
            "Compute with the size in integers or in Python's floats.",
        )
    if isinstance(error, KeyError):
        return (
            f"The symbolic key `{error}` is looked up in a dict.",
            "Compare it with `==` instead.",
        )
    if condition.kind == "fixed":
        return condition.reason, "Write that line without a Python integer for the size."
    advice = (
        "Make arrays with `jnp` and not with `np`, and use `lax.scan` or `lax.fori_loop` for a "
        "loop over `range`."
    )
    if condition.callee is None and "[" in source:
        advice += " Convert a NumPy array or a list before indexing it: `jnp.asarray(table)[:n]`."
    if (
        condition.callee in ("get", "set")
        or (not condition.callee and {*source.split()} & {"in"})
        or "{" in source
    ):
        advice += " Look a size up in a tuple, not in a set or a dict."
    return condition.reason, advice


def too_many_cases(request: Request, found: Sequence[Outcome]) -> Exception:
    """The error for a function that has more than `max_cases` cases, of which these are some."""
    conditions = {condition for outcome in found for condition in outcome.conditions}
    places = collections.Counter(_place(condition.lines) for condition in conditions)
    hint = as_constraints(found[0].claims, request.given, found[0].sizes)
    lines = [f"  {place}" for place, _ in sorted(places.items(), key=lambda p: (-p[1], p[0]))[:8]]
    return InconclusiveDimensionOperation(
        "\n".join([
            f"The function has more than max_cases={request.options.max_cases} cases. "
            "These lines split it:",
            *lines,
            "Raise `max_cases`, or narrow the sizes. The example's case is the only one with "
            f"{'the further ' if request.given else ''}constraints={[*map(spell, hint)]}.",
        ])
    )  # fmt: skip


def too_many_small_cases(options: Options, bounds: Claims) -> str:
    """A warning's sentence on the smallest sizes, which have been left out."""
    return (
        f"Where {' or '.join(map(show, bounds))}: these sizes have more cases than "
        f"max_cases={options.max_cases} allows. Raise that, or rule them out with `constraints`."
    )


def given_up(request: Request, outcome: Outcome) -> str:
    """A warning's sentence on sizes at which the function runs, but cannot be exported."""
    is_witness = all(holds(claim, outcome.sizes) for claim in outcome.claims)
    claims = (
        shortest(outcome.claims, request.given, outcome.sizes) if is_witness else outcome.claims
    )
    if outcome.specialized:
        cause, lines = (
            _cause(outcome.specialized[0], outcome.error)[0],
            outcome.specialized[0].lines,
        )
    else:
        assert outcome.error is not None
        cause, lines = summary(outcome.error), frames.failing_lines(outcome.error)
    return f"Where {' and '.join(map(show, claims))}: {cause} ({_place(lines)})"


def _report(lines: Sequence[Line], *sentences: str) -> str:
    return "Cannot export for every size" + (": " if lines else ".\n") + located(lines, *sentences)


def located(lines: Sequence[Line], *sentences: str) -> str:
    """The last of the user's lines with its source, and then `sentences`, one to a line."""
    lines = [line for line in lines if not line.file.startswith(_PACKAGE)]
    users = frames.users_lines(lines)
    shown = users[-1:] or lines[:1]
    installed = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    own = [line for line in users if not line.file.startswith(installed)][-1:]
    heading = [_place(lines)] if shown else []
    heading += [f"    {source}"] if (source := _source(shown)) else []
    if own and own != shown:
        heading += [f"It is called from {_place(own)}", f"    {_source(own)}"]
    return "\n".join([*heading, *sentences])


def _place(lines: Sequence[Line]) -> str:
    shown = frames.users_lines(lines)[-1:] or lines[:1]
    return "".join(f"{line.file}:{line.number}, in {line.function}" for line in shown) or "in JAX"


def _source(lines: Sequence[Line]) -> str:
    return "".join(linecache.getline(line.file, line.number).strip() for line in lines)
