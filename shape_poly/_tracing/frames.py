"""Reads the call stack: who asks about a size, and at which line.

JAX reads `a == b` as "known to be equal", and takes a general path when told False. Other code
reads False as "not equal", and so needs the exact answer. Unknown code counts as the second kind.
"""

import dis
import functools
import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend import source_info_util

_WRITTEN_FOR_SYMBOLIC_SIZES = {"jax", "jaxlib", "opt_einsum", "flax", "jaxdist", "shape_poly"}
# These functions of JAX read False as "not equal", and so count as the user's code.
_NEED_EXACT_EQUALITY = {"array_equal", "array_equiv", "rfftfreq"}
# JAX's functions that only pass an operation on to a dimension.
_FORWARDERS = {"__rfloordiv__", "__rmod__", "__rdivmod__", "max_dim", "min_dim"}
# Where these modules catch an inconclusive comparison, they go on in a way that suits every size.
_HAVE_FALLBACKS = {lax.top_k.__module__, lax.linalg.svd.__module__, lax.fori_loop.__module__}
# Functions in C that compare their arguments on purpose.
_COMPARING_CALLS = {"flatten_up_to", "index", "count", "remove", "eq", "ne"}

_HERE = __name__.rpartition(".")[0]
_HOOKS = {f"{_HERE}.{name}" for name in ("frames", "doubts", "scope", "operators", "patching")}
_SELF_TEST = f"{_HERE}.probes"  # It stands in for a user.
_START_OF_TRACE = f"{_HERE}.tracing"
_PYTHON = os.path.dirname(traceback.__file__)


class Line(NamedTuple):
    file: str
    number: int
    function: str


def asker() -> FrameType | None:
    """The frame that wants the result of the operator being called."""
    return next((frame for frame in _stack() if not _is_go_between(frame)), None)


def caller() -> FrameType:
    """The frame that called the running hook. Unlike `asker`, it may only be passing that on."""
    return next(frame for frame in _stack() if frame.f_globals.get("__name__") not in _HOOKS)


def needs_exact_equality(frame: FrameType | None) -> bool:
    return frame is None or _role(frame) == "user" or _is_jax_function(frame, _NEED_EXACT_EQUALITY)


def is_cache_lookup() -> bool:
    """Whether the running `==` seems to come from one of JAX's caches.

    They are hash tables in C++, which also compare keys whose hashes agree only in part. The sign
    of one is that JAX is at a call, and not at an operator.
    """
    frame = caller()
    while frame.f_code.co_name == "__eq__" and frame.f_back:  # A key may contain the size.
        frame = frame.f_back
    return _is_jax(frame) and "CALL" in operation(frame) and callee(frame) not in _COMPARING_CALLS


