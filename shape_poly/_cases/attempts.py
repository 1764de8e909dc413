"""Traces one case: all sizes at which a function takes the same path as at one set of sizes."""

from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import jax
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import Claims, Sizes, bearing_on, holds, opposite, show
from shape_poly._cases.constraints import make_scope
from shape_poly._cases.request import Request
from shape_poly._proof.prove import has_few_values, proves
from shape_poly._proof.simplify import simplest
from shape_poly._tracing import frames, hooks, tracing
from shape_poly._tracing.arithmetic import limits_of
from shape_poly._tracing.dims import UnsupportedJaxError
from shape_poly._tracing.doubts import Doubt, Site
from shape_poly._tracing.frames import Line
from shape_poly._tracing.scope import Condition, ExportScope

MAX_RETRACES = 32  # for one set of sizes
MAX_SUSPECTS = 3  # doubts to try, for an error that no call into JAX explains

Product = TypeVar("Product")


class Tracing(NamedTuple, Generic[Product]):
    """How to trace a case, and what to make of it.

    Attributes:
        stage: Traces the function on abstract arguments, of symbolic or concrete sizes.
        finish: Takes the scope, what `stage` returned, and the arguments. The sizes' answers are
            still being recorded, so it may trace or lower more.
    """

    stage: Callable[..., Any]
    finish: Callable[[ExportScope, Any, list[Any]], Product]


class Outcome(NamedTuple, Generic[Product]):
    """What the function does wherever `conditions` hold, as they do at `sizes`.

    Attributes:
        status: Whether it was traced, raises itself, or runs but not at symbolic sizes.
        product: What was made of the trace.
        error: Why there is none. None if it wants too many values of a size as integers.
        culprits: The conditions that would have to fix sizes for it to be traced.
    """

    status: Literal["traced", "raises", "untraceable"]
    conditions: tuple[Condition, ...]
    sizes: Sizes
    product: Product | None = None
    limits: Claims = ()
    error: Exception | None = None
    culprits: tuple[Condition, ...] = ()

    @property
    def claims(self) -> Claims:
        return tuple(condition.claim for condition in self.conditions)


class _Trace(NamedTuple):
    outcome: Outcome
    errors: list[list[Doubt]]  # the doubts behind each error of JAX's, caught or not
    last_doubts: list[Doubt]
    initial_count: int  # how many conditions it began with


