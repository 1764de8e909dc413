"""How an exported program computes and checks its sizes.

JAX computes them in int32, which wraps around silently, and crashes on a division by zero. Here
they are computed in int64, and each call checks that the results fit. All of it is folded away
once the sizes are known, so no 64-bit arithmetic reaches a device.
"""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.export import SymbolicScope, is_symbolic_dim
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.interpreters import mlir

from shape_poly._algebra.expression import (
    MAX_SIZE,
    OPERATORS,
    Claim,
    TooComplexError,
    Tree,
    difference,
    evaluate,
    nodes,
    show,
    variables,
    without_floats,
)
from shape_poly._algebra.parser import parse
from shape_poly._proof.bounds import interval
from shape_poly._tracing.dims import is_ours
from shape_poly._tracing.patching import Original
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import build, literal_functions, tree_of

MAX_VALUE = 2**56  # of a product, so that sums of a hundred stay within int64
OUT_OF_RANGE = "(or it would overflow)"  # marks the checks that no user wrote


def limits_of(scope: ExportScope) -> list[Claim]:
    """The bounds under which no size that the program computes overflows."""
    claims = []
    for size, limit in scope.limits.items():
        low, high = _span(size)
        if high > limit or any(_may_overflow(part) for part in nodes(size)):
            claims.append(("<=", size, limit))
        if low < -limit - 1:
            claims.append((">=", size, -limit - 1))
    return claims


def _span(size: Tree) -> tuple[int, int]:
    return interval(size, (), MAX_SIZE)


def _may_overflow(size: Tree) -> bool:
    return max(map(abs, _span(size))) > MAX_VALUE


