"""What the operators of a dimension mean under export.

Each function takes JAX's own method first, and leaves to it whatever is not a size of ours.
"""

import contextlib
import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import (
    MAX_SIZE,
    RELATIONS,
    Claim,
    TooComplexError,
    Tree,
    nesting,
    show,
)
from shape_poly._algebra.normal import normalize
from shape_poly._algebra.overflow import divide
from shape_poly._algebra.parser import parse
from shape_poly._proof.clamps import without_redundant_clamps, without_settled_clamps
from shape_poly._tracing import bytecode, frames, observed
from shape_poly._tracing.dims import Dim, SymbolicDim, is_ours
from shape_poly._tracing.general_paths import has_general_path
from shape_poly._tracing.numbers import real
from shape_poly._tracing.numbers.functions import replacement_for
from shape_poly._tracing.numbers.real import NumpySize, Real
from shape_poly._tracing.patching import Original
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import build, tree_of

MAX_SPELLING = 4096  # characters in one size
# JAX reasons about each `max` again when it loads a program: 0.15 s for three strided windows
# that may not fit (a division and a `max` each), 30 s for four.
MAX_CLAMP_NESTING = 7


def operand(scope: ExportScope, value: Any) -> Tree | None:
    """The tree of an operand; None for one that is left to JAX."""
    if type(value) is int:
        return value
    if isinstance(value, SymbolicDim):
        if (known := scope.trees.get(id(value))) is None:
            known = value, _read(scope, value)  # The reference keeps its `id` from being reused.
            if scope.is_tracing:
                scope.trees[id(value)] = known
        return known[1]
    if hasattr(value, "__index__") and not isinstance(value, jax.core.Tracer):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    return None


def _read(scope: ExportScope, dim: Any) -> Tree | None:
    text = str(dim)
    if len(text) > MAX_SPELLING:
        scope.give_up(f"A size has grown to more than {MAX_SPELLING} characters.")
    try:  # JAX's code for checking the arguments has variables such as `args[0].shape[1]`.
        return parse(text) if dim.scope is scope and "[" not in text else None
    except TooComplexError as error:
        scope.give_up(f"A size is too complex: {error}.")


def _operands(dim: Any, other: Any) -> tuple[Tree, Tree] | None:
    if not is_ours(dim):
        return None
    a, b = operand(dim.scope, dim), operand(dim.scope, other)
    return None if a is None or b is None else (a, b)


def _as_number(value: Any) -> Any:
    """A concrete scalar as a Python number, and a whole number as an int."""
    if isinstance(value, int | SymbolicDim | jax.core.Tracer):
        return value
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    return math.floor(value) if isinstance(value, numbers.Real) and value % 1 == 0 else value


def order(name: str, original: Original, dim: Any, other: Any) -> Any:
    relation = real.COMPARISONS[name]
    if type(other) is Real:
        return real.apply(name, dim, other)
    if is_ours(dim):
        other = _as_number(other)
        if isinstance(other, numbers.Real) and not isinstance(other, int):  # JAX would truncate it.
            if not math.isfinite(other):
                return RELATIONS[relation](0, other)
            other = math.ceil(other) if relation in ("<", ">=") else math.floor(other)
        elif isinstance(other, np.ndarray | jax.Array):
            return real.apply(name, dim, other)
        asks_if_it_fits_int32 = type(other) is int and other == MAX_SIZE
        if asks_if_it_fits_int32 and frames.caller().f_code.co_name == "_searchsorted_sort_impl":
            return RELATIONS[relation](0, other)  # A program refuses larger sizes when called.
    trees = _operands(dim, other)
    return dim.scope.ask((relation, *trees)) if trees else original(dim, other)


def equal(original: Original, dim: Any, other: Any) -> Any:
    if type(other) not in (int, SymbolicDim) and is_ours(dim):
        # JAX would call a size unequal to any float and any array.
        other = _as_number(other)
        is_array = isinstance(other, np.ndarray | jax.Array)
        if type(other) is Real or (is_array and _is_for_the_user(dim.scope)):
            return real.apply("eq", dim, other)
    trees = _operands(dim, other)
    return _is_equal(dim.scope, *trees) if trees else original(dim, other)


def unequal(original: Original, dim: Any, other: Any) -> Any:
    if not is_ours(dim):
        return original(dim, other)
    same = dim == other
    return not same if isinstance(same, bool) else ~same


def truth(_: None, dim: Any) -> bool:
    trees = _operands(dim, 0)
    return not (trees and _is_equal(dim.scope, *trees))


def _is_for_the_user(scope: ExportScope) -> bool:
    return scope.is_tracing and frames.is_users(frames.consumer())


