"""Sums over the enclosing `vmap`, as the gradient of a weight that a ragged batch shares.

Each example has its own sizes, so its gradient is a program of its own. Adding those up would hold
one copy of the weights for each example. Here the sum moves into the product or the scatter that
makes the gradient, as it does when JAX differentiates a batch.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Literal

from shape_poly._masking.buffers import dtype_of, is_key, merge_contracted, scalar
from shape_poly._masking.padded import Frame, Padded

_ADDITIONS = {"add", "add_any"}
_LINEAR = _ADDITIONS | {
    *("sub", "neg", "transpose", "reshape", "squeeze", "broadcast_in_dim", "rev", "reduce_sum"),
    *("convert_element_type", "concatenate", "split", "slice", "pad", "stack", "unstack"),
}


def unless_inactive(frame: Frame, array: Any, value: int = 0) -> Any:
    """`array`, or `value` throughout while the frame is not active."""
    if frame.active is None or is_key(dtype := dtype_of(array)):
        return array
    return lax.select(frame.active, array, lax.broadcast(scalar(value, dtype), np.shape(array)))


def total(x: Padded) -> Any:
    """The sum of a value of fixed shape over the active examples."""
    if x.total is not None:
        return x.total
    return _over_batch(lambda y: y, lambda y: y.sum(0), x.frame, unless_inactive(x.frame, x.array))


def note_totals(step: Any, operands: Sequence[Padded], results: Sequence[Padded]) -> None:
    """Gives the results of an equation their totals, where that is quick. Most go unused."""
    if any(x.varying() or not _is_float(x) for x in results):
        return
    if step.name in _LINEAR:
        is_linear = all(_is_float(x) and not x.varying() for x in operands)
        if is_linear and any(x.total is not None for x in operands):
            totals = step.bind(*map(total, operands))
            for result, value in zip(
                results, totals if step.eqn.primitive.multiple_results else [totals], strict=True
            ):
                result.total = value
    elif step.name in _CONTRACTIONS and step.last_bound and step.last_bound[0] is results[0].array:
        _, arrays, params = step.last_bound
        if batched := _CONTRACTIONS[step.name](step.eqn.primitive, params):
            single = functools.partial(step.eqn.primitive.bind, **params)
            first = [total(operands[0])] if step.name == "scatter-add" else []
            others = [unless_inactive(step.frame, x) for x in arrays[len(first) :]]
            results[0].total = _over_batch(single, batched, step.frame, *others, shared=first)


def accumulators(body: Any, first: int, count: int) -> list[int]:
    """Which of a loop's `count` carries, from operand `first` on, are only ever added to."""
    atoms = [*(var for eqn in body.eqns for var in eqn.invars), *body.outvars]
    uses = Counter(var for var in atoms if not isinstance(var, Literal))
    sums = {
        var: eqn.outvars[0]
        for eqn in body.eqns
        for var in eqn.invars
        if eqn.primitive.name in _ADDITIONS and not isinstance(var, Literal) and uses[var] == 1
    }
    found = []
    for index, var in enumerate(body.invars[first : first + count]):
        start = var
        while var in sums:
            var = sums[var]
        is_fixed = all(isinstance(size, int) for size in start.aval.shape)
        is_carried = var is not start and var is body.outvars[index] and uses[var] == 1
        if is_carried and is_fixed and jnp.issubdtype(start.aval.dtype, jnp.inexact):
            found.append(index)
    return found


def _is_float(x: Padded) -> bool:
    return hasattr(x.array, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


def _over_batch(
    single: Callable[..., Any],
    batched: Callable[..., Any],
    frame: Frame,
    *arrays: Any,
    shared: Sequence[Any] = (),
) -> Any:
    """`single`, which `vmap` turns into `batched`. That takes a leading axis and returns none."""

    @custom_vmap
    def summed(active: Any, shared: Any, arrays: Any) -> Any:  # `active` is always mapped.
        return single(*shared, *arrays)

    @summed.def_vmap
    def _(size: int, is_mapped: Any, active: Any, shared: Any, arrays: Any) -> Any:
        pairs = zip(arrays, is_mapped[2], strict=True)
        return batched(*shared, *(x if m else lax.broadcast(x, [size]) for x, m in pairs)), False

    return summed(frame.active, list(shared), list(arrays))


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(axis) + 1 for axis in axes)


def _dot(primitive: Any, params: dict[str, Any]) -> Any:
    contracted, batch = params["dimension_numbers"]
    numbers = tuple((0, *_shifted(axes)) for axes in contracted), tuple(map(_shifted, batch))

    def batched(*arrays: Any) -> Any:
        merged, changed = merge_contracted(arrays, numbers)
        return primitive.bind(*merged, **params | {"dimension_numbers": changed})

    return batched


def _conv(primitive: Any, params: dict[str, Any]) -> Any:
    def into_features(x: Any, axis: int) -> Any:
        return lax.collapse(jnp.moveaxis(x, 0, axis), axis, axis + 2)

    def batched(*arrays: Any) -> Any:
        axes = [spec[1] for spec in params["dimension_numbers"][:2]]
        return primitive.bind(*map(into_features, arrays, axes), **params)

    return batched if params["feature_group_count"] == 1 else None


def _scatter_add(primitive: Any, params: dict[str, Any]) -> Any:
    numbers = params["dimension_numbers"]
    changes = {
        "dimension_numbers": numbers._replace(
            update_window_dims=_shifted(numbers.update_window_dims),
            scatter_indices_batching_dims=_shifted(numbers.scatter_indices_batching_dims),
        ),
        "indices_are_sorted": False,
        "unique_indices": False,
    }
    return functools.partial(primitive.bind, **params | changes)


_CONTRACTIONS = {"dot_general": _dot, "conv_general_dilated": _conv, "scatter-add": _scatter_add}
