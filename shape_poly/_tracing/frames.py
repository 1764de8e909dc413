"""Reads the call stack: whose code uses a size, and at which line."""

import functools
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
from jax import lax
from jax.extend import source_info_util

from shape_poly._tracing import bytecode

Namespace: TypeAlias = dict[str, Any]  # a module's globals
Site: TypeAlias = tuple[CodeType, int]  # an instruction
# "library" is written for symbolic sizes. "python" and "hook" act for whoever calls them.
Role: TypeAlias = Literal["user", "library", "python", "hook"]

_LIBRARIES = {"jax", "jaxlib", "opt_einsum", "jaxdist", "shape_poly"}
# JAX's functions that only pass an operation on to a dimension.
_FORWARDERS = {"__rfloordiv__", "__rmod__", "__rdivmod__", "max_dim", "min_dim", "tree_map"}
# Where these modules catch an inconclusive comparison, they go on in a way that suits every size.
_HAVE_FALLBACKS = {lax.top_k.__module__, lax.linalg.svd.__module__, lax.fori_loop.__module__}

_HERE = __name__.rpartition(".")[0]
_HOOKS = tuple(
    f"{_HERE}.{name}"
    for name in ("frames", "scope", "operators", "observed", "patching", "numbers")
)
_SELF_TEST = f"{_HERE}.probes"  # It stands in for a user.
_START_OF_TRACE = f"{_HERE}.tracing"
_PYTHON = os.path.dirname(traceback.__file__)


class Line(NamedTuple):
    file: str
    number: int
    function: str


def consumer() -> FrameType | None:
    """The frame that wants the result of the running hook."""
    return next((frame for frame in _stack() if not is_transparent(frame)), None)


def caller() -> FrameType:
    """The frame that called the running hook. Unlike `consumer`, it may only be passing that on."""
    return next(frame for frame in _stack() if _role(frame) != "hook")


def users_behind(frame: FrameType | None) -> FrameType | None:
    """`frame` if it is the user's, or the user's frame for which Python's own code runs there."""
    while frame and (role := _role(frame)) == "python":
        frame = frame.f_back
    return frame if frame and role == "user" else None


def is_users(frame: FrameType | None) -> bool:
    return frame is None or _role(frame) == "user"


def is_users_module(namespace: Namespace) -> bool:
    return _role_of_module(namespace.get("__name__"), namespace.get("__file__")) == "user"


def is_transparent(frame: FrameType) -> bool:
    if frame.f_code.co_name == "__hash__" or _role(frame) in ("python", "hook"):
        return True
    return is_jax(frame) and not _FORWARDERS.isdisjoint((frame.f_code.co_name, function_of(frame)))


def calls_cache(frame: FrameType) -> bool:
    """Whether `frame` is calling a jitted, memoised or interning function, written in C."""
    if frame.f_code.co_name == "__new__" and is_jax(frame):
        return True  # JAX interns types and keys there. It is the commonest, so it is tried first.
    callee = bytecode.callee(frame)
    callee = callee.__func__ if type(callee) is staticmethod else callee
    return type(callee).__module__.startswith("jaxlib") or hasattr(callee, "cache_clear")


def is_cache_lookup(frame: FrameType) -> bool:
    """Whether an `==` in `frame` comes from a cache, which may match only what is spelled alike.

    What was traced or lowered for a size does not fit one that is only proved equal, such as a
    static 1. JAX's caches also compare keys whose hashes agree in just a few bits, so no hash of
    ours precedes the comparison.
    """
    while frame.f_code.co_name == "__eq__" and frame.f_back:  # A key may contain the size.
        frame = frame.f_back
    return calls_cache(frame)


def tests_for_integer(frame: FrameType) -> bool:
    """Whether a library asks for an index only to see if it has one."""
    if bytecode.is_in_try(frame) or bytecode.callee(frame) in (hasattr, getattr):
        return True
    callers = itertools.takewhile(lambda outer: _role(outer) == "library", traced_stack())
    return any("TypeError" in f.f_code.co_names and bytecode.is_in_try(f) for f in [*callers][:3])


def starts_trace(frame: FrameType) -> bool:
    return module_of(frame) == _START_OF_TRACE


