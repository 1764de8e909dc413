"""Converting between probabilities and logits."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._core.checks import ArrayLike, as_array, as_flag
from jaxdist._core.dtypes import floating_dtype, widen
from jaxdist._probability import summaries
from jaxdist._probability.rows.checks import as_rows, require_good_values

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
