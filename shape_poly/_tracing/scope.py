"""The scope of one trace, which answers each open question about sizes as one set of sizes does."""

import threading
from collections.abc import Collection, Sequence, Set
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
)
from shape_poly._proof.prove import proves
from shape_poly._proof.simplify import simplest
from shape_poly._tracing import frames
from shape_poly._tracing.dims import constraints_of
from shape_poly._tracing.doubts import MAX_SITE_DEPTH, Doubts, Site
from shape_poly._tracing.frames import Line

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


class ExportScope(SymbolicScope):
    """A scope whose dimensions are compared by proof, once `follow` has been called.

    Attributes:
        facts: The constraints, and each condition from the moment that it is recorded.
        is_tracing: Whether open questions become conditions. Afterwards they stay open.
        limits: The largest value that the program can hold, for each size that it computes.
        failure: An error of ours, kept in case the user's code catches it.
    """

    facts: Claims | None = None  # A constraint must not simplify itself while JAX parses it.
    is_tracing = False

    def follow(
        self,
        sizes: Sizes,
        conditions: Sequence[Condition] = (),
        must_be_equal: Set[Site] = frozenset(),
        reraisers: Collection[CodeType] = (),
    ) -> None:
        """Starts a trace.

        Args:
            sizes: The concrete sizes that answer each open question.
            conditions: Those that are known before the trace.
            must_be_equal: Places at which JAX can only raise when it is told "not equal".
            reraisers: Functions that catch an inconclusive comparison only to raise again.
        """
        self.facts = (*constraints_of(self), *(condition.claim for condition in conditions))
        self.sizes, self.conditions = sizes, list(conditions)
        self.is_tracing = True
        self.doubts = Doubts()
        self.trees: dict[int, tuple[Any, Tree | None]] = {}  # by `id`: printing a size is slow
        self.limits: dict[Tree, int] = {}
        self.checked: set[Claim] = set()
        self.checks_emitted, self.is_checking, self.bypassed_lowering = 0, False, False
        self.failure: Exception | None = None
        self.told_inconclusive: CodeType | None = None
        self.last_hashed: tuple[CodeType, int] | None = None
        self._must_be_equal, self._reraisers = must_be_equal, reraisers
        self._lock = threading.RLock()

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

    def doubt(self, claim: Claim, frame: FrameType | None, is_lookup: bool = False) -> bool:
        """The answer for code that takes a general path when told that `claim` is not known."""
        if not self.is_tracing:
            return False
        doubt = self.doubts.note(claim, len(self.conditions), frame, is_lookup)
        places = (doubt.site[:n] for n in range(1, MAX_SITE_DEPTH + 1))
        # At the same place, `broadcast_to` also asks whether a size is 1, and goes on if not.
        if not doubt.asks_0_or_1 and not self._must_be_equal.isdisjoint(places):
            return self.ask(claim, f"Shapes must fit here, which needs `{show(claim)}`.")
        return False

    def limit(self, size: Tree, largest: int) -> None:
        self.limits[size] = min(largest, self.limits.get(size, largest))

    def give_up(self, reason: str) -> NoReturn:
        self.failure = TooComplexError(reason)
        raise self.failure

    def add(self, condition: Condition) -> None:
        self.conditions.append(condition)
        self.facts = (*(self.facts or ()), condition.claim)

    def _record(self, claim: Claim, reason: str, kind: Kind) -> None:
        self.add(
            Condition(claim, reason, frames.current_lines(), kind, frames.callee(frames.caller()))
        )

    def _raise_if_expected(self, claim: Claim, reason: str) -> None:
        if not self.is_tracing or not self.sizes.keys() >= {*variables(claim)}:
            raise InconclusiveDimensionOperation(reason)
        frame = frames.expects_inconclusive()
        if frame and frame.f_code not in self._reraisers:
            self.told_inconclusive = frame.f_code
            raise InconclusiveDimensionOperation(reason)