def expects_inconclusive() -> FrameType | None:
    """A frame that is about to catch `InconclusiveDimensionOperation`, and has a fallback."""
    for depth, frame in enumerate(traced_stack()):
        is_candidate = is_users(frame) or (depth == 0 and module_of(frame) in _HAVE_FALLBACKS)
        names_it = "InconclusiveDimensionOperation" in frame.f_code.co_names
        if is_candidate and names_it and bytecode.is_in_try(frame):
            return frame
    return None


def site_of(frame: FrameType) -> Site:
    return frame.f_code, frame.f_lasti


def line_of(frame: FrameType) -> Line:
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def line_at(frame: FrameType, offset: int) -> tuple[FrameType, int | None]:
    return frame, next(line for _, end, line in frame.f_code.co_lines() if offset < end)


def current_lines() -> tuple[Line, ...]:
    """The lines that the running trace is at, outermost first.

    While JAX differentiates or lowers an op, they are the lines that traced that op.
    """
    frames = list(traced_stack())[::-1]
    if any(_role(frame) == "user" for frame in frames):
        return tuple(map(line_of, frames))
    return lines_of(source_info_util.current())


def lines_of(source_info: Any) -> tuple[Line, ...]:
    """The lines that traced an op, outermost first."""
    origin = source_info.traceback
    return _within_trace(_lines(traceback.walk_tb(origin and origin.as_python_traceback())))


def failing_lines(error: BaseException) -> tuple[Line, ...]:
    """The lines at which `error` was raised, outermost first.

    For an op that fails to be differentiated or lowered, they are those that traced it.
    """
    lines = getattr(error, "lines", ()) if type(error).__module__.startswith("shape_poly") else ()
    lines = lines or _within_trace(_lines(traceback.walk_tb(error.__traceback__)))
    if users_lines(lines):
        return lines
    equations: Any = (
        frame.f_locals.get("eqn") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    origins = (lines_of(eqn.source_info) for eqn in equations if hasattr(eqn, "source_info"))
    if users_lines(of_equations := tuple(itertools.chain(*origins))):
        return of_equations
    if cause := error.__cause__ or error.__context__:
        return _within_trace(_lines(traceback.walk_tb(cause.__traceback__))) or lines
    return lines


def users_lines(lines: Iterable[Line]) -> list[Line]:
    modules = {getattr(m, "__dict__", {}).get("__file__"): n for n, m in sys.modules.copy().items()}
    return [line for line in lines if _role_of_module(modules.get(line.file), line.file) == "user"]


def library_function(lines: tuple[Line, ...]) -> str | None:
    """The public name of the JAX function that the last of the user's lines called."""
    users = users_lines(lines)
    called = lines[len(lines) - lines[::-1].index(users[-1]) :] if users else lines
    public = _public_names()
    names = (public.get((line.file, line.function.rpartition(".")[2])) for line in called)
    return next(filter(None, names), None)


def _public_names() -> dict[tuple[str, str], str]:
    numpy, names = jax.numpy, {}
    scipy = [module for name, module in sys.modules.copy().items() if name.startswith("jax.scipy.")]
    core = lax.linalg, lax, jax.image, jax.nn, jax.random, numpy.linalg, numpy.fft, numpy
    for module in (*scipy, *core):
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


def traced_stack() -> Iterator[FrameType]:
    """The frames from the consumer out to where the trace began."""
    frame = consumer()
    while frame and not starts_trace(frame):
        yield frame
        frame = frame.f_back


def is_jax(frame: FrameType) -> bool:
    return module_of(frame).startswith("jax.")


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def function_of(frame: FrameType) -> str:
    """The name of the function that `frame` runs, or of the outermost one around that."""
    return frame.f_code.co_qualname.partition(".<locals>")[0]


def _role(frame: FrameType) -> Role:
    if frame.f_code.co_filename.startswith("<doctest"):  # It runs in its module's namespace.
        return "user"
    return _role_of_module(frame.f_globals.get("__name__"), frame.f_globals.get("__file__"))


@functools.lru_cache(maxsize=4096)
def _role_of_module(name: str | None, file: str | None) -> Role:
    package = str(name).partition(".")[0]
    # The file tells Python's modules from a user's of the same name.
    is_pythons = package in sys.stdlib_module_names and (not file or file.startswith(_PYTHON))
    if is_pythons or package == "numpy":
        return "python"
    if str(name).startswith(_HOOKS):
        return "hook"
    return "library" if package in _LIBRARIES and name != _SELF_TEST else "user"
