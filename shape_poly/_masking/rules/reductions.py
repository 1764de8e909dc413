"""Primitives that combine the elements of an axis. Their identity goes into the junk."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from shape_poly._masking.buffers import fit_axis, highest, lowest, merge_contracted
from shape_poly._masking.interpreter import NoRuleError, Step, rule
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import Extent, buffer, varies


def identity(name: str, dtype: Any) -> Any:
    """The element that changes nothing in the primitive of this name."""
    if name.endswith(("max", "logsumexp")):
        return lowest(dtype)
    if name.endswith("min"):
        return highest(dtype)
    if name.endswith("and"):
        return True if dtype == np.bool_ else ~np.zeros((), dtype)
    return 1 if name.endswith("prod") else 0


@rule(
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or"),
    *("reduce_xor", "argmax", "argmin"),  # Of equal elements these take the first, never junk.
    keeps=["index_dtype"],
)
def _reduce(step: Step, x: Padded, *, axes: Sequence[int]) -> Any:
    return step.bind(x.filled(identity(step.name, x.dtype), axes))


@rule("reduce", keeps=["computation", "jaxpr"])
def _reduce_by_function(step: Step, *operands: Padded, dimensions: Sequence[int]) -> Any:
    count = len(operands) // 2
    initial = [x.array for x in operands[count:]]
    if operands[0].varying(dimensions):
        require_identity(step.eqn.params["jaxpr"], initial)
    return step.bind(
        *(x.filled(v, dimensions) for x, v in zip(operands, initial, strict=False)), *initial
    )


def require_identity(combine: Any, initial: Sequence[Any]) -> None:
    """The initial values go into the junk, so each further copy of them must change nothing."""
    if not any(isinstance(value, jax.core.Tracer) for value in initial):
        with jax.core.eval_context():
            jaxpr, constants = getattr(combine, "jaxpr", combine), getattr(combine, "consts", ())
            twice = jax.core.eval_jaxpr(jaxpr, constants, *initial, *initial)
        if not all(
            np.array_equal(*pair, equal_nan=True) for pair in zip(twice, initial, strict=True)
        ):
            raise NoRuleError("its initial value is not an identity of its function")


@rule("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _accumulate(step: Step, x: Padded, *, axis: int, reverse: bool) -> Any:
    return step.bind(x.filled(identity(step.name, x.dtype), [axis]) if reverse else x.array)


@rule("dot_general", keeps=["precision", "preferred_element_type"])
def _dot(step: Step, a: Padded, b: Padded, *, dimension_numbers: Any) -> Any:
    (of_a, of_b), _ = dimension_numbers
    arrays = a.filled(0, of_a), b.filled(0, of_b)
    if a.varying(of_a):
        arrays, dimension_numbers = merge_contracted(arrays, dimension_numbers)
    return step.bind(*arrays, dimension_numbers=dimension_numbers)


@rule(
    "ragged_dot_general",
    keeps=["ragged_dot_dimension_numbers", "precision", "preferred_element_type", "group_offset"],
)
def _ragged_dot(step: Step, *operands: Padded) -> Any:
    return step.bind(*(x.filled(0) for x in operands))


@rule("sort", keeps=["is_stable"])
def _sort(step: Step, *operands: Padded, dimension: int, num_keys: int) -> Any:
    arrays = [x.array for x in operands]
    if not operands[0].varying([dimension]):
        return step.bind(*arrays)
    return step.bind(~operands[0].valid([dimension]), *arrays, num_keys=num_keys + 1)[1:]


@rule("top_k")
def _top_k(step: Step, x: Padded, *, k: Extent, axis: int, is_stable: bool = True) -> Any:
    count, length = buffer(k), buffer(x.shape[axis])
    if not varies(x.shape[axis]):
        return step.bind(fit_axis(x.array, axis, max_dim(length, count)), k=count)
    ranked = x.filled(least := lowest(x.dtype), [axis])
    if jnp.issubdtype(x.dtype, jnp.floating):  # A NaN with its sign bit set ranks below -inf.
        ranked = jnp.where(jnp.isnan(ranked) & jnp.signbit(ranked), least, ranked)
    stable = {} if is_stable else {"is_stable": True}  # Of equal elements, junk comes last.
    ranked = fit_axis(ranked, axis, max_dim(length, count), least)
    _, indices = step.bind(ranked, k=count, **stable)
    return [jnp.take_along_axis(x.array, indices, axis, mode="clip"), indices]


@rule("approx_top_k", keeps=["recall_target", "reduction_input_size_override"])
def _approximate_top_k(
    step: Step,
    x: Padded,
    *,
    k: Extent,
    reduction_dimension: int,
    is_max_k: bool,
    aggregate_to_topk: bool,
) -> Any:
    axis = reduction_dimension % x.ndim
    if not varies(x.shape[axis], k):
        return step.bind(x.array)
    if not aggregate_to_topk:
        raise NoRuleError("without `aggregate_to_topk`, its result depends on the axis's length")
    # The exact answer meets any recall target, and it is what a CPU and a GPU give.
    flipped = x.array if not is_max_k else -x.array
    positions = lax.broadcasted_iota(np.int32, np.shape(x.array), axis)
    keyed = (~x.valid([axis]), flipped, x.array, positions)
    return lax.sort(keyed, axis, num_keys=2)[2:]
