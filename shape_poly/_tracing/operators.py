"""What the operators of a dimension mean under export.

Each function takes JAX's own method first, and leaves to it whatever is not a size of ours.
"""

import contextlib
import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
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
from shape_poly._tracing import frames
from shape_poly._tracing.dims import Dim, SymbolicDim, build
from shape_poly._tracing.scope import ExportScope

Original: TypeAlias = Callable[..., Any]

MAX_SPELLING = 4096  # characters in one size
# JAX reasons about each `max` again when it loads a program: 0.15 s for three strided windows
# that may not fit (a division and a `max` each), 30 s for four.
MAX_CLAMP_NESTING = 7

# Where Python hashes sizes to tell them apart, and not to look one up in what may be a cache.
_COLLECTING = {"BUILD_SET", "SET_ADD", "SET_UPDATE", "BUILD_MAP", "MAP_ADD", "CONTAINS_OP"}
_COLLECTORS = {"set", "frozenset", "add", "update", "dict", "fromkeys", "_count_elements"}


def is_ours(value: object) -> bool:
    """Whether `value` is a symbolic size of one of our exports. The hooks leave others to JAX."""
    scope = value.scope if isinstance(value, SymbolicDim) else None
    return isinstance(scope, ExportScope) and scope.facts is not None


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


def order(relation: str, original: Original, dim: Any, other: Any) -> Any:
    if is_ours(dim):
        other = _as_number(other)
        if isinstance(other, numbers.Real) and not isinstance(other, int):  # JAX would truncate it.
            if not math.isfinite(other):
                return RELATIONS[relation](0, other)
            other = math.ceil(other) if relation in ("<", ">=") else math.floor(other)
        elif isinstance(other, np.ndarray | jax.Array):
            return RELATIONS[relation](jnp.asarray(dim), other)
        asks_if_it_fits_int32 = type(other) is int and other == MAX_SIZE
        if asks_if_it_fits_int32 and frames.caller().f_code.co_name == "_searchsorted_sort_impl":
            return RELATIONS[relation](0, other)  # A program refuses larger sizes when called.
    trees = _operands(dim, other)
    return dim.scope.ask((relation, *trees)) if trees else original(dim, other)


def equal(original: Original, dim: Any, other: Any) -> Any:
    if type(other) not in (int, SymbolicDim) and is_ours(dim):
        # JAX would call a size unequal to any float and any array.
        other = _as_number(other)
        if isinstance(other, np.ndarray | jax.Array) and _is_asked_by_user(dim.scope):
            return jnp.asarray(dim) == other
    trees = _operands(dim, other)
    if not trees:
        return original(dim, other)
    # What JAX cached for a symbolic size does not fit a static one, nor the other way round.
    is_static = isinstance(trees[1], int)
    return _is_equal(dim.scope, *trees) and not (is_static and frames.is_cache_lookup())


def unequal(original: Original, dim: Any, other: Any) -> Any:
    if not is_ours(dim):
        return original(dim, other)
    same = dim == other
    return not same if isinstance(same, bool) else ~same


def truth(_: None, dim: Any) -> bool:
    trees = _operands(dim, 0)
    return not (trees and _is_equal(dim.scope, *trees))


def _is_asked_by_user(scope: ExportScope) -> bool:
    return scope.is_tracing and frames.needs_exact_equality(frames.asker())


def _is_equal(scope: ExportScope, a: Tree, b: Tree) -> bool:
    claim: Claim = ("==", a, b)
    if a == b:
        return True
    caller = frames.caller()
    if caller.f_code.co_qualname == "ShapedArray.__new__":
        return False  # JAX interns types. Given `h == w`, the arguments would lose a variable.
    if scope.proves(claim):
        return True
    if not scope.is_tracing:
        return False
    frame = frames.asker()
    is_lookup = scope.last_hashed == (caller.f_code, caller.f_lasti)
    if not frames.needs_exact_equality(frame):
        return scope.doubt(claim, frame, is_lookup)
    collects = frames.operation(caller) in _COLLECTING or frames.callee(caller) in _COLLECTORS
    # A cache, such as that of a jitted function with a size as a static argument, may miss.
    return False if is_lookup and not collects else scope.ask(claim)


def hash_of(original: Original, dim: Any) -> int:
    """One hash for all sizes of a scope: any two may prove equal later, so `==` must be asked."""
    if not isinstance(dim.scope, ExportScope):
        return original(dim)
    if is_ours(dim) and dim.scope.is_tracing:
        caller = frames.caller()
        dim.scope.last_hashed = (caller.f_code, caller.f_lasti)
        if frames.operation(caller) == "CONTAINS_OP" and _is_asked_by_user(dim.scope):
            return hash(int(dim))  # `h in {32, 64}` would otherwise never get to `==`.
    return id(dim.scope)


