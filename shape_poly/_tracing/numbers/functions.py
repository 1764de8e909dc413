"""Python's and NumPy's functions of numbers, in versions that take symbolic ones too."""

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import MATH_FUNCTIONS
from shape_poly._tracing import bytecode, frames, observed
from shape_poly._tracing.dims import is_ours
from shape_poly._tracing.numbers import guards
from shape_poly._tracing.numbers.real import (
    LARGEST,
    NumpyArray,
    NumpySize,
    Real,
    as_kind,
    astype,
    elementwise,
    is_symbolic,
    kind_of,
    operand,
)

Function = Callable[..., Any]


def _holds_symbolic(value: Any) -> bool:
    is_nested = isinstance(value, list | tuple)
    return any(map(_holds_symbolic, value)) if is_nested else is_symbolic(value)


def _or_else(original: Function, symbolic: Function) -> Function:
    """`symbolic` where there is a symbolic number among the arguments, unless it declines."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if original in _OF_EACH_ELEMENT and NumpyArray in map(type, args) and not kwargs:
            return elementwise(function, *args)
        result = symbolic(*args, **kwargs) if _holds_symbolic(args) else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    return function


def _len(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer) and is_ours(size := next(iter(np.shape(value)), None)):
        return size
    return observed.length_of(value) if isinstance(value, set | frozenset | dict) else len(value)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and is_symbolic(args[0]):
        return observed.class_for_the_user(args[0], kind_of(args[0]))
    if len(args) == 3:  # A class takes its module from the frame that makes it.
        args = (*args[:2], {"__module__": frames.module_of(frames.caller()), **args[2]})
    return type(*args, **kwargs)


def _map(function: Any, *iterables: Any, **options: Any) -> Any:
    return map(replacement_for(function) or function, *iterables, **options)


def _index(value: Any) -> Any:
    """JAX tells a symbolic size from an integer by the error that this raises."""
    frame = frames.consumer()
    is_test = frame is not None and not frames.is_users(frame) and bytecode.is_in_try(frame)
    makes_shape = frame is not None and frame.f_code.co_name == "_canonicalize_dimension"
    if type(value) is NumpySize and (makes_shape or not is_test):
        return value.plain
    if type(value) is Real and issubclass(value.kind, int | np.integer):
        return math.floor(value)
    return value if is_ours(value) and not is_test else NotImplemented


def _math_function(name: str, x: Any, base: Any = None) -> Any:
    if base is not None:
        return _LOG(x) / _LOG(base)
    result = _numpy_function(name, x)._item()
    formula = result.formula
    if name.startswith(("sqrt", "log")):
        relation, bound = {"sqrt": (">=", 0), "log1p": (">", -1)}.get(name, (">", 0))
        if not guards.compare(x.scope, relation, formula[1], bound, "divisor"):
            raise ValueError("math domain error")
    if name == "exp" and not guards.compare(x.scope, "<", formula, LARGEST, "divisor"):
        raise OverflowError("math range error")
    return result


def _numpy_function(name: str, x: Any) -> Any:
    if not is_symbolic(x):
        return NotImplemented
    return Real(x.scope, (name, operand(x).formula), np.float64)  # type: ignore[union-attr]


def _as_numpy(x: Any) -> Any:
    """A scalar as NumPy reads it."""
    if not is_symbolic(x):
        return np.asarray(x)[()]
    kinds = {int: np.int64, float: np.float64}
    kind = kinds.get(kind_of(x), kind_of(x))
    return Real(x.scope, x.formula, kind) if type(x) is Real else as_kind(x, kind)


def _numpy_operator(function: Function, *operands: Any, **options: Any) -> Any:
    if options or any(isinstance(x, list | tuple) for x in operands):
        return NotImplemented
    # A Python number takes the type of a NumPy one, and two of them give NumPy's default.
    is_typed = any(isinstance(x, np.generic | np.ndarray | NumpySize) for x in operands)
    return function(*(operands if is_typed else map(_as_numpy, operands)))


def _numpy_rounding(name: str, x: Any, decimals: int = 0) -> Any:
    if decimals or not is_symbolic(x):
        return NotImplemented
    if type(x) is not Real:
        return as_kind(x, type(getattr(np, name)(kind_of(x)(1))))
    if name == "trunc":
        name = "ceil" if guards.compare(x.scope, "<", x.formula, 0) else "floor"
    return _numpy_function("round" if name in ("rint", "around") else name, x)


def _extremum(of_sizes: Function, of_numbers: Function, a: Any, b: Any) -> Any:
    if any(np.ndim(x) for x in (a, b) if not is_symbolic(x)):
        return NotImplemented
    sizes = [x.size if (x := operand(side)) else None for side in (a, b)]
    if any(size is None for size in sizes):
        kind = np.result_type(*(kind_of(x)(1) if is_symbolic(x) else x for x in (a, b))).type
        winner = of_numbers(a, b)
        return as_kind(winner, kind) if is_symbolic(winner) else kind(winner)
    return _as_numpy(of_sizes(*sizes))


def _numpy_reduction(
    function: Function, values: Any, axis: Any = None, dtype: Any = None, **options: Any
) -> Any:
    items = values if isinstance(values, list | tuple) else [values]
    is_flat = not any(isinstance(item, list | tuple | np.ndarray) for item in items)
    if options or axis not in (None, 0, -1) or dtype is object or not is_flat:
        return NotImplemented
    result = functools.reduce(function, map(_as_numpy, items))
    return result if dtype is None else astype(result, dtype)


def _numpy_array(values: Any, dtype: Any = None, *, ndmin: int = 0, **options: Any) -> Any:
    """An array of objects, in which NumPy does each operation through Python's operators."""
    array = np.array(values, object, ndmin=ndmin)
    if dtype is object:
        return array
    if not frames.is_users(frames.consumer()):
        return array.view(NumpyArray) if dtype is None else NotImplemented
    return array.view(NumpyArray).astype(dtype or array.view(NumpyArray).dtype)