def _is_equal(scope: ExportScope, a: Tree, b: Tree) -> bool:
    claim: Claim = ("==", a, b)
    if a == b:
        return True
    caller = frames.caller()
    if frames.is_cache_lookup(caller):
        return False
    if scope.proves(claim):
        return True
    if not scope.is_tracing:
        return False
    frame = frames.consumer()
    is_lookup = scope.last_hashed == frames.site_of(caller)
    if not frames.is_users(frame) and (is_lookup or has_general_path(frame)):
        return scope.assume_false(claim, frame, is_lookup)
    return scope.ask(claim)


def hash_of(original: Original, dim: Any) -> int:
    if not isinstance(dim.scope, ExportScope):
        return original(dim)
    return observed.hash_of(dim, lambda: hash(dim.scope.value_of(operand(dim.scope, dim))))


def class_of(_: None, dim: Any) -> type:
    return observed.class_of(dim, real.kind_of(dim), sys._getframe(2))


def text_of(original: Original, dim: Any) -> str:
    return observed.text_of(dim, sys._getframe(2)) or original(dim)


def formatted(original: Original, dim: Any, specification: str) -> str:
    if not is_ours(dim):
        return original(dim, specification)
    return observed.text_of(dim, sys._getframe(2)) or str(dim)


def as_int(original: Original, dim: Any) -> int:
    tree = operand(dim.scope, dim) if is_ours(dim) else None
    if tree is None:
        return original(dim)
    frame = frames.consumer()
    if frame and not frames.is_users(frame):
        if frame.f_code.co_qualname == "SearchSorted.__init__":
            return MAX_SIZE  # It only checks that the size fits the result's dtype.
        if bytecode.is_in_try(frame):
            return original(dim)
    observed.note_conversion(dim.scope)
    return dim.scope.value_of(tree)


class _NoIndexError(TypeError, AttributeError):
    """By either error, JAX and other libraries tell a symbolic size from an integer."""


def index_method(_: None, dim: Any) -> Callable[[], int]:
    frame = frames.consumer() if is_ours(dim) and dim.scope.is_tracing else None
    if frame and (frames.is_users(frame) or not frames.tests_for_integer(frame)):
        return dim.__int__
    raise _NoIndexError(f"'{SymbolicDim.__name__}' object cannot be interpreted as an integer")


