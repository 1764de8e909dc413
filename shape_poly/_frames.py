"""Tells the user's code from JAX's on the call stack."""

import dis
import functools
import inspect
import os
import sys
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import NamedTuple

import jax

# These read `a == b` as "known to be equal", and are right at every size when told False.
_WRITTEN_FOR_SYMBOLIC_SIZES = {"jax", "jaxlib", "opt_einsum", "flax", "jaxdist", "shape_poly"}
# These compare on behalf of whoever calls them.
_GO_BETWEENS = {"numpy", *sys.stdlib_module_names}
_HOOKS = {"shape_poly._frames", "shape_poly._hooks", "shape_poly._operators"}

_EXPORT_GLOBALS = inspect.unwrap(jax.export.export).__globals__
_STANDARD_LIBRARY = os.path.dirname(traceback.__file__)


class Line(NamedTuple):
    file: str
    number: int
    function: str


def asked_by_user() -> bool:
    """Whether an export is running, and the operator being called is taken at its word."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    for frame in frames:
        if frame.f_globals.get("__name__") not in _HOOKS and _package(frame) not in _GO_BETWEENS:
            return _is_users(frame) and any(map(_is_export, frames))
    return False


def is_testing_membership(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "CONTAINS_OP"


def is_users_comparison(frame: FrameType) -> bool:
    """Whether `frame` is at a line of the user's that has `==` or `!=` in it."""
    return _is_users(frame) and frame.f_lineno in _comparing_lines(frame.f_code)


@functools.lru_cache(maxsize=256)
def _comparing_lines(code: CodeType) -> set[int]:
    steps = dis.get_instructions(code)
    spans = [s.positions for s in steps if s.opname == "COMPARE_OP" and s.argval in ("==", "!=")]
    return {n for s in spans if s for n in range(s.lineno or 0, (s.end_lineno or 0) + 1)}


def current_line() -> Line | None:
    """The innermost line of the user's that the running export has reached."""
    return _users_line(traceback.walk_stack(sys._getframe()))


def failing_line(error: BaseException) -> Line | None:
    """The innermost line of the user's that `error` passed through."""
    return _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def _users_line(innermost_first: Iterable[tuple[FrameType, int]]) -> Line | None:
    for frame, number in innermost_first:
        if _is_export(frame):
            break
        if _is_users(frame):
            return Line(frame.f_code.co_filename, number, frame.f_code.co_name)
    return None


def _is_users(frame: FrameType) -> bool:
    package = _package(frame)
    return package not in _WRITTEN_FOR_SYMBOLIC_SIZES and package not in _GO_BETWEENS


def _is_export(frame: FrameType) -> bool:
    return frame.f_globals is _EXPORT_GLOBALS


def _package(frame: FrameType) -> str:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = frame.f_globals.get("__file__")
    if package in sys.stdlib_module_names and file and not file.startswith(_STANDARD_LIBRARY):
        return "__main__"  # A module of the user's that is named like one of Python's.
    return package
