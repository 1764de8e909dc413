"""The scope of one trace, which answers each open question about sizes as one set of sizes does."""

import contextvars
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

from jax.errors import InconclusiveDimensionOperation
from jax.export import SymbolicScope

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claim,
    Claims,
    Sizes,
    TooComplexError,
    Tree,
    bearing_on,
    evaluate,
    holds,
    opposite,
    show,
    subtrees,
    variables,
    without_floats,
)
from shape_poly._proof.prove import proves
from shape_poly._proof.simplify import simplest
from shape_poly._tracing import bytecode, frames
from shape_poly._tracing.calls import MAX_SITE_DEPTH, Calls, Stack
from shape_poly._tracing.frames import Line
from shape_poly._tracing.trees import constraints_of

# Why a condition was recorded:
#   "branch": a comparison could go either way.
#   "divisor": a divisor inside JAX must not be zero. `export` only checks that at the call.
#   "integer": Python asked for the value of a size.
#   "fixed": a variable has to be a Python int from the start of the trace.
Kind: TypeAlias = Literal["branch", "divisor", "integer", "fixed"]


class Condition(NamedTuple):
    """An answer that holds at the trace's concrete sizes, though not at all allowed ones."""

    claim: Claim
    reason: str
    lines: tuple[Line, ...] = ()
    kind: Kind = "branch"
    callee: str | None = None  # the builtin or NumPy function that asked


@dataclasses.dataclass
class Lessons:
    """What earlier traces of a function have shown about its code.

    Attributes:
        must_be_equal: Places at which JAX can only raise when it is told "not equal".
        without_fallback: Functions that catch an inconclusive comparison only to raise again.
        namespaces: The globals in which builtins such as `len` are shadowed, by `id`.
        hash_by_value: Instructions that hash a size for a table which may hold plain numbers.
        searched: The functions that have been searched for a call of `type`.
        admits_symbolic: Whether a type test is told that a size is no int.
    """

    must_be_equal: set[Stack] = dataclasses.field(default_factory=set)
    without_fallback: set[CodeType] = dataclasses.field(default_factory=set)
    namespaces: dict[int, frames.Namespace] = dataclasses.field(default_factory=dict)
    hash_by_value: set[frames.Site] = dataclasses.field(default_factory=set)
    searched: set[CodeType] = dataclasses.field(default_factory=set)
    saw_type_test: bool = False
    admits_symbolic: bool = False

    def shadow(self, namespace: frames.Namespace) -> bool:
        """Whether it is new."""
        is_new = id(namespace) not in self.namespaces
        self.namespaces[id(namespace)] = namespace
        return is_new

    def count(self) -> int:
        """It grows whenever a trace learns something that makes it void."""
        return len(self.without_fallback) + len(self.namespaces) + len(self.hash_by_value)


