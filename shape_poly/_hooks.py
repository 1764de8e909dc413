"""The one place that leans on JAX's insides.

`install` wraps the operators of JAX's dimension class, two shape rules and one argument check.
Each wrapper acts on dimensions of an `ExportScope` alone, and hands all others to JAX's own code.
"""

import dis
import functools
import math
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, NoReturn

import jax
from jax import lax
from jax.errors import InconclusiveDimensionOperation
from jax.export import SymbolicScope

from shape_poly._dims import Dim, SymbolicDim, constraints_of, dim_of, scope_of, tree_of
from shape_poly._expression import Claim, TooComplexError, Tree, nesting, parse, variables
from shape_poly._normal import normalize
from shape_poly._prove import proves
from shape_poly._repair import LARGEST
from shape_poly._scope import Doubt, ExportScope, asked_by_user, current_line

# JAX reasons about each `max` again when it loads a program: 0.15 s for three strided windows
# that may not fit (a division and a `max` each), 30 s for four.
MAX_CLAMP_NESTING = 7
MAX_SPELLING = 20_000  # characters in one size

_LOCK = threading.Lock()
_CONTAINS = dis.opmap["CONTAINS_OP"]


def install() -> None:
    """Puts the wrappers in place, the first time it is called."""
    with _LOCK:
        _install()


@functools.cache
def _install() -> None:
    convolution = sys.modules[lax.conv_general_dilated.__module__]
    wrapped = {
        SymbolicDim: [*_OPERATORS.keys() - {"__bool__"}, "__hash__", "_from_operation"],
        lax.reshape_p: ["abstract_eval"],
        lax.conv_general_dilated_p: ["abstract_eval"],
        convolution: ["operator"],
    }
    if moved := [name for at, names in wrapped.items() for name in names if name not in vars(at)]:
        raise RuntimeError(
            f"shape_poly.export does not work with JAX {jax.__version__}, which has moved "
            f"{', '.join(moved)}. Upgrade jaxdist, or use an earlier JAX."
        )
    for name, replacement in _OPERATORS.items():
        original = vars(SymbolicDim).get(name, lambda dim: True)  # JAX defines no `__bool__`.
        setattr(SymbolicDim, name, _wrap_operator(original, replacement))
    SymbolicDim.__hash__ = _wrap_hash(SymbolicDim.__hash__)
    _precede_shape_rule(lax.reshape_p, _check_reshape)
    _precede_shape_rule(lax.conv_general_dilated_p, _check_conv)
    # The conv primitive takes symbolic padding, but its gradient and its batching rule go through
    # a function that calls `operator.index` on the padding.
    vars(convolution)["operator"] = types.SimpleNamespace(**vars(operator) | {"index": _index})


def _is_ours(value: object) -> bool:
    scope = value.scope if isinstance(value, SymbolicDim) else None
    return isinstance(scope, ExportScope) and scope.ready


def _index(value: Any) -> Dim:
    return value if _is_ours(value) else operator.index(value)


