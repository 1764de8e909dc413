"""Zero-padded correlation with a small kernel, as a sum of shifted copies.

On a CPU that is many times faster than a convolution with one channel. It also keeps a NaN out
of the sums that give it no weight.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.lowering import LinearOp, Lowerings, vary_alike
from shape_poly import Dim

MOST_UNROLLED_SHIFTS = 16  # more are slow to compile

Product = Callable[[jax.Array, jax.Array], jax.Array]


def correlate(plane: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlate `(*batch, H, W)` with a 2-D kernel of odd size, or with a 1-D one on both axes."""
    plane, kernel = vary_alike(plane, kernel)
    padded = _pad(plane, {-2: kernel.shape[0] // 2, -1: kernel.shape[-1] // 2})
    if kernel.ndim == 2:
        return _correlate(padded, kernel, (-2, -1))
    return _correlate(_correlate(padded, kernel, (-1,)), kernel, (-2,))


def _pad(plane: jax.Array, widths: dict[int, Dim]) -> jax.Array:
    return jnp.pad(plane, [(widths.get(axis, 0),) * 2 for axis in range(-plane.ndim, 0)])


@partial(jax.custom_jvp, nondiff_argnums=(2,))
@partial(jax.jit, static_argnames="axes")
def _correlate(plane: jax.Array, kernel: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """Return the correlation along `axes`, one per axis of the kernel, wherever the kernel fits."""

    def product(weight: jax.Array, value: jax.Array) -> jax.Array:
        return jnp.where(weight == 0, 0, weight * value)

    return _shifted_sum(kernel, plane, axes, product, MOST_UNROLLED_SHIFTS)


def _correlate_jvp(axes: tuple[int, ...], primals: Sequence, tangents: Sequence) -> Any:
    (plane, kernel), (plane_dot, kernel_dot) = primals, tangents
    push, terms = partial(_correlate, axes=axes), []
    if not isinstance(plane_dot, SymbolicZero):
        terms.append(_in_plane(plane_dot, kernel, axes=axes))
    if not isinstance(kernel_dot, SymbolicZero):
        finite = jnp.where(jnp.isfinite(plane), plane, 0)
        terms.append(_shifted_sum(kernel_dot, finite, axes, jnp.multiply, most_unrolled=0))
    return push(plane, kernel), reduce(jnp.add, terms)


def _convolve(cotangent: jax.Array, kernel: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    widths = {axis: size - 1 for axis, size in zip(axes, kernel.shape, strict=True)}
    return _correlate(_pad(cotangent, widths), jnp.flip(kernel), axes)


_correlate.defjvp(_correlate_jvp, symbolic_zeros=True)
_in_plane = LinearOp("correlate", Lowerings(_correlate), Lowerings(_convolve))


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

    # Horner's scheme: the sum moves on by one pixel a step. Slices at a moving offset would not
    # be vectorised.
    def step(total: jax.Array, weight: jax.Array) -> tuple[jax.Array, None]:
        shift = [(1, -1, 0) if i == axis else (0, 0, 0) for i in range(-total.ndim, 0)]
        return lax.pad(total, total.dtype.type(0), shift) + term(weight, plane), None

    zeros = jnp.zeros_like(plane, shape=jax.eval_shape(term, kernel[0], plane).shape)
    return lax.slice_in_dim(lax.scan(step, zeros, kernel)[0], taps - 1, None, axis=axis)