def lower_shape(original: Original, ctx: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """The sizes of `shape` as values of the program, where they are not integers."""
    if not any(map(is_ours, shape)):
        return original(ctx, shape)
    names = ctx.module_context.shape_poly_state.dim_vars
    values = dict(zip(names, ctx.dim_var_values, strict=True))
    is_value = str(ctx.primitive) == "dim_as_value"  # With x64, a shape still has 32 bits.
    limit = MAX_VALUE if is_value and jax.config.read("jax_enable_x64") else MAX_SIZE
    emitter = _SizeEmitter(values)

    def lower(dim: Any) -> Any:
        if not is_ours(dim):
            return operator.index(dim)
        if not values.keys() >= {*variables(size := tree_of(dim))}:
            return original(ctx, (dim,))[0]  # JAX's error names the missing variable
        if isinstance(size, str):
            return values[size]
        dim.scope.limit(size, limit)
        return hlo.convert(ctx.dim_var_values[-1].type, emitter.value(size))

    return tuple(map(lower, shape))


def check_arguments(original: Original, avals: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """Adds a trace's conditions and limits to the constraints that JAX checks at each call."""
    scope = next((dim.scope for aval in avals for dim in aval.shape if is_ours(dim)), None)
    if scope is None:
        return original(avals, *args, **kwargs)
    notes = dict.fromkeys(limits_of(scope), f" {OUT_OF_RANGE}")
    for claim in without_floats((*(condition.claim for condition in scope.conditions), *notes)):
        if claim not in scope.checked:
            scope.checked.add(claim)
            _add_constraint(scope, claim, show(claim) + notes.get(claim, ""))
    scope.checks_emitted += 1
    scope.is_checking = True
    try:
        return original(avals, *args, **kwargs)
    finally:
        scope.is_checking = False


def _add_constraint(scope: Any, claim: Claim, text: str) -> None:
    relation, a, b = claim
    gap, negated_gap = difference(a, b), difference(b, a)
    margin = {
        "==": gap,
        ">=": gap,
        "<=": negated_gap,
        ">": ("+", gap, -1),
        "<": ("+", negated_gap, -1),
        "!=": ("+", ("max", gap, negated_gap), -1),
    }[relation]
    if is_symbolic_dim(dim := build(margin, scope)):
        template = _templates()[relation == "=="]
        added = dataclasses.replace(template, debug_str=text, e1=dim, e2=0, diff=dim)
        scope._explicit_constraints.append(added)


@functools.cache
def _templates() -> Any:
    return SymbolicScope(["a >= 2", "b == 2"])._explicit_constraints


def evaluate_dim(original: Original, dim: Any, env: Mapping[str, Any]) -> Any:
    """A size from its variables, which is how JAX checks arguments and finds result shapes."""
    if not is_ours(dim) or not (names := sorted(dim._get_vars(), key=len, reverse=True)):
        return original(dim, env)
    if not env.keys() >= {*names}:
        return original(dim, env)
    text, values = str(dim), {}
    for index, name in enumerate(names):
        alias = name if name.isidentifier() else f"axis{index}_"  # as for `args[0].shape[1]`
        text, values[alias] = text.replace(name, alias), env[name]
    size = parse(text)
    if isinstance(size, str):
        return values[size]
    if any(isinstance(value, jax.core.Tracer) for value in values.values()):
        # Any other size should have come through `lower_shape`, which limits it.
        dim.scope.bypassed_lowering |= not dim.scope.is_checking
        return _size_p.bind(*values.values(), size=size, names=tuple(values))
    if scopes := {value.scope for value in values.values() if is_symbolic_dim(value)}:
        if scopes != {dim.scope}:  # An export is calling this one.
            return original(dim, env)
        return evaluate(size, values, OPERATORS | literal_functions(dim.scope))
    try:
        return evaluate(size, {name: int(value) for name, value in values.items()})
    except ZeroDivisionError:
        raise ValueError(f"The shapes of the arguments make `{dim}` divide by zero.") from None


def _lower_size(ctx: Any, *values: Any, size: Tree, names: tuple[str, ...]) -> list[Any]:
    """The size, clamped to int32. On overflow or division by zero it is -2^31, so checks fail."""
    emitter = _SizeEmitter(dict(zip(names, values, strict=True)), is_checked=True)
    low, high = emitter.value(-MAX_SIZE - 1), emitter.value(MAX_SIZE)
    result = hlo.minimum(hlo.maximum(emitter.value(size), low), high)
    for fault in emitter.faults:
        result = hlo.select(fault, low, result)
    return [hlo.convert(values[0].type, result)]


_size_p = Primitive("checked_size")
_size_p.def_abstract_eval(lambda first, *others, **params: first)
mlir.register_lowering(_size_p, _lower_size)


class _SizeEmitter:
    """Emits StableHLO for sizes, with Python's rounding."""

    def __init__(self, values: Mapping[str, Any], is_checked: bool = False) -> None:
        self.variables, self.is_checked = values, is_checked
        self.emitted: dict[Tree, Any] = {}
        self.faults: list[Any] = []

    def value(self, size: Tree) -> Any:
        if size not in self.emitted:
            self.emitted[size] = self.emit(size)
        return self.emitted[size]

    def emit(self, size: Tree) -> Any:
        match size:
            case int(constant):
                if abs(constant) > 2 * MAX_VALUE:
                    raise TooComplexError(f"The number {constant} in a size is too large.")
                return hlo.constant(ir.DenseElementsAttr.get(np.array(constant, np.int64).data))
            case str(name):
                int64 = ir.RankedTensorType.get([], ir.IntegerType.get_signless(64))
                return hlo.convert(int64, self.variables[name])
            case ("^", base, int(exponent)):
                return self.value(("*", 1, *[base] * exponent))
            case ("*", *others, last) if others:
                return self.multiply(others[0] if len(others) == 1 else ("*", *others), last)
            case ("floordiv", a, b):
                return self.divide(a, b)
            case ("mod", a, b):
                multiple = hlo.multiply(self.value(b), self.value(("floordiv", a, b)))
                return hlo.subtract(self.value(a), multiple)
        combine = {"+": hlo.add, "max": hlo.maximum, "min": hlo.minimum}[size[0]]
        return functools.reduce(combine, map(self.value, size[1:]))

    def multiply(self, a: Tree, b: Tree) -> Any:
        if self.is_checked and _may_overflow(("*", a, b)):
            x, y = (hlo.maximum(v, hlo.subtract(self.value(0), v)) for v in map(self.value, (a, b)))
            room = hlo.divide(self.value(MAX_VALUE), hlo.maximum(y, self.value(1)))
            self.faults.append(_compare(x, "GT", room))
        return hlo.multiply(self.value(a), self.value(b))

    def divide(self, a: Tree, b: Tree) -> Any:
        dividend, divisor = self.value(a), self.value(b)
        if isinstance(b, int) and b > 0 and _span(a)[0] >= 0:
            return hlo.divide(dividend, divisor)
        zero, one = self.value(0), self.value(1)
        if not isinstance(b, int):
            self.faults.append(_compare(divisor, "EQ", zero))
            divisor = hlo.select(self.faults[-1], one, divisor)
        quotient = hlo.divide(dividend, divisor)  # rounded towards zero
        rest = hlo.multiply(hlo.remainder(dividend, divisor), hlo.sign(divisor))
        return hlo.select(_compare(rest, "LT", zero), hlo.subtract(quotient, one), quotient)


def _compare(a: Any, relation: str, b: Any) -> Any:
    return hlo.compare(a, b, hlo.ComparisonDirectionAttr.get(relation))
