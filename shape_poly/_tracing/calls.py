"""Follows the calls into JAX, to find those that raised even where the user's code caught it.

A frame that has ended still shows whether it returned or raised. JAX may have raised because of an
*assumption*: it asked whether two sizes are equal, and was told False because that is not proved.
Unlike a condition, an assumption splits no case unless JAX then raises.
"""

import inspect
import itertools
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, TypeAlias

from shape_poly._algebra.expression import Claim, has_remainder
from shape_poly._tracing import bytecode, frames

Stack: TypeAlias = tuple[frames.Site, ...]  # instructions on the stack, innermost first

MAX_SITE_DEPTH = 4


class _Call(NamedTuple):
    """A library's frame, and the one that called it, unless that is the user's."""

    frame: FrameType
    caller: "_Call | None"
    outermost: FrameType
    lines: tuple[frames.Line, ...]

    def outwards(self) -> Iterator[FrameType]:
        call: _Call | None = self
        while call:
            yield call.frame
            call = call.caller


class Assumption(NamedTuple):
    """A claim that a library asked about and was told False, and where it asked."""

    claim: Claim
    position: int  # how many conditions the trace had by then
    site: Stack
    call: _Call | None
    is_lookup: bool  # It came from a set or a dict, most likely from one of JAX's caches.

    @property
    def asks_0_or_1(self) -> bool:
        """JAX asks of nearly every size whether it is 0 or 1, so that is seldom what went wrong."""
        relation, a, b = self.claim
        return relation == "==" and b in (0, 1) and not has_remainder(a)

    def lines(self) -> tuple[frames.Line, ...]:
        """The user's line that called the library."""
        return self.call.lines if self.call else ()


class Calls:
    """The calls and the assumptions of one trace."""

    def __init__(self) -> None:
        self.assumptions: list[Assumption] = []
        self._calls: dict[FrameType, _Call] = {}

    def assume(
        self, claim: Claim, position: int, frame: FrameType | None, is_lookup: bool
    ) -> Assumption:
        call = self.note(frame)
        stack = itertools.islice(call.outwards() if call else (), MAX_SITE_DEPTH)
        site = tuple(map(frames.site_of, stack))
        self.assumptions.append(Assumption(claim, position, site, call, is_lookup))
        return self.assumptions[-1]

    def behind_errors(self) -> list[list[Assumption]]:
        """For each call into a library that raised, the assumptions of the function that raised.

        Each assumption's site ends at that function. Call this only after the trace has ended.
        """
        groups: dict[FrameType, tuple[FrameType, list[Assumption]]] = {}
        for assumption in reversed(self.assumptions):
            if assumption.call is None or not bytecode.has_raised(assumption.call.outermost):
                continue
            stack = enumerate(assumption.call.outwards(), 1)
            depth, raiser = next(pair for pair in stack if bytecode.has_raised(pair[1]))
            if depth == 1 or not assumption.is_lookup:
                last_raiser, group = groups.setdefault(assumption.call.outermost, (raiser, []))
                if raiser is last_raiser:
                    site = assumption.site[:depth] if depth <= MAX_SITE_DEPTH else ()
                    group.append(assumption._replace(site=site))
        return [group for _, group in reversed(groups.values())]

    def caught(self) -> tuple[frames.Line, ...] | None:
        """In a trace that ended well, the user's line whose call raised."""
        outermost = (call for call in self._calls.values() if call.caller is None and call.lines)
        return next((call.lines for call in outermost if bytecode.has_raised(call.frame)), None)

    def note(self, frame: FrameType | None) -> _Call | None:
        new = []
        while frame and frame not in self._calls:
            if frames.is_users(frame) or frames.starts_trace(frame):
                break
            # A comprehension is part of its function, and closing a generator raises in it.
            if not (
                frame.f_code.co_flags & inspect.CO_GENERATOR or "comp>" in frame.f_code.co_name
            ):
                new.append(frame)
            frame = frame.f_back
        call = self._calls.get(frame) if frame else None
        is_users = frame is not None and call is None and not frames.starts_trace(frame)
        lines = call.lines if call else (frames.line_of(frame),) if frame and is_users else ()
        for frame in reversed(new):
            call = self._calls[frame] = _Call(frame, call, call.outermost if call else frame, lines)
        return call
