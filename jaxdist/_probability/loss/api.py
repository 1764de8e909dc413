"""The cross-entropy of a linear layer's logits: its arguments and its error messages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, overload

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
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
from jaxdist._probability.loss.formula import Coefficients, losses_and_entropies
from jaxdist._probability.rows.checks import first_true

NAME = "linear_cross_entropy"
LARGEST = float(np.finfo(np.float32).max)

Pair = tuple[jax.Array, jax.Array]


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
    losses, entropies, bad, failed = losses_and_entropies(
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
    row, place = first_true(bad)
    label = jax.device_get(labels)[row]
    if not 0 <= label < num_classes:
        raise ValueError(
            f"{NAME}: `labels{place}` is {label}. "
            f"Pass classes from 0 to {num_classes - 1}, or name it as `ignore_index`."
        )
    raise ValueError(
        f"{NAME}: the logits of `hidden{place}` hold NaN or +inf, or are all masked. "
        "Pass a finite `hidden` and `kernel`, and a `bias` with -inf for some classes at most."
    )
