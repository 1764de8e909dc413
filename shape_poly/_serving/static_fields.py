"""Digests of a pytree node's static fields, which are the same in every process."""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import re
from collections.abc import Mapping, Set
from types import CodeType
from typing import Any

import jax
import numpy as np

MAX_DEPTH = 48
_MARK = "2:"  # A digest without it was written in format version 1.
_BOOKKEEPING = re.compile(r"__(dict|weakref|doc|module)__|_\w*(hash|cache)\w*")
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
        names = [name for name in names if not _BOOKKEEPING.fullmatch(name)]
    fields = {name: getattr(value, name, None) for name in names}
    return [type(value).__name__, fields or re.sub(r"0x\w+", "", repr(value))]


def _parts_of_function(function: Any) -> list[Any]:
    name = function.__code__.co_qualname  # A decorator may have changed the function's own.
    if "<" not in name:  # That identifies it, whatever its library's version.
        return [name]
    cells = [cell.cell_contents for cell in function.__closure__ or () if "empty" not in repr(cell)]
    return [
        name,
        _outline(function.__code__),
        cells,
        function.__defaults__,
        function.__kwdefaults__,
    ]


def _outline(code: CodeType) -> list[Any]:
    """Its names, constants and operators in order, which seldom depend on the version of Python."""
    outline = []
    for step in dis.get_instructions(code):
        is_constant = step.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
        is_keywords = isinstance(step.argval, tuple) and str in map(type, step.argval)
        if inspect.iscode(step.argval):
            outline += _outline(step.argval)
        elif step.opcode in dis.hasname or step.opname == "COMPARE_OP":
            outline.append(step.argval)
        elif (is_constant and not is_keywords and step.argval is not None) or (
            step.opname in ("BINARY_OP", "UNARY_NEGATIVE") and step.argrepr != "[]"
        ):
            outline.append(step.argval if is_constant else step.argrepr)
    return outline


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
