"""Zero-padded correlation, in which a weight of zero keeps a NaN out of its sum."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import min_dim
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.lowering import vary_alike
from jaxdist._image.normalization import primitives
from jaxdist._image.normalization.default import MOST_UNROLLED_SHIFTS, Axes, pad
from shape_poly import Dim


def correlate(plane: jax.Array, kernel: jax.Array, uniform: bool) -> jax.Array:
    """Correlate `(*batch, H, W)` with a 2-D kernel of odd size, or with a 1-D one on both axes.

    `uniform` says that all the weights are known to be equal.
    """
    plane, kernel = vary_alike(plane, kernel)
    height, width = plane.shape[-2:]
    if kernel.ndim == 2:
        kernel = _within_reach(_within_reach(kernel, 0, height), 1, width)
        wide = pad(plane, {-2: kernel.shape[0] // 2, -1: kernel.shape[1] // 2})
        return _correlate(wide, kernel, (-2, -1), uniform)
    down, across = _within_reach(kernel, 0, height), _within_reach(kernel, 0, width)
    wide = pad(plane, {-2: down.size // 2, -1: across.size // 2})
    return _correlate(_correlate(wide, across, (-1,), uniform), down, (-2,), uniform)


def _within_reach(kernel: jax.Array, axis: int, size: Dim) -> jax.Array:
    """Return a long kernel without its ends, where those meet nothing but padding."""
    length = kernel.shape[axis]
    if not isinstance(length, int) or length <= MOST_UNROLLED_SHIFTS:
        return kernel
    radius = min_dim(length // 2, size - 1)
    return lax.slice_in_dim(kernel, length // 2 - radius, length // 2 + radius + 1, axis=axis)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _correlate(plane: jax.Array, kernel: jax.Array, axes: Axes, uniform: bool) -> jax.Array:
    """Return the correlation along `axes`, one per axis of the kernel, wherever the kernel fits."""
    return primitives.correlate(plane, kernel, axes=axes, uniform=uniform)


@partial(_correlate.defjvp, symbolic_zeros=True)
def _correlate_jvp(axes: Axes, uniform: bool, primals: Sequence, tangents: Sequence) -> Any:
    (plane, kernel), (plane_dot, kernel_dot), terms = primals, tangents, []
    if not isinstance(plane_dot, SymbolicZero):
        terms.append(_correlate(plane_dot, kernel, axes, uniform))
    if not isinstance(kernel_dot, SymbolicZero):
        finite = jnp.where(jnp.isfinite(plane), plane, 0)
        terms.append(primitives.correlate_kernel_jvp(kernel_dot, finite, axes=axes))
    return _correlate(plane, kernel, axes, uniform), reduce(jnp.add, terms)
