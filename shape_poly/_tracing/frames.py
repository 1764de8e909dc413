"""Tells the user's code from JAX's on the call stack."""

import dis
import functools
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

import jax

# These read `a == b` as "known to be equal": told False, they take a general path or raise.
_WRITTEN_FOR_SYMBOLIC_SIZES = {"jax", "jaxlib", "opt_einsum", "flax", "jaxdist", "shape_poly"}
# The known exceptions in JAX, which would give a wrong result, and so count as the user's code.
_TAKE_EQUALITY_AT_ITS_WORD = {"array_equal", "rfftfreq"}
# JAX's functions that only pass an operation on to a dimension.
_FORWARDERS = {"__rfloordiv__", "__rmod__", "__rdivmod__", "max_dim", "min_dim"}
_HOOKS = {"shape_poly._frames", "shape_poly._hooks", "shape_poly._operators"}

_EXPORT_GLOBALS = inspect.unwrap(jax.export.export).__globals__
_PYTHON = os.path.dirname(traceback.__file__)


class Line(NamedTuple):
    file: str
    number: int
    function: str


def asked_by_user() -> bool:
    """Whether an export is running, and the operator being called is taken at its word."""
    frames = _stack()
    for frame in frames:
        if _role(frame) != "go-between" and not _is_jaxs(frame, _FORWARDERS):
            is_literal = _is_users(frame) or _is_jaxs(frame, _TAKE_EQUALITY_AT_ITS_WORD)
            return is_literal and any(map(_is_export, frames))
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
    for frame in itertools.takewhile(lambda frame: not _is_export(frame), _stack()):
        if _is_users(frame):
            return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    return None


def failing_line(error: BaseException) -> Line | None:
    """The innermost line of the user's that `error` passed through."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_users(frame):
            return Line(frame.f_code.co_filename, number, frame.f_code.co_name)
    return None


def traced_line(error: BaseException) -> Line | None:
    """The line that traced the op at which differentiation or lowering then failed.

    JAX attaches that op's stack as a cause, in frames that have a file but no module. The stack
    ends at a `jit`, so it may have no line of the user's. The outermost then names the op.
    """
    stack = traceback.walk_tb(error.__cause__.__traceback__ if error.__cause__ else None)
    lines = [Line(f.f_code.co_filename, number, f.f_code.co_name) for f, number in stack]
    modules = {getattr(m, "__dict__", {}).get("__file__"): n for n, m in sys.modules.copy().items()}
    users = [line for line in lines if _role_of_module(modules.get(line.file), line.file) == "user"]
    return users[-1] if users else next(iter(lines), None)


def _stack() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame:
        yield frame
        frame = frame.f_back


def _is_export(frame: FrameType) -> bool:
    return frame.f_globals is _EXPORT_GLOBALS


def _is_jaxs(frame: FrameType, functions: set[str]) -> bool:
    module = frame.f_globals.get("__name__")
    return frame.f_code.co_name in functions and str(module).startswith("jax.")


def _is_users(frame: FrameType) -> bool:
    return _role(frame) == "user"


def _role(frame: FrameType) -> str:
    return _role_of_module(frame.f_globals.get("__name__"), frame.f_globals.get("__file__"))


@functools.lru_cache(maxsize=1024)
def _role_of_module(name: str | None, file: str | None) -> str:
    package = str(name).partition(".")[0]
    # The file tells Python's modules from a user's of the same name.
    is_pythons = package in sys.stdlib_module_names and (not file or file.startswith(_PYTHON))
    if is_pythons or package == "numpy" or name in _HOOKS:
        return "go-between"  # It compares on behalf of whoever calls it.
    return "library" if package in _WRITTEN_FOR_SYMBOLIC_SIZES else "user"
