"""The cross-entropy of a linear layer's logits: its arguments, and the formula."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import (
    ArrayLike,
    as_array,
    as_flag,
    as_int,
    describe,
    is_empty,
    known_true,
    require_values,
)
from jaxdist._core.dtypes import floating_dtype, promoted_dtype, working_dtype
from jaxdist._core.masking import with_exact_values
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._probability.loss.chunks import Chunks
from jaxdist._probability.loss.statistics import Plan, Statistics, statistics
from jaxdist._probability.rows.indexing import as_index, is_class, nearest_class

NAME = "linear_cross_entropy"
LARGEST = float(np.finfo(np.float32).max)

Pair = tuple[jax.Array, jax.Array]


class Coefficients(NamedTuple):
    """Scalars, or None for a term that need not be computed."""

    smoothing: jax.Array | None
    z_weight: jax.Array | None
    cap: jax.Array | None


@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: ArrayLike = 0.0,
    z_loss: ArrayLike = 0.0,
    softcap: ArrayLike | None = None,
    return_entropy: Literal[False] = False,
) -> jax.Array: ...
@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: ArrayLike = 0.0,
    z_loss: ArrayLike = 0.0,
    softcap: ArrayLike | None = None,
    return_entropy: Literal[True],
) -> Pair: ...
@overload
def linear_cross_entropy(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: ArrayLike = 0.0,
    z_loss: ArrayLike = 0.0,
    softcap: ArrayLike | None = None,
    return_entropy: bool,
) -> jax.Array | Pair: ...
def linear_cross_entropy(
    hidden: ArrayLike,
    kernel: ArrayLike,
    labels: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: ArrayLike = 0.0,
    z_loss: ArrayLike = 0.0,
    softcap: ArrayLike | None = None,
    return_entropy: bool = False,
) -> jax.Array | Pair:
    """Return the cross-entropy of the logits `z = hidden @ kernel + bias`, without storing them.

    With `s` for `label_smoothing`, each label's loss is

        logsumexp(z) - (1 - s) · z[label] - s · mean(z) + z_loss · logsumexp(z)²

    With a `softcap` of `c`, `z` stands for `c · tanh(z / c)` throughout.

    The logits are computed for some of the classes at a time, and again in the backward pass.
    Either the batch or the classes may be sharded, or both.

    Args:
        hidden: Shape `(*batch, D)`.
        kernel: Shape `(D, K)`.
        labels: Integers from 0 to `K - 1`, of shape `(*batch,)`.
        bias: Shape `(K,)`. `-inf` masks a class, and leaves it out of the mean.
        ignore_index: A label whose loss is 0, with a gradient of zero, whatever its row holds.
        label_smoothing: A number from 0 to 1, which may be traced.
        z_loss: A number that is at least 0, which may be traced.
        softcap: A positive number that bounds the logits, as in Gemma 2. It may be traced. A class
            that the bias masks stays masked.
        return_entropy: Also return the entropy of each row's softmax, which is differentiable too.

    Returns:
        One loss for each label, in at least float32. With `return_entropy`, the losses and the
        entropies, which are 0 at an ignored label.

    Raises:
        ValueError: If a label that is not ignored is outside the classes, or its logits hold NaN
            or `+inf`, or are all masked. When traced, its loss is NaN instead, and so is the
            gradient unless that loss goes unused.

    Examples:
        >>> import jax.numpy as jnp, jaxdist
        >>> hidden, kernel = jnp.ones((2, 4)), jnp.zeros((4, 10))
        >>> losses = jaxdist.linear_cross_entropy(hidden, kernel, [7, -100], ignore_index=-100)
        >>> [round(loss, 3) for loss in losses.tolist()]
        [2.303, 0.0]
    """
    hidden, kernel = as_array(NAME, "hidden", hidden), as_array(NAME, "kernel", kernel)
    labels = as_array(NAME, "labels", labels)
    bias = None if bias is None else as_array(NAME, "bias", bias)
    _check_arrays(hidden, kernel, labels, bias)
    ignore_index = None if ignore_index is None else as_int(NAME, "ignore_index", ignore_index)
    if softcap is not None:
        wanted = "above 0 and finite, or None for no cap"
        softcap = _number("softcap", softcap, lambda x: (x > 0) & (x <= LARGEST), wanted)
    coefficients = Coefficients(
        _coefficient("label_smoothing", label_smoothing, 1, "from 0 to 1"),
        _coefficient("z_loss", z_loss, LARGEST, "from 0 up, and finite"),
        softcap,
    )
    return_entropy = as_flag(NAME, "return_entropy", return_entropy)
    precision = jax.default_matmul_precision.value  # the derivatives are traced later
    losses, entropies, bad, failed = _losses(
        hidden, kernel, labels, bias, coefficients, ignore_index, return_entropy, precision
    )
    if known_true(failed):
        _explain(bad, labels, kernel.shape[1])
    return (losses, entropies) if return_entropy else losses


def _check_arrays(
    hidden: jax.Array, kernel: jax.Array, labels: jax.Array, bias: jax.Array | None
) -> None:
    def require_shape(name: str, array: jax.Array, shape: tuple, meaning: str) -> None:
        if not shape_poly.symbolic_equal_shape(array.shape, shape):
            raise ValueError(
                f"{NAME}: `{name}` has shape {array.shape}. Pass {meaning}: shape {shape}."
            )

    if hidden.ndim == 0 or kernel.ndim != 2 or not shape_poly.decide(kernel.shape[1], ">=", 1):
        raise ValueError(
            f"{NAME}: `hidden` has shape {hidden.shape} and `kernel` {kernel.shape}. "
            "Pass `(*batch, D)` and `(D, K)`, with at least one class."
        )
    if not shape_poly.symbolic_equal_dim(hidden.shape[-1], kernel.shape[0]):
        raise ValueError(
            f"{NAME}: `kernel` has shape {kernel.shape}, but `hidden` has {hidden.shape[-1]} "
            "features. Pass a kernel of shape `(D, K)`: transpose an embedding table."
        )
    require_shape("labels", labels, hidden.shape[:-1], "one for each row of `hidden`")
    if bias is not None:
        require_shape("bias", bias, kernel.shape[1:], "one for each class")
    if not (jnp.issubdtype(labels.dtype, jnp.integer) or is_empty(labels.shape)):
        raise TypeError(
            f"{NAME}: `labels` has dtype {labels.dtype}. Pass class indices as integers."
        )


def _coefficient(name: str, value: ArrayLike, most: float, wanted: str) -> jax.Array | None:
    """Return a scalar, or None for a plain 0, whose term need not be computed."""
    if isinstance(value, int | float) and value == 0:
        return None
    return _number(name, value, lambda x: (x >= 0) & (x <= most), wanted)


def _number(name: str, value: ArrayLike, holds: Callable, wanted: str) -> jax.Array:
    array = as_array(NAME, name, value)
    if array.ndim:
        raise ValueError(f"{NAME}: `{name}` is {describe(value)}. Pass one number.")
    require_values(NAME, name, value, array, holds, wanted)
    return array


def _explain(bad: jax.Array, labels: jax.Array, num_classes: int) -> None:
    row = tuple(np.argwhere(jax.device_get(bad))[0].tolist())
    label, place = jax.device_get(labels)[row], f"[{', '.join(map(str, row))}]" if row else ""
    if not 0 <= label < num_classes:
        raise ValueError(
            f"{NAME}: `labels{place}` is {label}. "
            f"Pass classes from 0 to {num_classes - 1}, or name it as `ignore_index`."
        )
    raise ValueError(
        f"{NAME}: the logits of `hidden{place}` hold NaN or +inf, or are all masked. "
        "Pass a finite `hidden` and `kernel`, and a `bias` with -inf for some classes at most."
    )


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def _losses(
    hidden: jax.Array,
    kernel: jax.Array,
    labels: jax.Array,
    bias: jax.Array | None,
    coefficients: Coefficients,
    ignore_index: int | None,
    with_entropy: bool,
    precision: str | None,
) -> tuple[jax.Array, jax.Array | None, jax.Array, jax.Array]:
    """Return the losses, the entropies, which rows are bad, and whether any is."""
    dtype = floating_dtype(hidden, kernel)
    working = working_dtype(dtype if bias is None else promoted_dtype(dtype, bias))
    chunks = Chunks.of(kernel.shape[1], jax.typeof(kernel).sharding.mesh.axis_sizes)
    smoothing, _, capped = (x is not None for x in coefficients)
    plan = Plan(chunks, dtype, precision, smoothing, capped, with_entropy)
    compute = functools.partial(_compute, plan, working, ignore_index)
    spec = broadcast_spec(spec_of(hidden)[:-1], spec_of(labels))
    losses, entropies = partitioned(compute, hidden, kernel, labels, bias, coefficients, spec=spec)
    bad = jnp.isnan(losses)
    return losses, entropies if with_entropy else None, bad, bad.any()


def _compute(
    plan: Plan,
    dtype: np.dtype,
    ignore_index: int | None,
    hidden: jax.Array,
    kernel: jax.Array,
    labels: jax.Array,
    bias: jax.Array | None,
    coefficients: Coefficients,
) -> tuple[jax.Array, ...]:
    if is_empty(labels.shape):
        return (jnp.zeros_like(labels, dtype),) * 2
    num_classes = kernel.shape[1]
    bias = jnp.zeros(num_classes, dtype) if bias is None else bias.astype(dtype)
    kernel = kernel.astype(floating_dtype(kernel))
    coefficients = jax.tree.map(lambda x: x.astype(dtype), coefficients)
    ignored, index = _is_ignored(labels, ignore_index), as_index(labels)
    in_range = _in_range(coefficients)
    good = is_class(index, num_classes) & jnp.isfinite(hidden).all(-1) & in_range
    usable = jax.tree.map(lambda x: with_exact_values(x, ~in_range, dtype.type(1)), coefficients)
    found = statistics(
        plan,
        # Such rows compute with ones, or their NaN would reach the gradient of the kernel.
        jnp.where((good & ~ignored)[..., None], hidden.astype(dtype), 1),
        plan.chunks.split(kernel),
        plan.chunks.split(bias),
        jnp.ones((), dtype) if usable.cap is None else usable.cap,
        nearest_class(index, num_classes),
    )
    good &= jnp.isfinite(found.log_total)
    found = jax.tree.map(lambda x: with_exact_values(x, ~good | ignored, dtype.type(0)), found)
    results = _formula(found, usable, jnp.maximum((bias != -jnp.inf).sum(dtype=dtype), 1))
    return tuple(
        marked(jnp.where(ignored, 0, x)[..., None], (good | ignored)[..., None], hidden)[..., 0]
        for x in (results, found.entropy)
    )


def _in_range(coefficients: Coefficients) -> jax.Array:
    smoothing, z_weight, cap = (1 if x is None else x for x in coefficients)
    holds = (smoothing >= 0) & (smoothing <= 1) & (z_weight >= 0) & (z_weight < jnp.inf)
    return jnp.asarray(holds & (cap > 0) & (cap < jnp.inf))


def _formula(found: Statistics, coefficients: Coefficients, unmasked: jax.Array) -> jax.Array:
    smoothing, z_weight, _ = coefficients
    impossible = found.at_label == -jnp.inf
    at_label = jnp.where(impossible, 0, found.at_label)
    losses = found.log_total + (found.peak - at_label)
    if smoothing is not None:
        losses += smoothing * (at_label - found.logit_sum / unmasked)
        impossible &= smoothing < 1
    if z_weight is not None:
        losses += z_weight * jnp.square(found.peak + found.log_total)
    return jnp.where(impossible, jnp.inf, losses)


def _is_ignored(labels: jax.Array, ignore_index: int | None) -> jax.Array:
    limits = jnp.iinfo(labels.dtype)
    if ignore_index is None or not limits.min <= ignore_index <= limits.max:
        return jnp.zeros_like(labels, bool)
    return labels == labels.dtype.type(ignore_index)