def _wrap_operator(original: Callable[..., Any], replacement: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def wrapper(dim: Any, *others: Any) -> Any:
        if _is_ours(dim):
            trees = [_operand(dim.scope, operand) for operand in (dim, *others)]
            if None not in trees:
                return replacement(dim.scope, *trees)
        return original(dim, *others)

    return wrapper


def _operand(scope: ExportScope, value: Any) -> Tree | None:
    """The tree of an operand; None for one that is JAX's business."""
    if isinstance(value, SymbolicDim):
        text = str(value)
        if len(text) > MAX_SPELLING:
            raise TooComplexError(f"a size has grown to more than {MAX_SPELLING} characters")
        # JAX's code for checking the arguments has variables such as `args[0].shape[1]`.
        return parse(text) if value.scope is scope and "[" not in text else None
    if hasattr(value, "__index__") and not isinstance(value, jax.core.Tracer):
        try:
            return operator.index(value)
        except TypeError:
            pass
    return None


def _refuse(scope: ExportScope, reason: str, *claims: Claim) -> NoReturn:
    scope.note(*claims, reason=reason)
    raise InconclusiveDimensionOperation(reason)


def _settle(scope: ExportScope, claim: Claim) -> bool:
    """The answer that holds at every size."""
    for answer, version in [(True, claim), (False, ("not", claim))]:
        if proves(version, constraints_of(scope)):
            return answer
    relation, a, b = claim
    question = f"{_build(a, scope)} {relation} {_build(b, scope)}"
    _refuse(scope, f"Whether `{question}` depends on the sizes.", claim, ("not", claim))


def _equal(scope: ExportScope, a: Tree, b: Tree) -> bool:
    claim = ("==", a, b)
    if a == b or proves(claim, constraints_of(scope)):
        return True
    if asked_by_user(sys._getframe(1)):
        return _settle(scope, claim)
    scope.note(claim)
    return False


def _divide(operation: str, scope: ExportScope, a: Tree, b: Tree) -> Dim:
    if b == 0:
        raise ZeroDivisionError("integer division or modulo by zero")
    result = normalize((operation, a, b), constraints_of(scope))
    if operation == "mod" and not isinstance(result, int):
        result = (operation, a, b)  # Reads better than `a - b*floordiv(a, b)`.
    return _build(result, scope)


def _extremum(operation: str, scope: SymbolicScope, a: Tree, b: Tree) -> Dim:
    if isinstance(scope, ExportScope) and (operation, b) == ("max", 0):
        _limit_clamps(scope, a)
    relation = ">=" if operation == "max" else "<="
    for winner, loser in [(a, b), (b, a)]:
        if proves((relation, winner, loser), constraints_of(scope)):
            return _build(winner, scope)
    return _build((operation, a, b), scope)


def _limit_clamps(scope: ExportScope, size: Tree) -> None:
    """Asks for a bound under which a deeply clamped size is not empty."""
    if nesting(size) >= MAX_CLAMP_NESTING:
        claim, given = (">=", size, 1), constraints_of(scope)
        large = [(">=", name, LARGEST) for name in variables(size)]
        if not proves(claim, given) and proves(claim, (*large, *given)):
            # Tracing goes on, so that the bound that is asked for covers the last window too.
            reason = "Several windows or slices in a row may each leave nothing of an axis."
            scope.deferred = Doubt((claim,), current_line(), reason)


def extremum(operation: str, a: Dim, b: Dim) -> Dim:
    """`max` or `min` in any scope, without JAX's bounds, which can be wrong or take minutes."""
    if scope := scope_of(a, b):
        return _extremum(operation, scope, tree_of(a), tree_of(b))
    return max(a, b) if operation == "max" else min(a, b)


@functools.lru_cache(maxsize=1024)
def _build(tree: Tree, scope: SymbolicScope) -> Dim:
    """The dimension with just this spelling."""
    node = functools.partial(SymbolicDim._from_operation, scope=scope)
    names = ("floordiv", "mod", "max", "min")
    return dim_of(tree, scope, **{name: functools.partial(node, name) for name in names})


_OPERATORS: dict[str, Callable[..., Any]] = {
    "__eq__": _equal,
    "__ne__": lambda scope, a, b: not _equal(scope, a, b),
    "__bool__": lambda scope, a: not _equal(scope, a, 0),
    "__ge__": lambda scope, a, b: _settle(scope, (">=", a, b)),
    "__gt__": lambda scope, a, b: _settle(scope, (">", a, b)),
    "__le__": lambda scope, a, b: _settle(scope, ("<=", a, b)),
    "__lt__": lambda scope, a, b: _settle(scope, ("<", a, b)),
    "__floordiv__": functools.partial(_divide, "floordiv"),
    "__mod__": functools.partial(_divide, "mod"),
    "__divmod__": lambda *args: (_divide("floordiv", *args), _divide("mod", *args)),
    "max": functools.partial(_extremum, "max"),
    "rmax": functools.partial(_extremum, "max"),
    "min": functools.partial(_extremum, "min"),
    "rmin": functools.partial(_extremum, "min"),
}


def _wrap_hash(original: Callable[[Any], int]) -> Callable[[Any], int]:
    """Stops `h in {32, 64}`, which finds no match by hash and so never calls `==`."""

    @functools.wraps(original)
    def wrapper(dim: Any) -> int:
        if isinstance(dim.scope, ExportScope):
            caller = sys._getframe(1)
            if caller.f_code.co_code[caller.f_lasti] == _CONTAINS and asked_by_user(caller):
                raise InconclusiveDimensionOperation(
                    f"The symbolic size `{dim}` is looked up in a set or a dict, which cannot "
                    "tell what it may equal. Look it up in a tuple."
                )
        return original(dim)

    return wrapper


def _precede_shape_rule(primitive: Any, check: Callable[..., None]) -> None:
    original = primitive.abstract_eval

    def abstract_eval(*avals: Any, **params: Any) -> Any:
        check(*avals, **params)
        return original(*avals, **params)

    primitive.abstract_eval = abstract_eval


def _check_reshape(operand: Any, *_: Any, new_sizes: Any, **__: Any) -> None:
    """JAX does not count a symbolic reshape's elements, so a bad one would fail at the call."""
    if any(map(_is_ours, (*operand.shape, *new_sizes))):
        reason = f"An array of shape {operand.shape} is reshaped to {tuple(new_sizes)}."
        _demand(math.prod(operand.shape), "==", math.prod(new_sizes), reason)


def _check_conv(lhs: Any, rhs: Any, *, dimension_numbers: Any, **_: Any) -> None:
    """XLA takes no empty kernel, and in a kernel's gradient the conv's output is the kernel."""
    for axis in dimension_numbers.rhs_spec[2:]:
        if _is_ours(size := rhs.shape[axis]):
            _demand(size, ">=", 1, f"A conv or its gradient needs `{size}` to be at least 1.")


def _demand(a: Dim, relation: str, b: Dim, reason: str) -> None:
    scope: Any = scope_of(a, b)
    claim = (relation, tree_of(a), tree_of(b))
    if not proves(claim, constraints_of(scope)):
        _refuse(scope, reason, claim)
