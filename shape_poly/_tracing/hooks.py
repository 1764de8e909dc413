"""The one place that leans on JAX's insides.

`install` wraps the operators of JAX's dimension class, a tracer's `shape`, two shape rules and one
argument check. Each wrapper acts on dimensions of an `ExportScope` alone, and hands everything else
to JAX's own code. `build` calls a private constructor of that class, and changes nothing.
"""

import contextlib
import functools
import math
import numbers
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.errors import InconclusiveDimensionOperation
from jax.export import SymbolicScope

from shape_poly._algebra.expression import FUNCTIONS, TooComplexError, Tree
from shape_poly._algebra.parser import parse
from shape_poly._proof.prove import proves
from shape_poly._tracing.dims import Dim, SymbolicDim, constraints_of, dim_of, scope_of, tree_of
from shape_poly._tracing.frames import asked_by_user, is_testing_membership, is_users_comparison
from shape_poly._tracing.operators import ARITHMETIC, COMPARISONS
from shape_poly._tracing.scope import ExportScope

MAX_SPELLING = 4096  # characters in one size

_LOCK = threading.Lock()


def install() -> None:
    """Puts the wrappers in place, the first time it is called."""
    with _LOCK:
        _install()


@functools.cache
def _install() -> None:
    convolution = sys.modules[lax.conv_general_dilated.__module__]
    operators = [*ARITHMETIC, *COMPARISONS.keys() - {"__bool__"}, "__divmod__", "__hash__"]
    needed = {
        SymbolicDim: [*operators, "_hash"],
        jax.core.Tracer: ["shape"],
        lax.reshape_p: ["abstract_eval"],
        lax.conv_general_dilated_p: ["abstract_eval"],
        convolution: ["operator"],
    }
    _require(needed)
    for name, compare in COMPARISONS.items():
        _wrap_operator(name, compare)
    for name, compute in ARITHMETIC.items():
        _wrap_operator(name, _building(compute))
    divide, modulo = _building(ARITHMETIC["__floordiv__"]), _building(ARITHMETIC["__mod__"])
    _wrap_operator("__divmod__", lambda *args: (divide(*args), modulo(*args)))
    _wrap_hash()
    _wrap_shape(jax.core.Tracer)
    _precede_shape_rule(lax.reshape_p, _check_reshape)
    _precede_shape_rule(lax.conv_general_dilated_p, _check_conv)
    # The conv primitive takes symbolic padding, but its gradient and its batching rule go through
    # a function that calls `operator.index` on the padding.
    vars(convolution)["operator"] = types.SimpleNamespace(**vars(operator) | {"index": _index})


def _require(needed: dict[Any, list[str]]) -> None:
    if moved := [name for at, names in needed.items() for name in names if name not in vars(at)]:
        raise RuntimeError(
            f"shape_poly does not work with JAX {jax.__version__}, which has moved "
            f"{', '.join(moved)}. Upgrade jaxdist, or use an earlier JAX."
        )


@functools.lru_cache(maxsize=1024)
def build(tree: Tree, scope: SymbolicScope) -> Dim:
    """The dimension with just this spelling, made without JAX's reasoning about it."""
    _require({SymbolicDim: ["_from_operation"]})
    node = functools.partial(SymbolicDim._from_operation, scope=scope)
    return dim_of(tree, scope, **{name: functools.partial(node, name) for name in FUNCTIONS})


def _building(compute: Callable[..., Tree]) -> Callable[..., Dim]:
    return lambda scope, *trees: build(compute(scope, *trees), scope)


def _is_ours(value: object) -> bool:
    scope = value.scope if isinstance(value, SymbolicDim) else None
    return isinstance(scope, ExportScope) and scope.ready


def _index(value: Any) -> Dim:
    return value if _is_ours(value) else operator.index(value)


