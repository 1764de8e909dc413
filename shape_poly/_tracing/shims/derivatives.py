"""Derivatives for which JAX needs a length as a Python int."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shape_poly._tracing.dims import is_ours
from shape_poly._tracing.patching import Original
from shape_poly._tracing.shape_checks import any_ours
from shape_poly._tracing.shims.agreement import require_agreement


def pooling_gradient(
    original: Original, source: Any, operand: Any, select: Any, window: Any, strides: Any, pads: Any
) -> Any:
    if not any_ours(*pads):
        return original(source, operand, select, window, strides, pads)
    require_agreement("the gradient of a max pooling")
    never_selected = np.array(-np.inf if select is lax.ge_p else np.inf).astype(operand.dtype)
    padded = lax.pad(operand, never_selected, [(low, high, 0) for low, high in pads])
    spread = original(source, padded, select, window, strides, [(0, 0)] * len(pads))
    return lax.pad(spread, np.zeros((), spread.dtype), [(-low, -high, 0) for low, high in pads])


def cumulative_jvp(
    combine: Any, original: Original, primals: Any, tangents: Any, **params: Any
) -> Any:
    axis, reverse = params["axis"], params["reverse"]
    if not is_ours(primals[0].shape[axis]):
        return original(primals, tangents, **params)
    require_agreement("the gradient of a cumulative op")

    def accumulate(x: jax.Array) -> jax.Array:
        return jnp.moveaxis(_running(combine, jnp.moveaxis(x, axis, 0), reverse)[1], 0, axis)

    return jax.jvp(accumulate, primals, tangents)


def product_jvp(original: Original, primals: Any, tangents: Any, **params: Any) -> Any:
    if not any_ours(primals[0].shape[axis] for axis in params["axes"]):
        return original(primals, tangents, **params)
    require_agreement("the gradient of a product")

    def product(x: jax.Array) -> jax.Array:
        for axis in sorted(params["axes"], reverse=True):
            x = _running(lax.mul, jnp.moveaxis(x, axis, 0), reverse=False)[0]
        return x

    return jax.jvp(product, primals, tangents)


def _running(combine: Any, x: jax.Array, reverse: bool) -> tuple[jax.Array, jax.Array]:
    """The last and all running results of `lax.mul` or `jnp.logaddexp` along the first axis."""
    identity = lax.full_like(x, 1 if combine is lax.mul else -np.inf, shape=x.shape[1:])
    return lax.scan(lambda total, row: (combine(total, row),) * 2, identity, x, reverse=reverse)
