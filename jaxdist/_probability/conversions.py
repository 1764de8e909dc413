"""Small functions that distributions are built from."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._core.checks import ArrayLike, as_array, as_flag, as_int, known_true
from jaxdist._core.dtypes import floating_dtype, is_floating, widen
from jaxdist._probability import summaries
from jaxdist._probability.rows.normalized import as_rows, require_good_values

EPS = float(np.finfo(np.float32).eps)


def prob2logit(prob: ArrayLike, binary: bool = True) -> jax.Array:
    """Return the logits of probabilities, finite even at 0 and 1.

    Args:
        prob: Probabilities. They are clipped to `[eps, 1 - eps]`, with float32's `eps`.
        binary: If true, the result is `log(p / (1 - p))`; if false, `log(p)`.

    Examples:
        >>> import jaxdist
        >>> [round(logit, 2) for logit in jaxdist.prob2logit([0, 0.5, 0.75]).tolist()]
        [-15.94, 0.0, 1.1]
    """
    prob = as_array("prob2logit", "prob", prob)
    return _prob2logit(prob, as_flag("prob2logit", "binary", binary))


@functools.partial(jax.jit, static_argnums=1)
def _prob2logit(prob: jax.Array, binary: bool) -> jax.Array:
    dtype = floating_dtype(prob)
    clipped = jnp.clip(widen(prob.astype(dtype)), EPS, 1 - EPS)
    return (jnp.log(clipped / (1 - clipped)) if binary else jnp.log(clipped)).astype(dtype)


def logit2prob(logit: ArrayLike, binary: bool = True) -> jax.Array:
    """Return the probabilities that logits stand for.

    Args:
        logit: Logits.
        binary: If true, the result is the sigmoid of each element. If false, it is the softmax
            over the last axis, `Categorical(logits=logit).probs`.

    Examples:
        >>> import jaxdist
        >>> jaxdist.logit2prob([0, 0, float("-inf")], binary=False).tolist()
        [0.5, 0.5, 0.0]
    """
    if as_flag("logit2prob", "binary", binary):
        return _sigmoid(as_array("logit2prob", "logit", logit))
    rows = as_rows("logit2prob", "logit", logit, from_logits=True)
    require_good_values("logit2prob", "logit", rows)
    return summaries.probs(rows)


@jax.jit
def _sigmoid(logit: jax.Array) -> jax.Array:
    dtype = floating_dtype(logit)
    return jax.nn.sigmoid(widen(logit.astype(dtype))).astype(dtype)


def sum_right_most(x: ArrayLike, ndim: int) -> jax.Array:
    """Return the sum over the last `ndim` axes, such as the axes of one event.

    Examples:
        >>> import jaxdist
        >>> jaxdist.sum_right_most([[1, 2], [3, 4]], 1).tolist()
        [3, 7]
    """
    x, ndim = as_array("sum_right_most", "x", x), as_int("sum_right_most", "ndim", ndim)
    if not 0 <= ndim <= x.ndim:
        raise ValueError(
            f"sum_right_most: `ndim` is {ndim}, but `x` has shape {x.shape}. "
            f"Pass a number from 0 to {x.ndim}."
        )
    return _sum_right_most(x, ndim) if ndim else x


@functools.partial(jax.jit, static_argnums=1)
def _sum_right_most(x: jax.Array, ndim: int) -> jax.Array:
    axes = tuple(range(-ndim, 0))
    return widen(x).sum(axes).astype(x.dtype) if is_floating(x.dtype) else x.sum(axes)


def constraint_check(condition: ArrayLike, message: str) -> jax.Array:
    """Return 1.0 if every element of `condition` is true, as a factor to multiply a result by.

    The factor is weakly typed, so the product keeps its dtype.

    Raises:
        ValueError: With `message`, if an element is false. When traced, the result is NaN instead.

    Examples:
        >>> import jax, jaxdist
        >>> checked = lambda x: x * jaxdist.constraint_check(x > 0, "x must be positive")
        >>> float(checked(2.0)), float(jax.jit(checked)(-2.0))
        (2.0, nan)
    """
    with jax.ensure_compile_time_eval():
        factor, violated = _check(as_array("constraint_check", "condition", condition))
        if known_true(violated):
            raise ValueError(message)
    return factor


@jax.jit
def _check(condition: jax.Array) -> tuple[jax.Array, jax.Array]:
    violated = ~condition.all()
    return jnp.where(violated, jnp.nan, 1.0), violated
