"""What Python or NumPy computes from a size, where that is not a plain size."""

import math
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives

from shape_poly._algebra import floats
from shape_poly._algebra.expression import Tree, evaluate, show, variables
from shape_poly._tracing import frames, observed
from shape_poly._tracing.dims import Dim, SymbolicDim, is_ours
from shape_poly._tracing.numbers import float64, guards
from shape_poly._tracing.scope import RUNNING, ExportScope
from shape_poly._tracing.trees import build, tree_of

MAX_INTEGER = 2**53  # up to which float64 holds every integer
LARGEST = floats.constant(sys.float_info.max)
MAX_OBJECTS = 16  # in a NumPy array whose elements each stay a formula
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Real:
    """A float that is computed from sizes, or an integer that has one in an exponent.

    It stays a formula until JAX needs an array of it, or Python an answer.

    Attributes:
        kind: `float` or `int` for Python's own, which are weakly typed; else NumPy's class.
    """

    __array_priority__ = 1001  # above that of a size

    def __init__(self, scope: ExportScope, formula: Tree, kind: type = float) -> None:
        self.scope, self.formula, self.kind = scope, formula, kind

    @property
    def aval(self) -> jax.core.ShapedArray:
        dtype = jax.dtypes.canonicalize_dtype(self.kind)
        return jax.core.ShapedArray((), dtype, weak_type=self.kind in (int, float))

    def __jax_array__(self) -> jax.Array:
        scope, aval = self.scope, self.aval
        if _is_integer(self.kind):
            limits = np.iinfo(aval.dtype)
            fits = [("<=", min(limits.max, MAX_INTEGER)), (">=", max(limits.min, -MAX_INTEGER))]
            if not all(guards.compare(scope, r, self.formula, end, "divisor") for r, end in fits):
                raise OverflowError(f"Python integer {self} is out of bounds for {aval.dtype}")
        convert = primitives.convert_element_type_p.bind
        value = _compute(scope, self.formula, aval.dtype)
        array = convert(value, new_dtype=aval.dtype, weak_type=aval.weak_type, sharding=None)
        if scope.is_tracing:
            scope.unrounded[id(array)] = array, self
        return array

    def __getattr__(self, name: str) -> Any:
        if _makes_operand(name, reader := sys._getframe(1)):
            return self.__jax_array__
        is_hidden = self.kind in (int, float) and frames.users_behind(reader)  # as under `jit`
        if name in ("real", "item", "astype") and (name == "real" or not is_hidden):
            return {"real": self, "item": self._item, "astype": partial(astype, self)}[name]
        if is_hidden or name.startswith("_") or not hasattr(jax.Array, name):
            raise AttributeError(f"'{self.kind.__name__}' object has no attribute '{name}'")
        return getattr(
            self.aval if name in ("shape", "ndim", "dtype") else self.__jax_array__(), name
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return observed.class_of(self, self.kind, sys._getframe(1))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Real":
        return self

    def __repr__(self) -> str:
        return observed.text_of(self, sys._getframe(1)) or show(self.formula)

    def __format__(self, specification: str) -> str:
        return observed.text_of(self, sys._getframe(1)) or show(self.formula)

    def __hash__(self) -> int:
        return observed.hash_of(self, lambda: hash(float(self)))

    def __float__(self) -> float:
        observed.note_conversion(self.scope)
        values = {name: self.scope.value_of(name) for name in variables(self.formula)}
        return float(evaluate(self.formula, values))

    def __int__(self) -> int:
        return int(self.__trunc__())

    def __index__(self) -> int:
        if not _is_integer(self.kind):
            raise TypeError("'float' object cannot be interpreted as an integer")
        return operator.index(self.__floor__())

    def __bool__(self) -> bool:
        return guards.compare(self.scope, "!=", self.formula, 0)

    def __neg__(self) -> Any:
        return apply("mul", self, -1)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return apply("floordiv", self, other), apply("mod", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return apply("floordiv", other, self), apply("mod", other, self)

    def __pos__(self) -> "Real":
        return self

    def __abs__(self) -> "Real":
        return Real(self.scope, ("abs", self.formula), self.kind)

    def __floor__(self) -> Dim:
        return guards.to_size(self.scope, "floor", self.formula)

    def __ceil__(self) -> Dim:
        return guards.to_size(self.scope, "ceil", self.formula)

    def __trunc__(self) -> Dim:
        is_negative = guards.compare(self.scope, "<", self.formula, 0)
        return self.__ceil__() if is_negative else self.__floor__()

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return guards.to_size(self.scope, "round", self.formula)
        return round(float(self), digits)

    def is_integer(self) -> bool:
        return guards.compare(self.scope, "==", self.formula, tree_of(self.__floor__()))

    def _item(self) -> "Real":
        return Real(self.scope, self.formula, int if _is_integer(self.kind) else float)


class NumpySize(SymbolicDim):
    """A size that NumPy computed. It serves in a shape, and as an array it is strongly typed."""

    def __init__(self, size: Any, kind: type = np.int64) -> None:
        super().__init__(size._sorted_terms, size.scope)
        self.plain, self.kind = size, kind

    shape, ndim = (), 0
    aval = Real.aval

    @property
    def dtype(self) -> np.dtype:
        return self.aval.dtype

    def __jax_array__(self) -> jax.Array:
        return jnp.asarray(self.plain, self.dtype)

    dimension_as_value = __jax_array__

    def __deepcopy__(self, memo: dict[int, Any]) -> "NumpySize":
        return self

    def __neg__(self) -> Any:
        return self * -1

    def item(self) -> Dim:
        return self.plain

    def astype(self, dtype: Any) -> Any:
        return astype(self, dtype)


class NumpyArray(np.ndarray):
    """An array of objects, some of them symbolic numbers, that acts as an array of numbers."""

    @property
    def dtype(self) -> Any:
        if frames.module_of(sys._getframe(1)).startswith("numpy."):
            return np.dtype(object)
        return np.result_type(*(kind_of(x)(1) if is_symbolic(x) else x for x in self.flat), bool)

    @property
    def aval(self) -> jax.core.ShapedArray:
        return jax.core.ShapedArray(self.shape, jax.dtypes.canonicalize_dtype(self.dtype))

    def __jax_array__(self) -> jax.Array:
        return jnp.asarray(self.tolist(), self.aval.dtype)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if np.asarray(array).dtype != object:  # as from a comparison
            return np.asarray(array)[()]
        return array.view(NumpyArray) if array.ndim else array[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, elementwise(partial(astype, dtype=self.dtype), value))

    def astype(self, dtype: Any, **_: Any) -> Any:  # type: ignore[override]
        return elementwise(partial(astype, dtype=dtype), self)

    def __getattr__(self, name: str) -> Any:
        if _makes_operand(name, sys._getframe(1)):
            return self.__jax_array__
        raise AttributeError(f"'numpy.ndarray' object has no attribute '{name}'")


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of each element, broadcast. The numbers of an array keep their NumPy types."""
    arrays = [np.asarray(x) if isinstance(x, np.ndarray) else np.array(x, object) for x in operands]
    each = np.broadcast(*arrays)
    results = np.fromiter((function(*elements) for elements in each), object).reshape(each.shape)
    return results.view(NumpyArray) if results.ndim else results[()]


def _makes_operand(attribute: str, reader: FrameType) -> bool:
    """A trace makes an operand through this method. Other code would take it to mark a size."""
    return attribute == "dimension_as_value" and reader.f_code.co_name == "to_jaxpr_tracer"


class _Operand(NamedTuple):
    formula: Tree
    kind: type
    size: Any  # as a plain size, if it is one


def is_symbolic(value: object) -> bool:
    return type(value) is Real or is_ours(value)


def kind_of(value: Any) -> type:
    return value.kind if type(value) in (Real, NumpySize) else int


def _is_integer(kind: type) -> bool:
    return issubclass(kind, int | np.integer)


def operand(value: Any) -> _Operand | None:
    """None for what arithmetic in float64 does not cover, such as an array or a float32."""
    if type(value) is Real:
        return _Operand(value.formula, value.kind, None)
    if is_ours(value):
        size = value.plain if type(value) is NumpySize else value
        return _Operand(tree_of(size), kind_of(value), size)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    is_numpy = isinstance(value, np.generic)
    if isinstance(value, int | np.integer):
        return _Operand(int(value), type(value) if is_numpy else int, int(value))
    if isinstance(value, float) and math.isfinite(value):
        return _Operand(floats.constant(float(value)), np.float64 if is_numpy else float, None)
    return None


def as_kind(value: Any, kind: type) -> Any:
    """`kind(value)` for a symbolic number, and for `int`, `float` or one of NumPy's types."""
    if kind in (float, np.float64):
        return Real(value.scope, ("float", operand(value).formula), kind)  # type: ignore[union-attr]
    if not _is_integer(kind):
        return jnp.asarray(value).astype(kind)
    size = math.trunc(value)
    if kind is int or isinstance(size, int):
        return size if kind is int else kind(size)
    if issubclass(kind, np.unsignedinteger) and size < 0:
        return kind(int(size))
    if np.dtype(kind).itemsize < 4:  # NumPy would wrap around.
        size.scope.limit(tree_of(size), int(np.iinfo(kind).max))
    return NumpySize(size, kind)


def astype(value: Any, dtype: Any) -> Any:
    kind = np.dtype(dtype).type
    return as_kind(value, kind) if is_symbolic(value) else np.asarray(value).astype(kind)[()]


def convert(original: Callable[..., Any], x: Any, **params: Any) -> Any:
    """JAX casts a Python float to an integer directly, and not by way of float32."""
    scope, dtype = RUNNING.get(), params["new_dtype"]
    _, number = scope.unrounded.get(id(x), (None, x)) if scope else (None, x)
    if type(number) is Real and jnp.issubdtype(dtype, np.integer):
        formula = ("floor", ("abs", number.formula))
        sign = jnp.sign(_compute(number.scope, number.formula, np.float32)).astype(dtype)
        x = sign * _compute(number.scope, formula, dtype)
    return original(x, **params)


def _compute(scope: ExportScope, formula: Tree, dtype: Any) -> jax.Array:
    return float64.compute(formula, lambda leaf: jnp.asarray(build(leaf, scope)), dtype)


def apply(name: str, left: Any, right: Any) -> Any:
    """One of Python's binary operators, on two values of which one is a symbolic number."""
    scope = (left if is_symbolic(left) else right).scope
    a, b, function = operand(left), operand(right), getattr(operator, f"__{name}__")
    if a is None or b is None:
        return _with_an_array(scope, name, left, right)
    is_foreign = any(is_symbolic(side) and side.scope is not scope for side in (left, right))
    is_known = not is_foreign and scope.is_tracing
    if name in ("eq", "ne") and (not is_known or frames.is_cache_lookup(frames.caller())):
        return (not is_foreign and a[:2] == b[:2]) == (name == "eq")  # A cache may miss.
    if is_foreign:
        raise ValueError(f"The numbers `{left}` and `{right}` belong to different traces.")
    if name in COMPARISONS:
        return guards.compare(scope, COMPARISONS[name], a.formula, b.formula)
    kind = type(function(a.kind(1), b.kind(1)))
    of_sizes = a.size is not None and b.size is not None and _is_integer(kind)
    if of_sizes and (name != "pow" or (isinstance(b.size, int) and b.size >= 0)):
        size = function(a.size, b.size)
        return as_kind(size, kind) if is_ours(size) else kind(size)
    # NumPy gives infinity or NaN where Python raises.
    divides = name in ("truediv", "floordiv", "mod") and kind in (int, float)
    if divides and not guards.compare(scope, "!=", b.formula, 0, "divisor"):
        raise ZeroDivisionError("division by zero")
    if name in ("floordiv", "mod"):
        return _divide_whole(scope, name, left, right, kind)
    if name == "pow":
        return _power(scope, a, b, kind)
    negated = ("times", -1, b.formula)
    formula = {"add": "plus", "sub": "plus", "mul": "times", "truediv": "over"}[name]
    return _checked(
        Real(scope, (formula, a.formula, negated if name == "sub" else b.formula), kind)
    )


def _checked(result: Real) -> Real:
    """An integer has to stay one that float64 holds."""
    if _is_integer(result.kind):
        magnitude = ("abs", result.formula)
        if not guards.compare(result.scope, "<=", magnitude, MAX_INTEGER, "divisor"):
            raise OverflowError(f"The integer {result} is too large for an exported program.")
    return result


def _power(scope: ExportScope, a: _Operand, b: _Operand, kind: type) -> Any:
    def holds(relation: str, formula: Tree, bound: Tree = 0) -> bool:
        return guards.compare(scope, relation, formula, bound, "divisor")

    formula = ("power", a.formula, b.formula)
    if issubclass(kind, np.integer) and not holds(">=", b.formula):
        raise ValueError("Integers to negative integer powers are not allowed.")
    if kind is int and guards.compare(scope, "<", b.formula, 0):
        kind = float
    if kind in (int, float):
        if guards.compare(scope, "<", b.formula, 0) and not holds("!=", a.formula):
            raise ZeroDivisionError("zero cannot be raised to a negative power")
        is_whole = _is_integer(b.kind) or (not variables(b.formula) and _is_whole(b.formula))
        if not is_whole and not holds(">=", a.formula):
            raise TypeError("A negative size to a fractional power is complex.")
        if kind is float and not holds("<", ("abs", formula), LARGEST):
            raise OverflowError("Numerical result out of range")
    return _checked(Real(scope, formula, kind))


def _is_whole(constant: Tree) -> bool:
    return evaluate(constant, {}) % 1 == 0


def _divide_whole(scope: ExportScope, name: str, left: Any, right: Any, kind: type) -> Any:
    """Python's `//` and `%` of floats round the exact quotient, and not `left / right`."""
    function = getattr(operator, name)
    if _is_integer(kind):
        return function(*(math.floor(side) for side in (left, right)))
    a, b = (operand(side).formula for side in (left, right))  # type: ignore[union-attr]
    quotient = ("over", a, b)
    ratio = floats.ratio(quotient, lambda _: False)
    if ratio is None or ratio.fidelity > floats.Fidelity.ROUNDED:
        return function(*(float(side) for side in (left, right)))
    whole = Real(scope, ("floor", quotient), kind)
    return whole if name == "floordiv" else left - whole * right


def _with_an_array(scope: ExportScope, name: str, left: Any, right: Any) -> Any:
    function, other = getattr(operator, f"__{name}__"), right if is_symbolic(left) else left
    is_wide = isinstance(other, np.ndarray) and np.asarray(other).dtype in (np.int64, np.float64)
    is_small = is_wide and other.size <= MAX_OBJECTS and name not in COMPARISONS
    if is_small or (isinstance(other, np.ndarray) and np.asarray(other).dtype == object):
        return elementwise(function, left, right)
    if isinstance(other, float):  # infinite or NaN
        if name in COMPARISONS:
            return function(*(0.0 if is_symbolic(side) else side for side in (left, right)))
    elif not isinstance(other, jax.Array | np.ndarray | np.generic | complex):
        return NotImplemented
    if is_wide and name not in COMPARISONS and _goes_on_in_32_bits(scope):
        scope.note_unfollowed("It computes in 32 bits where NumPy would use 64")
    if is_wide and (name in COMPARISONS or name in ("add", "sub", "mul", "truediv")):
        return _as_numpy_would(scope, name, left, right)
    return function(*(jnp.asarray(s) if is_symbolic(s) else s for s in (left, right)))


def _goes_on_in_32_bits(scope: ExportScope) -> bool:
    is_narrow = not jax.config.read("jax_enable_x64")
    return is_narrow and scope.is_tracing and frames.is_users(frames.consumer())


def _as_numpy_would(scope: ExportScope, name: str, left: Any, right: Any) -> jax.Array:
    """An operator on a symbolic number and a NumPy array, computed in 64 bits."""
    function = getattr(operator, f"__{name}__")
    ones = (kind_of(s)(1) if is_symbolic(s) else np.ones(1, s.dtype) for s in (left, right))
    dtype = jax.dtypes.canonicalize_dtype(function(*ones).dtype)

    def wide(side: Any) -> Any:
        if is_symbolic(side):
            return _compute(scope, ("float", operand(side).formula), np.float64)  # type: ignore[union-attr]
        return float64.constant(side.astype(np.float64))

    sides = [*map(wide, (left, right))]
    with jax.enable_x64(), jax.numpy_rank_promotion("allow"):
        return (float64.divide if name == "truediv" else function)(*sides).astype(dtype)


def _method(name: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        return apply(name, other, self) if is_reflected else apply(name, self, other)

    return method


def _for_the_user(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    """JAX's own arithmetic on a shape stays that of plain sizes."""
    own, plain = _method(name, is_reflected), f"__{'r' * is_reflected}{name}__"

    def method(self: Any, other: Any) -> Any:
        is_users = frames.is_users(frames.consumer())
        return own(self, other) if is_users else getattr(self.plain, plain)(other)

    return method


for _name in ARITHMETIC:
    for _is_reflected in (False, True):
        _special = f"__{'r' * _is_reflected}{_name}__"
        setattr(Real, _special, _method(_name, _is_reflected))
        setattr(NumpySize, _special, _for_the_user(_name, _is_reflected))
for _name in COMPARISONS:
    setattr(Real, f"__{_name}__", _method(_name))
