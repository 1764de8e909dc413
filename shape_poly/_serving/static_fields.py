"""Digests of a pytree node's static fields, which are the same in every process."""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
from collections.abc import Mapping, Set
from types import CodeType
from typing import Any

import jax
import numpy as np

MAX_DEPTH = 48
_MARK = "2:"  # A digest without it was written in format version 1.
_PLAIN = (int, float, complex, str, bytes, enum.Enum, np.dtype, np.generic)


def digest(node: Any, like: str = _MARK) -> str:
    """The digest of a node, by the same method as the digest `like`."""
    own: Any = jax.tree.structure(node, is_leaf=lambda child: child is not node)
    static = own.node_data()[1]
    if not like.startswith(_MARK):
        return _hashed(_text_of_version_1(static, 6))
    return _MARK + _hashed(_Describer().text(static))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Describer:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}

    def text(self, value: Any, depth: int = MAX_DEPTH) -> str:
        if isinstance(value, _PLAIN) or value is None:
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "..."  # for a cycle. The value keeps its `id` taken.
            parts = [self.text(part, depth - 1) for part in _parts(value)] if depth else []
            parts = sorted(parts) if isinstance(value, Mapping | Set) else parts
            self._known[id(value)] = value, _hashed(str(parts))
        return self._known[id(value)][1]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, list | tuple | Set):
        return [*value]
    if isinstance(value, type) or inspect.ismodule(value) or inspect.isbuiltin(value):
        return [value.__name__]
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(value) if is_key else value)
        return [data.shape, data.dtype, hashlib.sha256(data.tobytes()).hexdigest()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__name__, value.__self__]
    if inspect.isfunction(value):
        return _parts_of_function(value)
    if hasattr(value, "__wrapped__"):  # as a jitted function does
        return [value.__wrapped__]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        names = [n for n in names if not any(word in n for word in ("__", "hash", "cache"))]
    return [type(value).__name__, {name: getattr(value, name, None) for name in names}]


def _parts_of_function(function: Any) -> list[Any]:
    if "<" not in function.__qualname__:  # Its name identifies it, whatever its library's version.
        return [function.__qualname__]
    cells = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__qualname__, _outline(function.__code__), cells, *defaults]


def _outline(code: CodeType) -> list[Any]:
    """What tells two lambdas apart, and does not depend on the version of Python."""
    steps = dis.get_instructions(code)
    operators = [
        step.argrepr for step in steps if step.opname == "BINARY_OP" and step.argrepr != "[]"
    ]
    numbers = {c for c in code.co_consts if isinstance(c, int | float)}
    return [{*code.co_names}, numbers, operators]


def _text_of_version_1(value: Any, depth: int) -> str:
    inner = functools.partial(_text_of_version_1, depth=depth - 1)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, type) or inspect.isroutine(value) or depth == 0:
        return getattr(value, "__name__", "")
    if isinstance(value, Mapping | Set):
        return str(sorted(map(inner, value.items() if isinstance(value, Mapping) else value)))
    if isinstance(value, list | tuple):
        return str([*map(inner, value)])
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    fields = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return type(value).__name__ + inner(fields)
