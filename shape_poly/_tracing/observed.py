"""What code learns of a size without comparing it: its hash, its type and its text."""

import inspect
import itertools
import logging
import warnings
from collections.abc import Callable, Collection, Iterable
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import jax

from shape_poly._tracing import bytecode, frames
from shape_poly._tracing.scope import RUNNING, ExportScope, Lessons

MAX_SEARCHED = 256  # functions, from each one that reads a shape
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
    if not any(getattr(leaf, "scope", None) is scope for leaf in jax.tree.leaves(keys)):
        return len(keys)
    counted, line = bytecode.counted_argument(frame), frames.line_at(*scope.hashed[-1])

    def built_it(hasher: FrameType, at: int) -> bool:
        if counted is None or (counted.is_named and len(keys) > 1):  # Its order would matter.
            return False
        if counted.call is not None:
            return hasher is frame and at in counted.call
        is_here = frame in (hasher, hasher.f_back) and frames.line_at(hasher, at) == line
        return is_here and bytecode.operation(hasher, at) in bytecode.COLLECTING

    while scope.hashed and built_it(*scope.hashed[-1]):
        scope.hashed.pop()
    return sum(key not in keys[:i] for i, key in enumerate(keys))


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
    if frame.f_code not in number.scope.formatted:
        number.scope.formatted[frame.f_code] = frames.line_of(frame), _texts_within_reach(frame)
    return next(number.scope.digits, None)


def _texts_within_reach(frame: FrameType) -> list[str]:
    """The strings that a formatted size may be compared with, or looked up among."""
    code = frame.f_code
    named: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
    members: Any = (
        getattr(owner, "__dict__", {}).get(name) for owner in named for name in code.co_names
    )
    found: list[Any] = []
    for value in (*code.co_consts, *named, *members):
        is_table = issubclass(type(value), dict | set | frozenset | list | tuple)
        found += itertools.islice(value, 64) if is_table else [value]
    return [text for text in found if type(text) is str]


def note_shape(scope: ExportScope, frame: FrameType) -> None:
    """`type(n)` calls no method of `n`, so a module that may ask it is shadowed in advance."""
    scope.calls.note(frame)
    if frame.f_code not in scope.lessons.searched and frames.is_users(frame):
        count = scope.lessons.count()
        shadow_type_tests(scope.lessons, frame.f_code, frame.f_globals, frame.f_locals.values())
        if scope.lessons.count() > count:
            scope.failure = RetraceError("`type` was not shadowed.")


def shadow_type_tests(
    lessons: Lessons, code: CodeType, namespace: frames.Namespace, values: Iterable[Any]
) -> None:
    """Searches `code`, and the user's functions that it can reach by the names in it."""
    pending = [(code, namespace, list(values))]
    for code, namespace, known in itertools.islice(pending, MAX_SEARCHED):
        lessons.searched.add(code)
        nested = [constant for constant in code.co_consts if inspect.iscode(constant)]
        if bytecode.tests_a_type(code):
            lessons.shadow(namespace)
        pending += [(inner, namespace, known) for inner in nested if inner not in lessons.searched]
        owners = [*known, *(namespace.get(name) for name in code.co_names)]
        names = (*code.co_names, "__call__", "__init__")
        members = (_member(owner, name) for owner in owners if owner is not None for name in names)
        for function in (f for f in itertools.chain(owners, members) if type(f) is FunctionType):
            is_new = function.__code__ not in lessons.searched
            if is_new and frames.is_users_module(function.__globals__):
                lessons.searched.add(function.__code__)
                cells = [
                    cell.cell_contents
                    for cell in function.__closure__ or ()
                    if "empty" not in repr(cell)
                ]
                pending.append((function.__code__, function.__globals__, [*cells, *known[:1]]))


def _member(owner: Any, name: str) -> Any:
    if issubclass(type(owner), ModuleType):
        return vars(owner).get(name)
    classes = (owner if issubclass(type(owner), type) else type(owner)).__mro__
    member: Any = next((vars(kind)[name] for kind in classes if name in vars(kind)), None)
    return member.__func__ if type(member) in (staticmethod, classmethod) else member


def _only_prints(callee: Any) -> bool:
    module = getattr(callee, "__module__", None) or ""
    return any(callee is printer for printer in _PRINTERS) or module.endswith(logging.__name__)
