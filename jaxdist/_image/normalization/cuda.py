"""Correlation on a GPU: one reduction over a stack of shifted copies, which XLA never stores.

A convolution would leave the algorithm to cuDNN, which may spread a NaN or a huge value.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.masking import masked_product
from jaxdist._image.normalization.default import Axes


def correlate(plane: jax.Array, kernel: jax.Array, *, axes: Axes, uniform: bool) -> jax.Array:
    return masked_product(*_weights_and_shifts(kernel, plane, axes)).sum(0)


def kernel_jvp(kernel: jax.Array, plane: jax.Array, *, axes: Axes) -> jax.Array:
    return jnp.multiply(*_weights_and_shifts(kernel, plane, axes)).sum(0)


def _weights_and_shifts(
    kernel: jax.Array, plane: jax.Array, axes: Axes
) -> tuple[jax.Array, jax.Array]:
    shifted = tuple(plane.ndim + axis for axis in axes)
    sizes = list(plane.shape)
    for axis, taps in zip(shifted, kernel.shape, strict=True):
        sizes[axis] -= taps - 1
    offsets = [lax.broadcasted_iota(np.int32, kernel.shape, i) for i in range(kernel.ndim)]
    starts = jnp.stack([x.ravel() for x in offsets], 1)
    numbers = lax.GatherDimensionNumbers(tuple(range(1, plane.ndim + 1)), (), shifted)
    copies = lax.gather(plane, starts, numbers, sizes, mode="promise_in_bounds")
    return kernel.reshape(kernel.size, *[1] * plane.ndim), copies