def concrete_value(original: Original, force: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """`concrete_or_error(int, n)` lets a symbolic size pass, as `int(n)` does."""
    force = (real.is_symbolic(value) and replacement_for(force)) or force
    return original(force, value, *args, **kwargs)


def arithmetic(
    name: str, is_reflected: bool, of_sizes: Original | None, original: Original, *args: Any
) -> Any:
    """A binary operator. `of_sizes` takes over from JAX's where the result is a plain size."""
    dim, other = args[:2]
    if is_ours(dim) and len(args) == 2:
        if isinstance(other, list | tuple | str) and name == "mul":
            return other * int(dim)
        gives_size = name not in ("truediv", "pow") or (
            name == "pow" and not is_reflected and isinstance(other, int) and other >= 0
        )
        is_plain = type(other) in (int, bool, SymbolicDim) or isinstance(other, jax.core.Tracer)
        is_index = hasattr(type(other), "__index__") and type(other) is not Real
        if not (gives_size and (is_plain or (is_index and not _is_for_the_user(dim.scope)))):
            return real.apply(name, *(args[::-1] if is_reflected else args))
    return of_sizes(original, *args) if of_sizes else original(*args)


def whole(_: None, dim: Any, digits: int | None = None) -> Dim:
    """`round`, `math.floor`, `math.ceil` and `math.trunc`."""
    if not is_ours(dim):
        raise TypeError(f"'{SymbolicDim.__name__}' object cannot be rounded")
    return getattr(dim, "plain", dim) if (digits or 0) >= 0 else round(int(dim), digits)


def bit_length(_: None, dim: Any) -> Callable[[], int]:
    if not is_ours(dim):
        raise AttributeError("bit_length")
    return lambda: math.ceil(Real(dim.scope, ("log2", tree_of(abs(dim) + 1))))


def unary(name: str, _: None, dim: Any) -> Dim:
    if not is_ours(dim):
        raise TypeError(f"bad operand type for {name}(): '{SymbolicDim.__name__}'")
    return jax.core.max_dim(dim, -dim) if name == "abs" else -1 - dim if name == "invert" else dim


def bitwise(name: str, is_reflected: bool, _: None, dim: Any, other: Any) -> Any:
    """Some shifts and masks are products, quotients and remainders. The others need the value."""
    if not is_ours(dim) or isinstance(other, jax.Array):
        return NotImplemented
    is_plain = isinstance(other, int) and other >= 0
    if is_plain and name == "and" and other & (other + 1) == 0:
        return dim % (other + 1)
    if is_plain and name.endswith("shift") and not is_reflected:
        return dim * 2**other if name == "lshift" else dim // 2**other
    if is_plain and name == "lshift":
        return other * 2**dim
    sides = (other, int(dim)) if is_reflected else (int(dim), other)
    return getattr(operator, f"__{name}__")(*sides)


def division(operation: str, original: Original, dim: Any, divisor: Any) -> Dim:
    trees = _operands(dim, divisor)
    if not trees:
        return original(dim, divisor)
    scope, (a, b) = dim.scope, trees
    if b == 0 or not (isinstance(b, int) or _is_nonzero(scope, b)):
        raise ZeroDivisionError("integer division or modulo by zero")
    if b == 1:
        return 0 if operation == "mod" else dim
    try:
        # `reshape` divides by a product that includes its -1, but constraints speak of `a % b`.
        if not isinstance(b, int) and scope.proves(("<=", b, 0)):
            positive = normalize(("*", -1, b), scope.given(b))
            if scope.proves(("==", ("mod", a, positive), 0)):
                quotient = ("*", -1, divide("floordiv", a, positive, scope.given(a, b)))
                return 0 if operation == "mod" else build(quotient, scope)
        return build(divide(operation, a, b, scope.given(a, b)), scope)
    except TooComplexError as error:
        return scope.give_up(f"A size is too complex: {error}.")


def _is_nonzero(scope: ExportScope, divisor: Tree) -> bool:
    if not scope.is_tracing:
        return True
    reason = f"The divisor `{show(divisor)}` may be zero."
    return scope.ask(("!=", divisor, 0), reason, "branch" if _is_for_the_user(scope) else "divisor")


def div_mod(original: Original, dim: Any, divisor: Any) -> tuple[Dim, Dim]:
    return (dim // divisor, dim % divisor) if _operands(dim, divisor) else original(dim, divisor)


def clamp(operation: str, original: Original, dim: Any, other: Any) -> Dim:
    trees = _operands(dim, other)
    if not trees:
        return original(dim, other)
    scope, (a, b) = dim.scope, trees
    relation = ">=" if operation == "max" else "<="
    if nesting((operation, a, b)) > MAX_CLAMP_NESTING or _is_for_the_user(scope):
        a = without_redundant_clamps(operation, a, b, scope.given(a, b))
    for winner, loser in [(a, b), (b, a)]:
        if scope.proves((relation, winner, loser)):
            return build(winner, scope)
    if nesting((operation, a, b)) <= MAX_CLAMP_NESTING or not scope.is_tracing:
        return build((operation, a, b), scope)
    # Too deep for JAX to load. Record which side wins as a condition, and drop the clamp.
    if (operation, b) == ("max", 0):
        reason = "Too many windows or slices in a row may each leave nothing of an axis."
        winner = a if scope.ask((">=", a, 1), reason) else 0
    else:
        reason = "Too many `max_dim` or `min_dim` are nested for JAX to load the result."
        winner = a if scope.ask((relation, a, b), reason) else b
    return build(without_settled_clamps(winner, scope.given(winner)), scope)


class WholeShape(tuple):
    """A shape that is compared as a whole.

    A tuple asks axis by axis, so `x.shape != y.shape` would depend on the heights even if the
    channels settle it.
    """

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple) and (len(self) != len(other) or self._differs_from(other)):
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return WholeShape(item) if isinstance(index, slice) else item

    __hash__ = tuple.__hash__

    def _differs_from(self, other: tuple) -> bool:
        scope = next((dim.scope for dim in (*self, *other) if is_ours(dim)), None)
        if scope is None:
            return False
        pairs = [(operand(scope, a), operand(scope, b)) for a, b in zip(self, other, strict=True)]
        claims = [("!=", *pair) for pair in pairs if None not in pair]
        return bool(claims) and scope.proves(("or", *claims))


def shape_of_tracer(original: Original, tracer: Any) -> tuple:
    sizes = original(tracer)
    kinds = {*map(type, sizes)}
    if NumpySize in kinds:
        sizes = tuple(getattr(size, "plain", size) for size in sizes)
    elif SymbolicDim not in kinds:
        return sizes
    scope = next((size.scope for size in sizes if is_ours(size)), None)
    if scope is None or not scope.is_tracing:
        return sizes
    observed.note_shape(scope, frame := frames.caller())
    compares = frames.is_users(frame) and frame.f_lineno in bytecode.lines_that_compare(
        frame.f_code
    )
    return WholeShape(sizes) if compares else sizes


def equal_types(original: Original, aval: Any, other: Any) -> Any:
    """JAX interns array types and compares them by identity, which never asks about a size."""
    if aval is not other and type(other) is type(aval):
        for dim in (*aval.shape, *other.shape):
            if type(dim) is SymbolicDim and is_ours(dim):
                if frames.is_cache_lookup(frames.caller()):
                    return False
                return _all_but_shape(aval) == _all_but_shape(other) and (
                    (WholeShape(aval.shape) if _is_for_the_user(dim.scope) else aval.shape)
                    == other.shape
                )
    return original(aval, other)


def _all_but_shape(aval: Any) -> list[Any]:
    names = [name for name in type(aval).__slots__ if name != "shape" and name[0] != "_"]
    return [getattr(aval, name) for name in names]
