"""Makes a call such as `len(x)` or `math.sqrt(n)` reach our version of that function.

Python's own versions insist on a real int or float. A name is shadowed only where it is called,
only for a thread that is tracing, and only until its trace ends. So `isinstance(n, int)`,
`dtype=float` and other threads see Python's own.
"""

import builtins
import collections
import contextlib
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from shape_poly._tracing import bytecode, frames
from shape_poly._tracing.frames import Namespace
from shape_poly._tracing.numbers.functions import ONLY_FOR_TYPES, REPLACEMENTS, replacement_for
from shape_poly._tracing.scope import RUNNING

_LOCK = threading.Lock()
_TRACES: collections.Counter[int] = collections.Counter()  # how many need each shadow, by `id`
_UNDO: dict[int, Callable[[], None]] = {}


def _is_called_in_a_trace(frame: types.FrameType) -> bool:
    return RUNNING.get() is not None and bytecode.is_loading_callee(frame)


class _Builtin(str):
    """A key for a module's globals. Where it does not match, Python goes on to the builtins."""

    def __eq__(self, other: object) -> bool:
        return self is other or (
            str.__eq__(self, other) and _is_called_in_a_trace(sys._getframe(1))
        )

    __hash__ = str.__hash__


class _Module(types.ModuleType):
    """The class of `math`, `numpy` and the like while some thread traces."""

    def __getattribute__(self, name: str) -> Any:
        if name in _NAMES and (replacement := REPLACEMENTS[self].get(name)):
            frame = sys._getframe(1)
            is_wanted = _is_called_in_a_trace(frame) and not frames.is_transparent(frame)
            if is_wanted and (name not in ONLY_FOR_TYPES or frames.is_users(frame)):
                return replacement
        return types.ModuleType.__getattribute__(self, name)


class _Imported:
    """Stands for a function that a module imported by name, as in `from math import sqrt`."""

    def __init__(self, original: Any) -> None:
        self.__wrapped__ = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        replacement = replacement_for(self.__wrapped__) if RUNNING.get() else None
        return (replacement or self.__wrapped__)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)


_NAMES = {name for table in REPLACEMENTS.values() for name in table}


def _shadow_modules() -> Callable[[], None]:
    modules = [m for m in REPLACEMENTS if m is not builtins and type(m) is types.ModuleType]

    def become(kind: type) -> None:
        for module in modules:
            module.__class__ = kind

    become(_Module)
    return lambda: become(types.ModuleType)


def _shadow_globals(namespace: Namespace) -> Callable[[], None]:
    added = {_Builtin(n): f for n, f in REPLACEMENTS[builtins].items() if n not in namespace}
    imported = {
        name: _Imported(value)
        for name, value in namespace.copy().items()
        if replacement_for(value) and not isinstance(value, type)
    }
    namespace.update(imported | added)

    def undo() -> None:
        for key in added:
            namespace.pop(key, None)
        for name, wrapper in imported.items():
            if namespace.get(name) is wrapper:
                namespace[name] = wrapper.__wrapped__

    return undo


@contextlib.contextmanager
def shadowing(namespaces: Iterable[Namespace]) -> Iterator[None]:
    """Shadows the functions of `math`, `operator` and NumPy, and the builtins of some modules."""
    targets = {0: None, **{id(namespace): namespace for namespace in namespaces}}
    with _LOCK:
        for key, namespace in targets.items():
            if not _TRACES[key]:
                _UNDO[key] = _shadow_modules() if namespace is None else _shadow_globals(namespace)
            _TRACES[key] += 1
    try:
        yield
    finally:
        with _LOCK:
            for key in targets:
                _TRACES[key] -= 1
                if not _TRACES[key]:
                    del _TRACES[key]
                    _UNDO.pop(key)()