class CaseTracer(Generic[Product]):
    """Traces one request at any sizes, and keeps what it learns of the code on the way."""

    def __init__(self, request: Request, how: Tracing[Product]) -> None:
        hooks.install()
        self.request, self._how = request, how
        self._must_be_equal: set[Site] = set()
        self._reraisers: set[CodeType] = set()

    def follow(self, sizes: Sizes, known: Sequence[Condition] = ()) -> Outcome[Product]:
        """The outcome at `sizes`. Its conditions begin with the `known` ones, which hold there."""
        trace = self._trace_with_equalities(sizes, known)
        concrete = self.concrete_error(sizes) if trace.outcome.error else None
        if concrete and (not known or _is_same_failure(trace.outcome, concrete)):
            return Outcome("raises", self._with_negated_doubts(trace), sizes, error=concrete)
        if trace.outcome.error and not concrete:
            trace = self._retry(trace)
        if trace.outcome.error:
            return self._with_fixed_sizes(trace, concrete)
        return self._limit_integers(trace.outcome, len(known))

    def concrete_error(self, sizes: Sizes) -> Exception | None:
        """What the function raises at concrete sizes, as it would under `jit`."""
        try:
            self._how.stage(*self.request.concrete_arguments(sizes))
        except Exception as error:
            return error
        return None

    def _trace_with_equalities(self, sizes: Sizes, known: Sequence[Condition]) -> _Trace:
        """Traces again for as long as JAX raises because it was denied a true equality."""
        for _ in range(MAX_RETRACES):
            trace = self._trace(sizes, known)
            if (corrected := self._corrected(trace)) is None:
                return trace
            known = corrected
        error = RuntimeError(f"It was traced {MAX_RETRACES} times, and each needed a new equality.")
        return trace._replace(outcome=trace.outcome._replace(error=error))

    def _corrected(self, trace: _Trace) -> list[Condition] | None:
        """The conditions for another trace, if JAX raised on an answer that is false here."""
        sizes, conditions = trace.outcome.sizes, trace.outcome.conditions
        for doubts in trace.errors:
            true = [doubt for doubt in doubts if holds(doubt.claim, sizes)]
            if not true:
                continue
            cause = min(true, key=lambda doubt: doubt.asks_0_or_1)  # the latest, among equals
            if not cause.asks_0_or_1 and not cause.is_lookup and cause.site:
                self._must_be_equal.add(cause.site)
            # Sizes that are equal need not be 1 as well, so their case is split off first.
            false = [
                d
                for d in doubts
                if cause.asks_0_or_1 and not holds(d.claim, sizes) and not d.asks_0_or_1
            ]
            kept = conditions if doubts is trace.errors[-1] and trace.outcome.error else ()
            return self._extended(kept or conditions[: cause.position], [*false, cause], trace)
        return None

    def _extended(
        self, conditions: Sequence[Condition], doubts: Sequence[Doubt], trace: _Trace
    ) -> list[Condition]:
        """`conditions`, and then each doubt as the trace's concrete sizes answer it."""
        sizes, error = trace.outcome.sizes, trace.outcome.error
        extended = list(conditions)
        for doubt in doubts:
            answer = doubt.claim if holds(doubt.claim, sizes) else opposite(doubt.claim)
            given = (*self.request.given, *(condition.claim for condition in extended))
            if not proves(answer, bearing_on(answer, given)):
                lines = frames.failing_lines(error) if error else doubt.lines()
                reason = (
                    summary(error)
                    if error
                    else f"It catches an error unless `{show(doubt.claim)}`."
                )
                extended += [Condition(c, reason, lines) for c in simplest(answer, given, sizes)]
        return extended

    def _with_negated_doubts(self, trace: _Trace) -> tuple[Condition, ...]:
        """The conditions under which JAX raises just where it did."""
        doubts = [doubt for group in trace.errors for doubt in group]
        doubts.sort(key=lambda doubt: doubt.asks_0_or_1)
        return tuple(self._extended(trace.outcome.conditions, doubts, trace))

    def _retry(self, trace: _Trace) -> _Trace:
        """Tries other conditions up front, to get past an error that concrete sizes do not meet."""
        sizes = trace.outcome.sizes
        for _ in range(MAX_RETRACES):
            conditions = trace.outcome.conditions
            attempts = [self._extended(conditions, [doubt], trace) for doubt in trace.last_doubts]
            if len(conditions) > trace.initial_count:
                # Known from the start, the new conditions simplify more sizes.
                attempts.insert(0, list(conditions))
            retries = (self._trace_with_equalities(sizes, known) for known in attempts)
            further = next((t for t in retries if _failing_lines(t) != _failing_lines(trace)), None)
            if further is None or further.outcome.error is None:
                return further or trace
            trace = further
        return trace

    def _with_fixed_sizes(self, trace: _Trace, concrete: Exception | None) -> Outcome:
        """Makes Python ints of as few variables as it takes, if they have few enough values.

        It fixes enough of them for the function to be traced, or to reach its `concrete` error.
        """
        sizes, error = trace.outcome.sizes, trace.outcome.error
        assert error is not None
        conditions = self._with_negated_doubts(trace)
        reason, lines = summary(error), frames.failing_lines(error)

        def attempt(names: Sequence[str]) -> Outcome:
            fixed = [Condition(("==", name, sizes[name]), reason, lines, "fixed") for name in names]
            result = self._trace_with_equalities(sizes, [*conditions, *fixed])
            if concrete and result.outcome.error and _is_same_failure(result.outcome, concrete):
                return Outcome("raises", self._with_negated_doubts(result), sizes, error=concrete)
            return result.outcome

        already = fixed_names(conditions)
        needed = [name for name in self.request.names if name not in already]
        best = attempt(needed) if needed else trace.outcome
        if best.status == "untraceable":  # No size is to blame.
            status: Any = "raises" if concrete else "untraceable"
            return Outcome(status, conditions, sizes, error=concrete or best.error)
        for name in needed.copy():
            fewer = [other for other in needed if other != name]
            if fewer and (outcome := attempt(fewer)).status != "untraceable":
                needed, best = fewer, outcome
        limited = self._limit_integers(best, len(conditions))
        return limited._replace(error=error) if limited.status == "untraceable" else limited

    def _limit_integers(self, outcome: Outcome, start: int) -> Outcome:
        """`outcome`, unless the sizes that it needs as integers have too many values."""
        new = enumerate(outcome.conditions[start:], start)
        positions = [i for i, condition in new if condition.kind in ("integer", "fixed")]
        if not positions:
            return outcome
        culprits = tuple(outcome.conditions[i] for i in positions)
        wanted = tuple(condition.claim[1] for condition in culprits)
        others = (claim for i, claim in enumerate(outcome.claims) if i < positions[0])
        given = bearing_on(("+", *wanted), (*self.request.given, *others))
        if has_few_values(wanted, given, self.request.options.max_cases):
            return outcome
        before = outcome.conditions[: positions[0]]
        return Outcome("untraceable", before, outcome.sizes, culprits=culprits)

    def _trace(self, sizes: Sizes, known: Sequence[Condition]) -> _Trace:
        fixed = tuple(("==", name, sizes[name]) for name in fixed_names(known))
        scope = make_scope(ExportScope, (*fixed, *self.request.given))
        scope.follow(sizes, known, self._must_be_equal, self._reraisers)
        try:
            outcome = self._run(scope)
        except UnsupportedJaxError:
            raise
        except Exception as error:
            if scope.told_inconclusive and isinstance(error, InconclusiveDimensionOperation):
                self._reraisers.add(scope.told_inconclusive)
                return self._trace(sizes, known)
            outcome = Outcome("untraceable", tuple(scope.conditions), sizes, error=error)
        errors, recent = scope.doubts.behind_errors(), scope.doubts.all[::-1]
        tracing.stop(scope)
        true = {d.claim: d for d in recent[:64] if not d.is_lookup and holds(d.claim, sizes)}
        last = sorted(true.values(), key=lambda doubt: doubt.asks_0_or_1)[:MAX_SUSPECTS]
        trace = _Trace(outcome, errors, last, len(known))
        if outcome.error is None and errors and self._corrected(trace) is None:
            # The function caught an error that it does meet here, though not at all sizes.
            conditions = self._with_negated_doubts(trace)
            if len(conditions) > len(outcome.conditions):
                return self._trace(sizes, conditions)
        return trace

    def _run(self, scope: ExportScope) -> Outcome[Product]:
        arguments = self.request.symbolic_arguments(scope)
        staged = tracing.run(scope, self._how.stage, *arguments)
        product = self._how.finish(scope, staged, arguments)
        limits = tuple(limits_of(scope))
        return Outcome("traced", tuple(scope.conditions), scope.sizes, product, limits)


def fixed_names(conditions: Sequence[Condition]) -> list[str]:
    """The variables that are Python ints under `conditions`."""
    return [c.claim[1] for c in conditions if c.kind == "fixed" and c.claim[0] == "=="]


def summary(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or repr(error)


def _is_same_failure(outcome: Outcome, concrete: Exception) -> bool:
    """Whether a trace failed where concrete sizes do, and not for want of a Python int."""
    error = outcome.error
    assert error is not None
    if isinstance(error, jax.errors.JAXTypeError) and type(concrete) is not type(error):
        return False
    ours, theirs = (frames.users_lines(frames.failing_lines(e))[-1:] for e in (error, concrete))
    return ours == theirs


def _failing_lines(trace: _Trace) -> tuple[Line, ...] | None:
    return frames.failing_lines(trace.outcome.error) if trace.outcome.error else None
