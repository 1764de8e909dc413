"""Checks of shapes that JAX leaves out for symbolic sizes. Each takes JAX's own function first."""

import math
from collections.abc import Iterable
from typing import Any

import jax

from shape_poly._algebra.expression import evaluate
from shape_poly._tracing.dims import Dim, is_ours, scope_of
from shape_poly._tracing.patching import Original
from shape_poly._tracing.trees import tree_of


def any_ours(*groups: Iterable[Any]) -> bool:
    return any(is_ours(size) for group in groups for size in group)


def ask(a: Dim, relation: str, b: Dim, reason: str | None = None) -> bool:
    scope: Any = scope_of(a, b)
    claim = (relation, tree_of(a), tree_of(b))
    return scope.ask(claim, reason) if scope else evaluate(claim, {})


def reshape_rule(original: Original, operand: Any, *others: Any, **params: Any) -> Any:
    old, new = operand.shape, tuple(params["new_sizes"])
    if any_ours(old, new):
        reason = f"An array of shape {old} is reshaped to {new}."
        if not ask(math.prod(old), "==", math.prod(new), reason):
            raise TypeError(f"cannot reshape array of shape {old} into shape {new}")
    return original(operand, *others, **params)


def conv_rule(original: Original, lhs: Any, rhs: Any, **params: Any) -> Any:
    for axis in params["dimension_numbers"].rhs_spec[2:]:
        # A derivative that is traced later is for masking, whose buffers are never empty.
        if is_ours(size := rhs.shape[axis]) and size.scope.is_tracing:
            reason = f"A conv or its gradient needs `{size}` to be at least 1."
            if not ask(size, ">=", 1, reason):
                raise ValueError(reason)
    return original(lhs, rhs, **params)


def einsum(original: Original, operands: Any, contractions: Any, *args: Any, **kwargs: Any) -> Any:
    shapes = [operand.shape for operand in operands]
    for positions, _, equation in contractions if any_ours(*shapes) else ():
        terms = equation.partition("->")[0].split(",")
        for position, labels in zip(positions, terms, strict=True):
            sizes: dict[str, Dim] = {}
            for label, size in zip(labels, shapes.pop(position), strict=False):
                reason = f"The label {label!r} of `einsum` needs its axes to have one size."
                first = sizes.setdefault(label, size)
                fits = [(first, size), (first, 1), (size, 1)]  # JAX lets a size of 1 pass.
                if not any(ask(a, "==", b, reason) for a, b in fits):
                    raise ValueError(reason)
        shapes.append(())  # No label is repeated in an intermediate result.
    return original(operands, contractions, *args, **kwargs)


def einsum_path(original: Original, *operands: Any, **options: Any) -> Any:
    def stand_in(operand: Any) -> Any:
        if not any_ours(shape := getattr(operand, "shape", ())):
            return operand
        sizes = [evaluate(tree_of(d), d.scope.sizes) if is_ours(d) else d for d in shape]
        return jax.ShapeDtypeStruct(sizes, operand.dtype)

    stand_ins = [stand_in(operand) for operand in operands]
    real = {id(a): b for a, b in zip(stand_ins, operands, strict=True)}
    ordered, contractions = original(*stand_ins, **options)
    return [real[id(operand)] for operand in ordered], contractions