class ExportScope(SymbolicScope):
    """A scope whose dimensions are compared by proof, once `follow` has been called.

    Attributes:
        facts: The constraints, and each condition on integers from the moment that it is recorded.
        is_tracing: Whether open questions become conditions. Afterwards they stay open.
        limits: The largest value that the program can hold, for each size that it computes.
        failure: An error of ours, kept in case the user's code catches it.
        unfollowed: Why the trace may have left the path that concrete sizes take, and where.
        unrounded: By `id`, each array that was made from a float, with that float.
        hashed: The user's frames that hashed a size, each with its instruction.
        formatted: The user's functions that turned a size into text, with the line and the
            strings that they can see.
    """

    facts: Claims | None = None  # A constraint must not simplify itself while JAX parses it.
    is_tracing = False

    def follow(
        self, sizes: Sizes, conditions: Sequence[Condition] = (), lessons: Lessons | None = None
    ) -> None:
        """Starts a trace in which `sizes` answer each open question, and `conditions` are known."""
        claims = tuple(condition.claim for condition in conditions)
        self.facts = (*constraints_of(self), *without_floats(claims))
        self.sizes, self.conditions, self.lessons = sizes, list(conditions), lessons or Lessons()
        self.is_tracing = True
        self.calls = Calls()
        self.trees: dict[int, tuple[Any, Tree | None]] = {}  # by `id`: printing a size is slow
        self.limits: dict[Tree, int] = {}
        self.checked: set[Claim] = set()
        self.checks_emitted, self.is_checking, self.bypassed_lowering = 0, False, False
        self.failure: Exception | None = None
        self.unfollowed: tuple[str, tuple[Line, ...]] | None = None
        self.told_inconclusive: CodeType | None = None
        self.last_hashed: frames.Site | None = None
        self.unrounded: dict[int, tuple[Any, Any]] = {}
        self.hashed: list[tuple[FrameType, int]] = []
        self.formatted: dict[CodeType, tuple[Line, list[str]]] = {}
        self.digits: Iterator[str] = iter(())
        self._lock = threading.RLock()

    def stop(self) -> None:
        """Ends a trace, and lets go of its frames."""
        self.is_tracing = False
        self.calls, self.trees, self.hashed, self.unrounded = Calls(), {}, [], {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "ExportScope":
        return self  # Conditions recorded on a copy would be lost.

    def proves(self, claim: Claim) -> bool:
        """Whether the facts imply `claim`."""
        try:
            if not evaluate(claim, self.sizes):
                return False
        except (KeyError, ZeroDivisionError):
            pass
        given = self.given(claim)
        if any(isinstance(part, int) and abs(part) >= MAX_SIZE for part in subtrees(claim)):
            given += tuple(("<=", name, MAX_SIZE) for name in variables(claim))
        return proves(claim, given)

    def given(self, *trees: Tree) -> Claims:
        """The facts that bear on `trees`."""
        return bearing_on(("and", *trees), self.facts or ())

    def ask(self, claim: Claim, reason: str | None = None, kind: Kind = "branch") -> bool:
        """The truth of a comparison. If it is open, the answer is recorded as a condition."""
        with self._lock:
            for truth, version in [(True, claim), (False, opposite(claim))]:
                if self.proves(version):
                    return truth
            reason = reason or f"The outcome depends on whether `{show(claim)}`."
            self._raise_if_expected(claim, reason)
            truth = holds(claim, self.sizes)
            answer = claim if truth else opposite(claim)
            for part in self.simplest(answer):
                self._record(part, reason, kind)
            return truth

    def simplest(self, claim: Claim) -> Claims:
        return simplest(claim, self.given(claim), self.sizes)

    def value_of(self, size: Tree) -> int:
        """A size as a Python int. If it has several values, this one is recorded as a condition."""
        with self._lock:
            value = evaluate(size, self.sizes)
            if not self.proves(claim := ("==", size, value)):
                reason = f"The symbolic size `{show(size)}` is not a Python integer."
                self._raise_if_expected(claim, reason)
                self._record(claim, reason, "integer")
            return value

    def ask_of_floats(self, claim: Claim) -> bool:
        """The truth of a comparison of formulas, of which nothing can be proved."""
        with self._lock:
            answer = claim if (truth := holds(claim, self.sizes)) else opposite(claim)
            if all(answer != condition.claim for condition in self.conditions):
                reason = "The outcome depends on how a float that is computed from sizes rounds."
                self._raise_if_expected(claim, reason)
                self._record(answer, reason, "branch")
            return truth

    def assume_false(self, claim: Claim, frame: FrameType | None, is_lookup: bool = False) -> bool:
        """The answer for code that takes a general path when told that `claim` is not known."""
        if not self.is_tracing:
            return False
        assumed = self.calls.assume(claim, len(self.conditions), frame, is_lookup)
        places = (assumed.site[:n] for n in range(1, MAX_SITE_DEPTH + 1))
        # At the same place, `broadcast_to` also asks whether a size is 1, and goes on if not.
        if not assumed.asks_0_or_1 and not self.lessons.must_be_equal.isdisjoint(places):
            return self.ask(claim, f"Shapes must fit here, which needs `{show(claim)}`.")
        return False

    def note_unfollowed(self, reason: str) -> None:
        self.unfollowed = self.unfollowed or (reason, frames.current_lines())

    def limit(self, size: Tree, largest: int) -> None:
        self.limits[size] = min(largest, self.limits.get(size, largest))

    def give_up(self, reason: str) -> NoReturn:
        self.failure = TooComplexError(reason)
        raise self.failure

    def _record(self, claim: Claim, reason: str, kind: Kind) -> None:
        callee = getattr(bytecode.callee(frames.caller()), "__name__", None)
        self.conditions.append(Condition(claim, reason, frames.current_lines(), kind, callee))
        self.facts = (*(self.facts or ()), *without_floats((claim,)))

    def _raise_if_expected(self, claim: Claim, reason: str) -> None:
        if not self.is_tracing or not self.sizes.keys() >= {*variables(claim)}:
            raise InconclusiveDimensionOperation(reason)
        frame = frames.expects_inconclusive()
        if frame and frame.f_code not in self.lessons.without_fallback:
            self.told_inconclusive = frame.f_code
            if frames.is_users(frame):
                self.note_unfollowed("It has a fallback for symbolic sizes")
            raise InconclusiveDimensionOperation(reason)


# The scope that this thread is tracing in.
RUNNING: contextvars.ContextVar[ExportScope | None] = contextvars.ContextVar("scope", default=None)
