"""Remembers what JAX was told is "not known to hold", in case it raises because of that.

Such a question is a *doubt*: JAX asked whether two sizes are equal, and was told False because that
is not proved. Unlike a condition, it does not split a case unless JAX then raises.

A frame that has ended still shows whether it returned or raised. So the doubts behind an error are
found even where the user's code caught it, or raised another in its place.
"""

import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias

from shape_poly._algebra.expression import Claim, has_remainder
from shape_poly._tracing import frames

Site: TypeAlias = tuple[tuple[CodeType, int], ...]  # instructions on the stack, innermost first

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


class Doubt(NamedTuple):
    """A claim that a library asked about and was told False, and where it asked."""

    claim: Claim
    position: int  # how many conditions the trace had by then
    site: Site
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


class Doubts:
    """The doubts of one trace."""

    def __init__(self) -> None:
        self.all: list[Doubt] = []
        self._calls: dict[FrameType, _Call] = {}

    def note(self, claim: Claim, position: int, frame: FrameType | None, is_lookup: bool) -> Doubt:
        call = self._call(frame)
        stack = itertools.islice(call.outwards() if call else (), MAX_SITE_DEPTH)
        site = tuple((frame.f_code, frame.f_lasti) for frame in stack)
        self.all.append(Doubt(claim, position, site, call, is_lookup))
        return self.all[-1]

    def behind_errors(self) -> list[list[Doubt]]:
        """For each call into a library that raised, the doubts of the function that raised.

        Each doubt's site ends at that function. Call this only after the trace has ended.
        """
        groups: dict[FrameType, tuple[FrameType, list[Doubt]]] = {}
        for doubt in reversed(self.all):
            if doubt.call is None or not frames.has_raised(doubt.call.outermost):
                continue
            stack = enumerate(doubt.call.outwards(), 1)
            depth, raiser = next(pair for pair in stack if frames.has_raised(pair[1]))
            if depth == 1 or not doubt.is_lookup:
                last_raiser, group = groups.setdefault(doubt.call.outermost, (raiser, []))
                if raiser is last_raiser:
                    site = doubt.site[:depth] if depth <= MAX_SITE_DEPTH else ()
                    group.append(doubt._replace(site=site))
        return [group for _, group in reversed(groups.values())]

    def _call(self, frame: FrameType | None) -> _Call | None:
        new = []
        while frame and frame not in self._calls:
            if frames.needs_exact_equality(frame) or frames.starts_trace(frame):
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
