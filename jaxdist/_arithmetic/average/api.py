"""NumPy's weighted average: its arguments, shapes and errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from jaxdist._arithmetic.average.default import Axes, Pair
from jaxdist._arithmetic.average.mean import scaled_mean, total_weight
from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import (
    ArrayLike,
    as_array,
    as_axes,
    as_flag,
    broadcast_shape,
    is_empty,
    known_true,
)
from jaxdist._core.dtypes import floating_dtype, working_dtype
from jaxdist._core.masking import one_or_nan
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of

Axis = int | Sequence[int] | None


@overload
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: bool = False,
) -> jax.Array: ...
@overload
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> jax.Array | Pair: ...
def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> jax.Array | Pair:
    """Return the weighted mean `sum(a * weights) / sum(weights)`, as `numpy.average` does.

    No sum overflows or underflows on the way to a mean that the dtype can hold. An element of
    weight zero is skipped even if it is NaN or infinite, in the gradient too.

    Args:
        a: The values.
        axis: The axis or axes to average over; all of them by default.
        weights: Their shape is the sizes of `a` along `axis`, in that order. Or they have the rank
            of `a`, and broadcast against it. They may be negative. By default all are 1.
        returned: Also return the sum of the weights, in the shape of the mean.
        keepdims: Keep the averaged axes, with size 1.

    Returns:
        The mean, or `(mean, sum of weights)`, in the floating dtype of `a` and `weights` promoted.

    Raises:
        ValueError: If the weights of a mean sum to zero. When traced, that mean is NaN instead.

    Examples:
        >>> import jaxdist
        >>> float(jaxdist.average([1.0, float("nan"), 3.0], weights=[3e38, 0, 3e38]))
        2.0
        >>> jaxdist.average([[1, 2], [3, 4], [9, 9]], 0, [[True], [True], [False]]).tolist()
        [2.0, 3.0]
    """
    a = as_array("average", "a", a)
    axes = None if axis is None else as_axes("average", "axis", axis, a.shape)
    returned = as_flag("average", "returned", returned)
    keepdims = as_flag("average", "keepdims", keepdims)
    if weights is not None:
        weights = as_array("average", "weights", weights)
    mean, total, zero_total = _average(a, weights, axes, returned, keepdims)
    if known_true(zero_total):
        raise ValueError(
            f"average: the `weights` sum to zero with `axis={axis}` and `a` of shape {a.shape}, so "
            "the mean is undefined. Give every mean some elements whose total weight is not 0."
        )
    return (mean, total) if returned else mean


def _weight_axes(a: jax.Array, weights: jax.Array, axes: Axes | None) -> Axes:
    """Return the axis of `a` that each axis of `weights` runs along."""
    if shape_poly.symbolic_equal_shape(a.shape, weights.shape):
        return tuple(range(a.ndim))
    wanted = tuple(a.shape[axis] for axis in axes or ())
    if axes is not None and shape_poly.symbolic_equal_shape(wanted, weights.shape):
        return axes
    if weights.ndim == a.ndim:
        return tuple(range(a.ndim))
    given = f"average: `weights` has shape {weights.shape} and `a` has shape {a.shape}"
    remedy = "the rank of `a`, with size 1 where they broadcast"
    if axes is None:
        raise ValueError(
            f"{given}. Pass the `axis` that the weights run along, or give them {remedy}."
        )
    fault = "length" if weights.ndim == len(axes) else "rank"
    raise ValueError(
        f"{given}, so the weights have the wrong {fault} for axes {axes}. "
        f"Give them the shape {wanted}, or {remedy}."
    )


@partial(jax.jit, static_argnums=(2, 3, 4))
def _average(
    a: jax.Array, weights: jax.Array | None, chosen: Axes | None, returned: bool, keepdims: bool
) -> tuple[jax.Array, jax.Array | None, jax.Array]:
    axes = tuple(range(a.ndim)) if chosen is None else chosen
    weight_axes = () if weights is None else _weight_axes(a, weights, chosen)
    dtype = floating_dtype(a) if weights is None else floating_dtype(a, weights)
    inner = working_dtype(dtype)
    if weights is None:
        weights = jnp.ones((), inner)
    others = [axis for axis in range(a.ndim) if axis not in weight_axes]
    aligned = jnp.expand_dims(weights.transpose(np.argsort(weight_axes).tolist()), others)
    shape = broadcast_shape("average", a=a.shape, weights=aligned.shape)
    # Where a weight is broadcast, it stands for several elements of a mean.
    repeats = [shape[i] for i in axes if shape_poly.symbolic_equal_dim(aligned.shape[i], 1)]

    def run(a: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        a, weights = shape_poly.broadcast_to(a.astype(inner), shape), weights.astype(inner)
        copies = jnp.asarray(math.prod(jnp.asarray(size).astype(inner) for size in repeats), inner)
        if is_empty(a.shape):
            mantissa = a.sum(axes, keepdims=True)
            mean = mantissa * one_or_nan(mantissa != 0, inner)
        else:
            mantissa, exponent = total_weight(weights, copies, axes)
            mean = scaled_mean(a, weights, mantissa, exponent, axes)
            mean = marked(mean, mantissa != 0, a, weights, axes=axes)
        total = jnp.broadcast_to(weights.sum(axes, keepdims=True) * copies, mean.shape)
        zero_total = jnp.broadcast_to(mantissa == 0, mean.shape)
        return mean.astype(dtype), total.astype(dtype), zero_total

    spec = broadcast_spec(spec_of(a), spec_of(aligned))
    spec = tuple(None if axis in axes else names for axis, names in enumerate(spec))
    results = partitioned(run, a, aligned, spec=spec)
    mean, total, zero_total = (x if keepdims else x.squeeze(axes) for x in results)
    return mean, total if returned else None, zero_total.any()
