"""The scope of one export, which remembers the questions about sizes that stayed open."""

import collections
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import jax
from jax.export import SymbolicScope

from shape_poly._expression import Claim, Claims

# These read `a == b` as "known to be equal", and are right at every size when told False.
_WRITTEN_FOR_SYMBOLIC_SIZES = {"jax", "jaxlib", "opt_einsum", "flax", "jaxdist", "shape_poly"}
# These compare on behalf of whoever calls them.
_GO_BETWEENS = {"numpy", *sys.stdlib_module_names}
_EXPORT_GLOBALS = inspect.unwrap(jax.export.export).__globals__
_STANDARD_LIBRARY = os.path.dirname(traceback.__file__)


class Line(NamedTuple):
    file: str
    number: int
    function: str


class Doubt(NamedTuple):
    """A question that the sizes may answer either way."""

    claims: Claims  # If any one of them always held, tracing might go on.
    line: Line | None
    reason: str | None = None  # Given where the doubt is known to stop the export.


class ExportScope(SymbolicScope):
    """A scope whose dimensions are compared by proof. See `_hooks`."""

    ready = False  # A constraint must not be used to simplify itself while JAX parses it.

    def __init__(self, constraints: Sequence[str] = ()) -> None:
        super().__init__(constraints)
        self.doubts: collections.deque[Doubt] = collections.deque(maxlen=256)
        self.deferred: Doubt | None = None  # Stops the export once the trace is complete.
        self.ready = True

    def note(self, *claims: Claim, reason: str | None = None) -> None:
        self.doubts.append(Doubt(claims, current_line(), reason))


def asked_by_user(frame: FrameType) -> bool:
    """Whether the code that runs in `frame` takes a comparison of sizes at its word."""
    packages = (_package(caller) for caller, _ in traceback.walk_stack(frame))
    asker = next((package for package in packages if package not in _GO_BETWEENS), None)
    return asker not in _WRITTEN_FOR_SYMBOLIC_SIZES and any(map(_is_export, _callers(frame)))


def current_line() -> Line | None:
    """The innermost line of the user's that the running export has reached."""
    return _user_line(traceback.walk_stack(sys._getframe()))


def failing_line(error: BaseException) -> Line | None:
    """The innermost line of the user's that `error` passed through."""
    return _user_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def _user_line(innermost_first: Iterable[tuple[FrameType, int]]) -> Line | None:
    for frame, number in innermost_first:
        if _is_export(frame):
            break
        package = _package(frame)
        if package not in _WRITTEN_FOR_SYMBOLIC_SIZES and package not in _GO_BETWEENS:
            return Line(frame.f_code.co_filename, number, frame.f_code.co_name)
    return None


def _callers(frame: FrameType) -> Iterator[FrameType]:
    return (caller for caller, _ in traceback.walk_stack(frame))


def _is_export(frame: FrameType) -> bool:
    return frame.f_globals is _EXPORT_GLOBALS


def _package(frame: FrameType) -> str:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = frame.f_globals.get("__file__")
    if package in sys.stdlib_module_names and file and not file.startswith(_STANDARD_LIBRARY):
        return "__main__"  # A module of the user's that is named like one of Python's.
    return package