def starts_trace(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == _START_OF_TRACE


def expects_inconclusive() -> FrameType | None:
    """A frame that is about to catch `InconclusiveDimensionOperation`, and has a fallback."""
    for depth, frame in enumerate(_traced_stack()):
        has_fallback = depth == 0 and frame.f_globals.get("__name__") in _HAVE_FALLBACKS
        is_candidate = has_fallback or _role(frame) == "user"
        if is_candidate and catches(frame, "InconclusiveDimensionOperation"):
            return frame
    return None


def catches(frame: FrameType, exception: str) -> bool:
    """Whether `frame` is inside a `try`, in a function that names `exception`."""
    return exception in frame.f_code.co_names and is_in_try(frame)


def is_in_try(frame: FrameType) -> bool:
    return any(
        entry.start <= frame.f_lasti < entry.end
        for entry in dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    )


def has_raised(frame: FrameType) -> bool:
    """Whether a frame that has ended did so with an exception."""
    return not operation(frame).startswith("RETURN")


def operation(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def callee(frame: FrameType) -> str | None:
    """The last name of the function that `frame` is calling: `index` for `operator.index(n)`."""
    return _callee(frame.f_code, frame.f_lasti) if "CALL" in operation(frame) else None


@functools.lru_cache(maxsize=1024)
def _callee(code: CodeType, offset: int) -> str | None:
    *earlier, call = (step for step in dis.get_instructions(code) if step.offset <= offset)

    def start(step: dis.Instruction) -> tuple[int | None, int | None]:
        return (step.positions.lineno, step.positions.col_offset) if step.positions else (0, 0)

    loads = (step for step in reversed(earlier) if step.opname.startswith("LOAD"))
    return next((str(step.argval) for step in loads if start(step) == start(call)), None)


def is_users_comparison(frame: FrameType) -> bool:
    """Whether `frame` is at a line of the user's that has `==` or `!=` in it."""
    return _role(frame) == "user" and frame.f_lineno in _comparing_lines(frame.f_code)


@functools.lru_cache(maxsize=256)
def _comparing_lines(code: CodeType) -> set[int]:
    steps = dis.get_instructions(code)
    spans = [s.positions for s in steps if s.opname == "COMPARE_OP" and s.argval in ("==", "!=")]
    return {n for s in spans if s for n in range(s.lineno or 0, (s.end_lineno or 0) + 1)}


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def current_lines() -> tuple[Line, ...]:
    """The lines that the running trace is at, outermost first.

    While JAX differentiates or lowers an op, they are the lines that traced that op.
    """
    frames = list(_traced_stack())[::-1]
    if any(_role(frame) == "user" for frame in frames):
        return tuple(map(line_of, frames))
    return lines_of(source_info_util.current())


def lines_of(source_info: Any) -> tuple[Line, ...]:
    """The lines that traced an op, outermost first."""
    origin = source_info.traceback
    return _within_trace(_lines(traceback.walk_tb(origin and origin.as_python_traceback())))


def failing_lines(error: BaseException) -> tuple[Line, ...]:
    """The lines at which `error` was raised, outermost first.

    For an op that fails to be differentiated or lowered, JAX attaches its lines as the cause.
    """
    lines = _within_trace(_lines(traceback.walk_tb(error.__traceback__)))
    cause = error.__cause__ or error.__context__
    if cause and not users_lines(lines):
        return _within_trace(_lines(traceback.walk_tb(cause.__traceback__))) or lines
    return lines


def users_lines(lines: Iterable[Line]) -> list[Line]:
    modules = {getattr(m, "__dict__", {}).get("__file__"): n for n, m in sys.modules.copy().items()}
    return [line for line in lines if _role_of_module(modules.get(line.file), line.file) == "user"]


def library_function(lines: tuple[Line, ...]) -> str | None:
    """The public name of the JAX function that the last of the user's lines called."""
    users = users_lines(lines)
    called = lines[len(lines) - lines[::-1].index(users[-1]) :] if users else lines
    names = (_public_names().get((line.file, line.function.rpartition(".")[2])) for line in called)
    return next(filter(None, names), None)


@functools.cache
def _public_names() -> dict[tuple[str, str], str]:
    numpy, names = jax.numpy, {}
    for module in (lax.linalg, lax, jax.image, jax.nn, jax.random, numpy.linalg, numpy.fft, numpy):
        for name, value in vars(module).items():
            if callable(value) and (code := getattr(inspect.unwrap(value), "__code__", None)):
                names[code.co_filename, code.co_name] = f"{module.__name__}.{name}"
    return {place: name for place, name in names.items() if "._" not in name}


def _lines(stack: Iterable[tuple[FrameType, int]]) -> tuple[Line, ...]:
    return tuple(Line(f.f_code.co_filename, number, f.f_code.co_name) for f, number in stack)


def _within_trace(lines: tuple[Line, ...]) -> tuple[Line, ...]:
    start = sys.modules[_START_OF_TRACE].__file__
    return lines[max((i + 1 for i, line in enumerate(lines) if line.file == start), default=0) :]


def _stack() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame:
        yield frame
        frame = frame.f_back


def _traced_stack() -> Iterator[FrameType]:
    """The frames from the asker out to where the trace began."""
    frame = asker()
    while frame and not starts_trace(frame):
        yield frame
        frame = frame.f_back


def _is_go_between(frame: FrameType) -> bool:
    return _role(frame) == "go-between" or _is_jax_function(frame, _FORWARDERS)


def _is_jax_function(frame: FrameType, functions: set[str]) -> bool:
    return frame.f_code.co_name in functions and _is_jax(frame)


def _is_jax(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jax.")


def _role(frame: FrameType) -> str:
    if frame.f_code.co_filename.startswith("<doctest"):  # It runs in its module's namespace.
        return "user"
    return _role_of_module(frame.f_globals.get("__name__"), frame.f_globals.get("__file__"))


@functools.lru_cache(maxsize=4096)
def _role_of_module(name: str | None, file: str | None) -> str:
    package = str(name).partition(".")[0]
    # The file tells Python's modules from a user's of the same name.
    is_pythons = package in sys.stdlib_module_names and (not file or file.startswith(_PYTHON))
    if is_pythons or package == "numpy" or name in _HOOKS:
        return "go-between"  # It compares on behalf of whoever calls it.
    return "library" if package in _WRITTEN_FOR_SYMBOLIC_SIZES and name != _SELF_TEST else "user"