def _numpy_broadcast(array: Any, shape: Any) -> Any:
    is_wide = np.asarray(array).dtype.itemsize > 4  # NumPy would go on in 64 bits.
    return NotImplemented if is_wide else jax.numpy.broadcast_to(array, shape)


def _convert(kind: type, value: Any) -> Any:
    return as_kind(value, kind) if is_symbolic(value) else NotImplemented


def _note_test_for_symbolic(size: Any) -> Any:
    if is_ours(size) and size.scope.is_tracing and frames.is_users(frames.consumer()):
        size.scope.note_unfollowed("It asks whether a size is symbolic")
    return NotImplemented


_ROUNDINGS = ("floor", "ceil", "trunc", "round", "around", "rint")
_LOG = _or_else(math.log, functools.partial(_math_function, "log"))
_MAXIMUM = functools.partial(_extremum, jax.core.max_dim, max)
_MINIMUM = functools.partial(_extremum, jax.core.min_dim, min)
_NUMPY_OPERATORS: dict[str, Function] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "true_divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "mod": operator.mod,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "abs": abs,
    "absolute": abs,
    "square": lambda x: x * x,
    "maximum": _MAXIMUM,
    "minimum": _MINIMUM,
    "clip": lambda x, low, high: _MINIMUM(_MAXIMUM(x, low), high),
}
_REDUCTIONS: dict[str, Function] = {
    "prod": operator.mul,
    "sum": operator.add,
    "max": _MAXIMUM,
    "min": _MINIMUM,
}
_SYMBOLIC: dict[Any, dict[str, Any]] = {
    builtins: {kind.__name__: functools.partial(_convert, kind) for kind in (int, float)},
    operator: {"index": _index},
    jax.export: {"is_symbolic_dim": _note_test_for_symbolic},
    math: {
        **{name: functools.partial(_math_function, name) for name in MATH_FUNCTIONS},
        "pow": lambda a, b: (a * 1.0) ** b,
        "fabs": lambda x: abs(x * 1.0),
        "isqrt": lambda n: math.floor(_math_function("sqrt", n)),
    },
    np: {
        **{name: functools.partial(_numpy_function, name) for name in MATH_FUNCTIONS},
        **{name: functools.partial(_numpy_rounding, name) for name in _ROUNDINGS},
        **{name: functools.partial(_numpy_operator, f) for name, f in _NUMPY_OPERATORS.items()},
        **{name: functools.partial(_numpy_reduction, f) for name, f in _REDUCTIONS.items()},
        **{
            name: functools.partial(_convert, getattr(np, name))
            for name in ("int32", "int64", "float16", "float32", "float64")
        },
        "array": _numpy_array,
        "asarray": _numpy_array,
        "broadcast_to": _numpy_broadcast,
    },
}

# NumPy's own take a symbolic size, only without giving it a dtype. JAX's code expects that.
ONLY_FOR_TYPES = {*_NUMPY_OPERATORS, "prod", "sum"}
_OF_EACH_ELEMENT = {
    getattr(np, name) for name in (*MATH_FUNCTIONS, *_ROUNDINGS, "maximum", "minimum", "clip")
}
# By module and name.
REPLACEMENTS: dict[Any, dict[str, Function]] = {
    module: {name: _or_else(getattr(module, name), fn) for name, fn in table.items()}
    for module, table in _SYMBOLIC.items()
}
REPLACEMENTS[builtins] |= {"len": _len, "type": _type, "map": _map}
_BY_IDENTITY = {
    id(getattr(module, name)): replacement
    for module, table in REPLACEMENTS.items()
    for name, replacement in table.items()
}


def replacement_for(function: Any) -> Function | None:
    return _BY_IDENTITY.get(id(function))
