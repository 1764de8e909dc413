"""Traces one case: all sizes at which a function takes the same path as at one set of sizes."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import jax
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import Claims, Sizes, bearing_on, holds, opposite, show
from shape_poly._cases import cross_check
from shape_poly._cases.constraints import make_scope
from shape_poly._cases.cross_check import Staged
from shape_poly._cases.request import Request
from shape_poly._proof.prove import has_few_values, proves
from shape_poly._proof.simplify import simplest
from shape_poly._tracing import frames, hooks, observed, tracing
from shape_poly._tracing.arithmetic import limits_of
from shape_poly._tracing.calls import Assumption
from shape_poly._tracing.frames import Line
from shape_poly._tracing.patching import UnsupportedJaxError
from shape_poly._tracing.scope import Condition, ExportScope, Lessons

MAX_RETRACES = 64  # for one set of sizes
MAX_GUESSES = 3  # assumptions to try, for an error that no call into JAX explains

Product = TypeVar("Product")


class FinalError(Exception):
    """A refusal that no other trace of the same sizes can mend."""


class Tracing(NamedTuple, Generic[Product]):
    """How to trace a case, and what to make of it.

    Attributes:
        stage: Traces the function on abstract arguments, of symbolic or concrete sizes.
        view: Reads what `stage` returned. None if the function is our own, and needs no check at
            concrete sizes.
        finish: Takes the scope, what `stage` returned, and the arguments. The sizes' answers are
            still being recorded, so it may trace or lower more.
    """

    stage: Callable[..., Any]
    view: Callable[[Any], Staged] | None
    finish: Callable[[ExportScope, Any, list[Any]], Product]


class Outcome(NamedTuple, Generic[Product]):
    """What the function does wherever `conditions` hold, as they do at `sizes`.

    Attributes:
        status: Whether it was traced, raises itself, or runs but not at symbolic sizes.
        product: What was made of the trace.
        error: Why there is none. None if it wants too many values of a size as integers.
        specialized: The conditions that would have to fix sizes for it to be traced.
    """

    status: Literal["traced", "raises", "untraceable"]
    conditions: tuple[Condition, ...]
    sizes: Sizes
    product: Product | None = None
    limits: Claims = ()
    error: Exception | None = None
    specialized: tuple[Condition, ...] = ()

    @property
    def claims(self) -> Claims:
        return tuple(condition.claim for condition in self.conditions)

    def specializes(self, start: int = 0) -> bool:
        """Whether some size had to be a Python int, leaving out the first `start` conditions."""
        kinds = {condition.kind for condition in self.conditions[start:]}
        return self.status == "untraceable" or bool(kinds & {"integer", "fixed"})


class _Trace(NamedTuple):
    outcome: Outcome
    errors: list[list[Assumption]]  # the assumptions behind each error of JAX's, caught or not
    last_assumptions: list[Assumption]
    initial_count: int  # how many conditions it began with


class CaseTracer(Generic[Product]):
    """Traces one request at any sizes, and keeps what it learns of the code on the way."""

    def __init__(self, request: Request, how: Tracing[Product]) -> None:
        hooks.install()
        self.request, self._how = request, how
        self._lessons = Lessons()
        self._compared: set[Any] = set()  # what could not be followed, but gave the right values
        if how.view and hasattr(fn := inspect.unwrap(request.options.fn), "__globals__"):
            self._lessons.shadow(fn.__globals__)
            observed.shadow_type_tests(self._lessons, fn.__code__, fn.__globals__, ())

    def follow(self, sizes: Sizes, known: Sequence[Condition] = ()) -> Outcome[Product]:
        """The outcome at `sizes`. Its conditions begin with the `known` ones, which hold there."""
        outcome, lessons = self._follow(sizes, known), self._lessons
        if (
            outcome.specializes(len(known))
            and lessons.saw_type_test
            and not lessons.admits_symbolic
        ):
            # The code may test the type in order to take another path for a symbolic size.
            lessons.admits_symbolic = True
            if not (other := self._follow(sizes, known)).specializes(len(known)):
                return other
            lessons.admits_symbolic = False
        return outcome

    def _follow(self, sizes: Sizes, known: Sequence[Condition]) -> Outcome[Product]:
        trace = self._settle(sizes, known)
        if isinstance(trace.outcome.error, FinalError):
            return trace.outcome
        concrete = self.concrete_error(sizes) if trace.outcome.error else None
        if concrete and (not known or _is_same_failure(trace.outcome, concrete)):
            return Outcome("raises", self._with_answers(trace), sizes, error=concrete)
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

    def _settle(self, sizes: Sizes, known: Sequence[Condition]) -> _Trace:
        """Traces until a trace has learnt nothing about the code, and needs no other conditions."""
        for _ in range(MAX_RETRACES):
            count = self._lessons.count()
            trace = self._trace(sizes, known)
            if self._lessons.count() > count:
                continue
            if (corrected := self._corrected(trace)) is not None:
                known = corrected
            elif trace.outcome.error is None and trace.errors:
                # The function caught an error that it does meet here, though not at all sizes.
                if len(known := self._with_answers(trace)) == len(trace.outcome.conditions):
                    return trace
            else:
                return trace
        error = RuntimeError(f"It was traced {MAX_RETRACES} times, and each needed a new equality.")
        return trace._replace(outcome=trace.outcome._replace(status="untraceable", error=error))

    def _corrected(self, trace: _Trace) -> list[Condition] | None:
        """The conditions for another trace, if JAX raised on an answer that is false here."""
        sizes, conditions = trace.outcome.sizes, trace.outcome.conditions
        for assumptions in trace.errors:
            true = [assumed for assumed in assumptions if holds(assumed.claim, sizes)]
            if not true:
                continue
            cause = min(true, key=lambda assumed: assumed.asks_0_or_1)  # the latest, among equals
            if not cause.asks_0_or_1 and not cause.is_lookup and cause.site:
                self._lessons.must_be_equal.add(cause.site)
            # Sizes that are equal need not be 1 as well, so their case is split off first.
            false = [
                d
                for d in assumptions
                if cause.asks_0_or_1 and not holds(d.claim, sizes) and not d.asks_0_or_1
            ]
            kept = conditions if assumptions is trace.errors[-1] and trace.outcome.error else ()
            return self._extended(kept or conditions[: cause.position], [*false, cause], trace)
        return None

    def _extended(
        self, conditions: Sequence[Condition], assumptions: Sequence[Assumption], trace: _Trace
    ) -> list[Condition]:
        """`conditions`, and then each assumed as the trace's concrete sizes answer it."""
        sizes, error = trace.outcome.sizes, trace.outcome.error
        extended = list(conditions)
        for assumed in assumptions:
            answer = assumed.claim if holds(assumed.claim, sizes) else opposite(assumed.claim)
            given = (*self.request.given, *(condition.claim for condition in extended))
            if not proves(answer, bearing_on(answer, given)):
                lines = frames.failing_lines(error) if error else assumed.lines()
                reason = (
                    summary(error)
                    if error
                    else f"It catches an error unless `{show(assumed.claim)}`."
                )
                extended += [Condition(c, reason, lines) for c in simplest(answer, given, sizes)]
        return extended

    def _with_answers(self, trace: _Trace) -> tuple[Condition, ...]:
        """The conditions under which JAX raises just where it did."""
        assumptions = [assumed for group in trace.errors for assumed in group]
        assumptions.sort(key=lambda assumed: assumed.asks_0_or_1)
        return tuple(self._extended(trace.outcome.conditions, assumptions, trace))

    def _retry(self, trace: _Trace) -> _Trace:
        """Tries other conditions up front, to get past an error that concrete sizes do not meet."""
        sizes = trace.outcome.sizes
        for _ in range(MAX_RETRACES):
            conditions = trace.outcome.conditions
            attempts = [
                self._extended(conditions, [assumed], trace) for assumed in trace.last_assumptions
            ]
            if len(conditions) > trace.initial_count:
                # Known from the start, the new conditions simplify more sizes.
                attempts.insert(0, list(conditions))
            retries = (self._settle(sizes, known) for known in attempts)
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
        conditions = self._with_answers(trace)
        reason, lines = summary(error), frames.failing_lines(error)

        def attempt(names: Sequence[str]) -> Outcome:
            fixed = [Condition(("==", name, sizes[name]), reason, lines, "fixed") for name in names]
            result = self._settle(sizes, [*conditions, *fixed])
            if concrete and result.outcome.error and _is_same_failure(result.outcome, concrete):
                return Outcome("raises", self._with_answers(result), sizes, error=concrete)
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
        limited = self._limit_integers(best, trace.initial_count)
        return limited._replace(error=error) if limited.status == "untraceable" else limited

    def _limit_integers(self, outcome: Outcome, start: int) -> Outcome:
        """`outcome`, unless the sizes that it needs as integers have too many values."""
        new = enumerate(outcome.conditions[start:], start)
        positions = [i for i, condition in new if condition.kind in ("integer", "fixed")]
        if not positions:
            return outcome
        specialized = tuple(outcome.conditions[i] for i in positions)
        wanted = tuple(condition.claim[1] for condition in specialized)
        others = (claim for i, claim in enumerate(outcome.claims) if i < positions[0])
        given = bearing_on(("+", *wanted), (*self.request.given, *others))
        if has_few_values(wanted, given, self.request.options.max_cases):
            return outcome
        before = outcome.conditions[: positions[0]]
        return Outcome("untraceable", before, outcome.sizes, specialized=specialized)

    def _trace(self, sizes: Sizes, known: Sequence[Condition]) -> _Trace:
        scope = self._start(sizes, known)
        try:
            outcome = self._run(scope)
        except UnsupportedJaxError:
            raise
        except Exception as error:
            if scope.told_inconclusive and isinstance(error, InconclusiveDimensionOperation):
                self._lessons.without_fallback.add(scope.told_inconclusive)
            # Keras raises each error anew with a message, which JAX's own errors do not take.
            cause = error.__context__ if isinstance(error, AttributeError) else None
            failure = cause if isinstance(cause, jax.errors.JAXTypeError) else error
            outcome = Outcome("untraceable", tuple(scope.conditions), sizes, error=failure)
        errors, recent = scope.calls.behind_errors(), scope.calls.assumptions[:-65:-1]
        scope.stop()
        true = {a.claim: a for a in recent if not a.is_lookup and holds(a.claim, sizes)}
        last = sorted(true.values(), key=lambda assumed: assumed.asks_0_or_1)[:MAX_GUESSES]
        return _Trace(outcome, errors, last, len(known))

    def _start(self, sizes: Sizes, known: Sequence[Condition]) -> ExportScope:
        fixed = tuple(("==", name, sizes[name]) for name in fixed_names(known))
        scope = make_scope(ExportScope, (*fixed, *self.request.given))
        scope.follow(sizes, known, self._lessons)
        return scope

    def _run(self, scope: ExportScope) -> Outcome[Product]:
        arguments = self.request.symbolic_arguments(scope)
        staged = tracing.run(scope, self._how.stage, *arguments)
        observed.require_no_lookups(scope)
        if self._how.view:
            self._cross_check(scope, self._how.view, self._how.view(staged))
        product = self._how.finish(scope, staged, arguments)
        limits = tuple(limits_of(scope))
        return Outcome("traced", tuple(scope.conditions), scope.sizes, product, limits)

    def _cross_check(self, scope: ExportScope, view: Callable[[Any], Staged], ours: Staged) -> None:
        fn, sizes = self.request.options.fn, scope.sizes
        if lines := scope.calls.caught():
            scope.unfollowed = scope.unfollowed or ("It catches an error", lines)
        for digits in cross_check.texts_to_try(scope):
            again = self._start(sizes, scope.conditions)
            again.digits = itertools.cycle(digits)
            try:
                other = view(
                    tracing.run(again, self._how.stage, *self.request.symbolic_arguments(again))
                )
            except Exception:
                other = None
            again.stop()
            cross_check.require_same_program(scope, ours, other)
        try:
            theirs = view(self._how.stage(*self.request.concrete_arguments(sizes)))
        except Exception:
            return  # It has no result here, but may have one at the case's other sizes.
        cross_check.require_same_types(fn, ours.results, theirs.results, sizes)
        if scope.unfollowed and scope.unfollowed not in self._compared:
            cross_check.require_same_values(scope, ours, theirs)
            self._compared.add(scope.unfollowed)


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
