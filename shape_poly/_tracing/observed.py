"""What code learns of a size without comparing it: its hash, its type and its text."""

import functools
import inspect
import logging
import warnings
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any

import jax

from shape_poly._tracing import bytecode, frames
from shape_poly._tracing.scope import RUNNING, ExportScope

_PRINTERS = [print, warnings.warn, jax.named_scope]


class RetraceError(TypeError):
    """Ends a trace that has to be repeated with what it has learnt about the code."""


def note_conversion(scope: ExportScope) -> None:
    """Python wants a real int or float, which it might not if we shadowed the caller's builtins."""
    frame = frames.consumer()
    is_call = frame and scope.is_tracing and "CALL" in bytecode.operation(frame)
    if frame and is_call and scope.lessons.shadow(frame.f_globals):
        scope.failure = RetraceError("A symbolic size is not a Python number.")
        raise scope.failure


def hash_of(number: Any, of_its_value: Callable[[], int]) -> int:
    """One hash for all numbers of a scope, so that a table has to compare them with `==`.

    That misses keys that are plain numbers, which is harmless in a cache. The user's other tables
    are noted, and the next trace specialises on the value there.
    """
    scope = number.scope
    if not scope.is_tracing:
        return id(scope)
    caller, frame = frames.caller(), frames.consumer()
    scope.last_hashed = frames.site_of(caller)
    if frame is None or not frames.is_users(frame):
        if scope.hashed:  # So the call that hashed was one into JAX, with a static argument.
            calling = {(outer, outer.f_lasti) for outer in frames.traced_stack()}
            scope.hashed = [pair for pair in scope.hashed if pair not in calling]
    elif not frames.calls_cache(frame):
        if frames.site_of(frame) in scope.lessons.hash_by_value:
            return of_its_value()
        scope.hashed.append((frame, frame.f_lasti))
    return id(scope)


def require_no_lookups(scope: ExportScope) -> None:
    """Voids a trace in which the user's code hashed a size, for a table that it may look into."""
    if not scope.hashed:
        return
    if True not in [scope.lessons.shadow(frame.f_globals) for frame, _ in scope.hashed]:
        scope.lessons.hash_by_value |= {(frame.f_code, offset) for frame, offset in scope.hashed}
    raise RetraceError("A size was hashed.")


def length_of(table: Collection[Any]) -> int:
    """How many of a set's or a dict's keys differ. Counting them needs no specialisation."""
    scope, frame, keys = RUNNING.get(), frames.consumer(), [*table]
    if not (scope and scope.hashed and frame):
        return len(keys)
    latest = scope.hashed[-1][0]
    is_only_counted = bytecode.passes_temporary(frame) or (
        len(keys) == 1 and bytecode.passes_local_that_is_only_iterated(frame)
    )
    holds_ours = any(getattr(leaf, "scope", None) is scope for leaf in jax.tree.leaves(keys))
    if is_only_counted and holds_ours and frame in (latest, latest.f_back):
        line = frames.line_at(*scope.hashed[-1])
        while scope.hashed and frames.line_at(*scope.hashed[-1]) == line:
            scope.hashed.pop()
    return sum(key not in keys[:i] for i, key in enumerate(keys)) if holds_ours else len(keys)


def class_of(number: Any, kind: type, reader: FrameType) -> type:
    """`isinstance` reads `__class__`. The user's code is told what `jit` would tell it."""
    is_seen = getattr(number.scope, "is_tracing", False) and frames.users_behind(reader)
    return class_for_the_user(number, kind) if is_seen else type(number)


def class_for_the_user(number: Any, kind: type) -> type:
    scope = number.scope
    scope.lessons.saw_type_test = True
    if scope.lessons.admits_symbolic:
        scope.note_unfollowed("It tests the type of a size")
        return type(number)
    return kind


def text_of(number: Any, reader: FrameType) -> str | None:
    """Digits to show in place of a formula, in a trace that tries whether the text matters."""
    frame = frames.users_behind(reader) if getattr(number.scope, "is_tracing", False) else None
    if frame is None or any(map(_only_prints, bytecode.enclosing_callees(frame))):
        return None
    number.scope.formatted.setdefault(frame.f_code, frames.line_of(frame))
    return next(number.scope.digits, None)


def note_shape(scope: ExportScope, frame: FrameType) -> None:
    """`type(n)` calls no method of `n`, so a module that may ask it is shadowed in advance."""
    scope.calls.note(frame)
    if (
        frames.is_users(frame)
        and id(frame.f_globals) not in scope.lessons.namespaces
        and (_tests_types(frame.f_code) or _module_tests_types(frames.module_of(frame), frame))
    ):
        scope.lessons.shadow(frame.f_globals)
        scope.failure = RetraceError("`type` was not shadowed.")


def _only_prints(callee: Any) -> bool:
    module = getattr(callee, "__module__", None) or ""
    return any(callee is printer for printer in _PRINTERS) or module.endswith(logging.__name__)


@functools.lru_cache(maxsize=4096)
def _tests_types(code: Any) -> bool:
    return {"type", "int"} <= {*code.co_names}


_MODULES: dict[str, bool] = {}


def _module_tests_types(name: str, frame: FrameType) -> bool:
    if name not in _MODULES or name == "__main__":  # A notebook's keeps changing.
        functions = filter(inspect.isfunction, frame.f_globals.copy().values())
        _MODULES[name] = any(_tests_types(function.__code__) for function in functions)
    return _MODULES[name]
