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

from jaxdist._linear import vary_alike, with_transpose

MOST_UNROLLED = 16  # taps; more are slow to compile

Product = Callable[[jax.Array, jax.Array], jax.Array]


def correlate(plane: jax.Array, kernel: jax.Array) -> jax.Array:
    """Correlate `(*batch, H, W)` with a 2-D kernel of odd size, or with a 1-D one on both axes."""
    plane, kernel = vary_alike(plane, kernel)
    if kernel.ndim == 2:
        return _correlate(plane, kernel, (-2, -1))
    return _correlate(_correlate(plane, kernel, (-1,)), kernel, (-2,))


@partial(jax.custom_jvp, nondiff_argnums=(2,))
@partial(jax.jit, static_argnames="axes")
def _correlate(plane: jax.Array, kernel: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    def product(weight: jax.Array, value: jax.Array) -> jax.Array:
        return jnp.where(weight == 0, 0, weight * value)

    return _shifted_sum(kernel, plane, axes, product, MOST_UNROLLED)


def _correlate_jvp(axes: tuple[int, ...], primals: Sequence, tangents: Sequence) -> Any:
    (plane, kernel), (plane_dot, kernel_dot) = primals, tangents
    push, terms = partial(_correlate, axes=axes), []
    if not isinstance(plane_dot, SymbolicZero):
        terms.append(with_transpose(push, lambda z, k: push(z, jnp.flip(k)), plane_dot, kernel))
    if not isinstance(kernel_dot, SymbolicZero):
        finite = jnp.where(jnp.isfinite(plane), plane, 0)
        terms.append(_shifted_sum(kernel_dot, finite, axes, jnp.multiply, most_unrolled=0))
    return push(plane, kernel), reduce(jnp.add, terms)


_correlate.defjvp(_correlate_jvp, symbolic_zeros=True)


def _shifted_sum(
    kernel: jax.Array, plane: jax.Array, axes: Sequence[int], product: Product, most_unrolled: int
) -> jax.Array:
    """Return the correlation along `axes`, one for each axis of the kernel."""
    if not axes:
        return product(kernel, plane)
    term = partial(_shifted_sum, axes=axes[1:], product=product, most_unrolled=most_unrolled)
    axis, n, radius = axes[0], plane.shape[axes[0]], kernel.shape[0] // 2

    def pad(z: jax.Array, low: Any, high: Any) -> jax.Array:
        padding = [(0, 0, 0)] * z.ndim
        padding[axis] = (low, high, 0)
        return lax.pad(z, z.dtype.type(0), padding)

    if not jax.export.is_symbolic_dim(kernel.size) and kernel.size <= most_unrolled:
        padded = pad(plane, radius, radius)
        parts = (lax.slice_in_dim(padded, i, i + n, axis=axis) for i in range(len(kernel)))
        return reduce(jnp.add, map(term, kernel, parts))

    # Horner's scheme: the sum moves on by one pixel a step. Slices at a moving offset would not
    # be vectorised.
    padded = pad(plane, 0, radius)
    total, _ = lax.scan(
        lambda total, weight: (pad(total, 1, -1) + term(weight, padded), None),
        jnp.zeros_like(padded),
        kernel,
    )
    return pad(total, -radius, 0)