def as_int(original: Original, dim: Any) -> int:
    tree = operand(dim.scope, dim) if is_ours(dim) else None
    if tree is None:
        return original(dim)
    frame = frames.asker()
    if frame and not frames.needs_exact_equality(frame):
        if frame.f_code.co_qualname == "SearchSorted.__init__":
            return MAX_SIZE  # It only checks that the size fits the result's dtype.
        if frames.is_in_try(frame):
            return original(dim)
    return dim.scope.value_of(tree)


def index_method(_: None, dim: Any) -> Callable[[], int]:
    """`__index__`, hidden from `hasattr`, by which libraries tell symbolic sizes from integers."""
    if frames.callee(frames.caller()) in ("hasattr", "getattr"):
        raise AttributeError("__index__")
    return functools.partial(_as_index, dim)


def _as_index(dim: Any) -> int:
    is_wanted = is_ours(dim) and _is_asked_by_user(dim.scope)
    if is_wanted and not frames.catches(frames.caller(), "TypeError"):
        return int(dim)
    raise TypeError(f"'{SymbolicDim.__name__}' object cannot be interpreted as an integer")


def repeat(original: Original, dim: Any, other: Any) -> Any:
    is_sequence = is_ours(dim) and isinstance(other, list | tuple | str)
    return other * int(dim) if is_sequence else original(dim, other)


def power(original: Original, dim: Any, exponent: Any, modulo: Any = None) -> Any:
    is_whole = isinstance(exponent, numbers.Integral) and int(exponent) >= 0
    if is_ours(dim) and isinstance(exponent, numbers.Real) and not is_whole and modulo is None:
        return (dim * 1.0) ** float(exponent)
    return original(dim, int(exponent) if is_ours(exponent) else exponent, modulo)


def exponential(original: Original, dim: Any, base: Any, modulo: Any = None) -> Any:
    if isinstance(base, int) and abs(base) > 1 and (trees := _operands(dim, 0)):
        if not dim.scope.ask((">=", *trees)):
            return base ** int(dim)
        largest = int(jnp.iinfo(jnp.result_type(int)).max)
        limit = next(n for n in range(64) if abs(base) ** (n + 1) > largest)
        dim.scope.limit(trees[0], limit)
    return original(dim, base, modulo)


def absolute(_: None, dim: Any) -> Dim:
    if not is_ours(dim):
        raise TypeError(f"bad operand type for abs(): '{SymbolicDim.__name__}'")
    return jax.core.max_dim(dim, -dim)


def bitwise(symbol: str, _: None, dim: Any, other: Any) -> Any:
    """The shifts and masks that are products, quotients and remainders."""
    if not (is_ours(dim) and isinstance(other, int) and other >= 0):
        return NotImplemented
    if symbol == "&":
        return dim % (other + 1) if other & (other + 1) == 0 else int(dim) & other
    return dim * 2**other if symbol == "<<" else dim // 2**other


def division(operation: str, original: Original, dim: Any, divisor: Any) -> Dim:
    trees = _operands(dim, divisor)
    if not trees:
        return original(dim, divisor)
    scope, (a, b) = dim.scope, trees
    if b == 0 or not (isinstance(b, int) or _is_nonzero(scope, b)):
        raise ZeroDivisionError("integer division or modulo by zero")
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
    return scope.ask(
        ("!=", divisor, 0), reason, "branch" if _is_asked_by_user(scope) else "divisor"
    )


def div_mod(original: Original, dim: Any, divisor: Any) -> tuple[Dim, Dim]:
    return (dim // divisor, dim % divisor) if _operands(dim, divisor) else original(dim, divisor)


def clamp(operation: str, original: Original, dim: Any, other: Any) -> Dim:
    trees = _operands(dim, other)
    if not trees:
        return original(dim, other)
    scope, (a, b) = dim.scope, trees
    relation = ">=" if operation == "max" else "<="
    if _is_asked_by_user(scope):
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
    if SymbolicDim in map(type, sizes) and frames.is_users_comparison(frames.caller()):
        return WholeShape(sizes) if any(map(is_ours, sizes)) else sizes
    return sizes


def equal_types(original: Original, aval: Any, other: Any) -> Any:
    """JAX interns array types and compares them by identity, which never asks about a size."""
    if aval is not other and type(other) is type(aval):
        for dim in (*aval.shape, *other.shape):
            if type(dim) is SymbolicDim and is_ours(dim):
                if frames.is_cache_lookup():
                    return False  # The entry may be of a static size, or of an earlier trace.
                return _all_but_shape(aval) == _all_but_shape(other) and (
                    (WholeShape(aval.shape) if _is_asked_by_user(dim.scope) else aval.shape)
                    == other.shape
                )
    return original(aval, other)


def _all_but_shape(aval: Any) -> list[Any]:
    names = [name for name in type(aval).__slots__ if name != "shape" and name[0] != "_"]
    return [getattr(aval, name) for name in names]
