"""Correlation as a sum of shifted copies, and the plain reductions.

On a CPU that sum is many times faster than a convolution with one channel.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.masking import masked_product
from shape_poly import Dim

MOST_UNROLLED_SHIFTS = 16  # more are slow to compile

Axes = tuple[int, ...]
Product = Callable[[jax.Array, jax.Array], jax.Array]


@partial(jax.jit, static_argnames=("axes", "uniform"))
def correlate(plane: jax.Array, kernel: jax.Array, *, axes: Axes, uniform: bool) -> jax.Array:
    """Return the correlation along `axes`, one per axis of the kernel, wherever the kernel fits."""
    return _shifted_sum(kernel, plane, axes, masked_product, MOST_UNROLLED_SHIFTS)


def kernel_jvp(kernel: jax.Array, plane: jax.Array, *, axes: Axes) -> jax.Array:
    """Return `correlate` for a finite plane, unmasked and so linear in the kernel."""
    return _shifted_sum(kernel, plane, axes, jnp.multiply, most_unrolled=0)


def channel_sum(x: jax.Array, *, axis: int) -> jax.Array:
    return x.sum(axis)


def extreme_magnitudes(x: jax.Array) -> list[jax.Array]:
    """Return the least and greatest magnitude of each image, ignoring 0, inf and NaN."""
    size, most = abs(lax.collapse(x, x.ndim - 3)), jnp.finfo(x.dtype).max
    return [size.min(-1, where=size > 0, initial=most), size.max(-1, where=size <= most, initial=0)]


def _shifted_sum(
    kernel: jax.Array, plane: jax.Array, axes: Sequence[int], product: Product, most_unrolled: int
) -> jax.Array:
    if not axes:
        return product(kernel, plane)
    term = partial(_shifted_sum, axes=axes[1:], product=product, most_unrolled=most_unrolled)
    axis, taps = axes[0], kernel.shape[0]
    n = plane.shape[axis] - taps + 1
    if not jax.export.is_symbolic_dim(kernel.size) and kernel.size <= most_unrolled:
        parts = (lax.slice_in_dim(plane, i, i + n, axis=axis) for i in range(taps))
        return reduce(jnp.add, map(term, kernel, parts))

    # Horner's scheme: shift the running sum by one pixel at each step. XLA would not vectorise
    # slices of the plane at a dynamic offset.
    def step(total: jax.Array, weight: jax.Array) -> tuple[jax.Array, None]:
        shift = [(1, -1, 0) if i == axis else (0, 0, 0) for i in range(-total.ndim, 0)]
        return lax.pad(total, total.dtype.type(0), shift) + term(weight, plane), None

    zeros = jnp.zeros_like(plane, shape=jax.eval_shape(term, kernel[0], plane).shape)
    return lax.slice_in_dim(lax.scan(step, zeros, kernel)[0], taps - 1, None, axis=axis)


def pad(plane: jax.Array, widths: dict[int, Dim]) -> jax.Array:
    return jnp.pad(plane, [(widths.get(axis, 0),) * 2 for axis in range(-plane.ndim, 0)])