def _operand(scope: ExportScope, value: Any) -> Tree | None:
    """The tree of an operand; None for one that is JAX's business."""
    if isinstance(value, SymbolicDim):
        text = str(value)
        if len(text) > MAX_SPELLING:
            raise TooComplexError(f"a size has grown to more than {MAX_SPELLING} characters")
        # JAX's code for checking the arguments has variables such as `args[0].shape[1]`.
        return parse(text) if value.scope is scope and "[" not in text else None
    if hasattr(value, "__index__") and not isinstance(value, jax.core.Tracer):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    return None


def _plain(value: Any) -> Any:
    """A concrete scalar as a Python number, and a whole number as an int."""
    if isinstance(value, int | SymbolicDim | jax.core.Tracer):
        return value
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    return math.floor(value) if isinstance(value, numbers.Real) and value % 1 == 0 else value


def _wrap_operator(name: str, replacement: Callable[..., Any]) -> None:
    original = vars(SymbolicDim).get(name, lambda dim: True)  # JAX defines no `__bool__`.
    is_equality = name in ("__eq__", "__ne__")

    @functools.wraps(original)
    def wrapper(dim: Any, *others: Any) -> Any:
        if not _is_ours(dim):
            return original(dim, *others)
        if is_equality:  # JAX would call a size unequal to any float and any array.
            others = (_plain(others[0]),)
            if isinstance(others[0], np.ndarray | jax.Array) and asked_by_user():
                return getattr(operator, name)(jnp.asarray(dim), others[0])
        trees = [_operand(dim.scope, operand) for operand in (dim, *others)]
        return original(dim, *others) if None in trees else replacement(dim.scope, *trees)

    setattr(SymbolicDim, name, wrapper)


def _wrap_hash() -> None:
    original = SymbolicDim.__hash__

    def wrapper(dim: Any) -> int:
        if isinstance(dim.scope, ExportScope):
            if is_testing_membership(sys._getframe(1)) and asked_by_user():
                raise InconclusiveDimensionOperation(  # `h in {32, 64}` would never get to `==`.
                    f"The symbolic size `{dim}` is looked up in a set or a dict, which cannot "
                    "tell what it may equal. Look it up in a tuple."
                )
            # Equal sizes must hash alike however they are spelled: `vmap` puts sizes in a set.
            if dim._hash is None and (tree := _operand(dim.scope, dim)) is not None:
                dim._hash = dim.scope.fingerprint(tree)
        return original(dim)

    SymbolicDim.__hash__ = wrapper


class _WholeShape(tuple):
    """A shape that is compared as a whole.

    A tuple asks axis by axis, so `x.shape != y.shape` would be refused over the heights even if
    the channels settle it.
    """

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple) and (len(self) != len(other) or self._differs_from(other)):
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _WholeShape(item) if isinstance(index, slice) else item

    __hash__ = tuple.__hash__

    def _differs_from(self, other: tuple) -> bool:
        scope: Any = next((dim.scope for dim in (*self, *other) if _is_ours(dim)), None)
        pairs = [(_operand(scope, a), _operand(scope, b)) for a, b in zip(self, other, strict=True)]
        claims = [("!=", *pair) for pair in pairs if None not in pair]
        return bool(claims) and proves(("or", *claims), constraints_of(scope))


def _wrap_shape(tracer_class: Any) -> None:
    original = tracer_class.shape.fget

    def shape(tracer: Any) -> tuple:
        sizes = original(tracer)
        if SymbolicDim in map(type, sizes) and is_users_comparison(sys._getframe(1)):
            return _WholeShape(sizes) if any(map(_is_ours, sizes)) else sizes
        return sizes

    tracer_class.shape = property(shape)
    # Should such a shape be passed on in the same line, it flattens as a tuple does.
    kind: type[tuple] = _WholeShape
    jax.tree_util.register_pytree_node(kind, lambda s: (s, None), lambda _, s: tuple(s))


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
    if scope and not proves(claim, constraints_of(scope)):
        scope.refuse(reason, claim)
