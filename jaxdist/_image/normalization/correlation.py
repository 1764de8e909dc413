"""Zero-padded correlation, in which a weight of zero keeps a NaN out of its sum."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import min_dim
from jax.custom_derivatives import SymbolicZero

from jaxdist._core.lowering import Function, LinearOp, Lowerings, vary_alike
from jaxdist._image.normalization import cuda, default, padded, tpu
from jaxdist._image.normalization.default import MOST_UNROLLED_SHIFTS, Axes
from shape_poly import Dim


def correlate(plane: jax.Array, kernel: jax.Array, uniform: bool) -> jax.Array:
    """Correlate `(*batch, H, W)` with a 2-D kernel of odd size, or with a 1-D one on both axes.

    `uniform` says that all the weights are known to be equal.
    """
    plane, kernel = vary_alike(plane, kernel)
    height, width = plane.shape[-2:]
    if kernel.ndim == 2:
        kernel = _within_reach(_within_reach(kernel, 0, height), 1, width)
        wide = _pad(plane, {-2: kernel.shape[0] // 2, -1: kernel.shape[1] // 2})
        return _correlate(wide, kernel, (-2, -1), uniform)
    down, across = _within_reach(kernel, 0, height), _within_reach(kernel, 0, width)
    wide = _pad(plane, {-2: down.size // 2, -1: across.size // 2})
    return _correlate(_correlate(wide, across, (-1,), uniform), down, (-2,), uniform)


def _within_reach(kernel: jax.Array, axis: int, size: Dim) -> jax.Array:
    """Return a long kernel without its ends, where those meet nothing but padding."""
    length = kernel.shape[axis]
    if not isinstance(length, int) or length <= MOST_UNROLLED_SHIFTS:
        return kernel
    radius = min_dim(length // 2, size - 1)
    return lax.slice_in_dim(kernel, length // 2 - radius, length // 2 + radius + 1, axis=axis)


def _pad(plane: jax.Array, widths: dict[int, Dim]) -> jax.Array:
    return jnp.pad(plane, [(widths.get(axis, 0),) * 2 for axis in range(-plane.ndim, 0)])


def _transposed(lowering: Function) -> Function:
    def convolve(
        cotangent: jax.Array, kernel: jax.Array, *, axes: Axes, uniform: bool
    ) -> jax.Array:
        widths = {axis: size - 1 for axis, size in zip(axes, kernel.shape, strict=True)}
        return lowering(_pad(cotangent, widths), jnp.flip(kernel), axes=axes, uniform=uniform)

    return convolve


_linear_in_plane = LinearOp(
    "correlate",
    Lowerings(default.correlate, cuda=cuda.correlate, tpu=tpu.correlate),
    Lowerings(
        _transposed(default.correlate),
        cuda=_transposed(cuda.correlate),
        tpu=_transposed(tpu.correlate),
    ),
    shares_first=(True, True),
)
_linear_in_plane.when_padded(padded.correlate)
_linear_in_plane.transpose.when_padded(padded.convolve)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _correlate(plane: jax.Array, kernel: jax.Array, axes: Axes, uniform: bool) -> jax.Array:
    """Return the correlation along `axes`, one per axis of the kernel, wherever the kernel fits."""
    return _linear_in_plane(plane, kernel, axes=axes, uniform=uniform)


@partial(_correlate.defjvp, symbolic_zeros=True)
def _correlate_jvp(axes: Axes, uniform: bool, primals: Sequence, tangents: Sequence) -> Any:
    (plane, kernel), (plane_dot, kernel_dot), terms = primals, tangents, []
    if not isinstance(plane_dot, SymbolicZero):
        terms.append(_correlate(plane_dot, kernel, axes, uniform))
    if not isinstance(kernel_dot, SymbolicZero):
        finite = jnp.where(jnp.isfinite(plane), plane, 0)
        terms.append(_linear_in_kernel(kernel_dot, finite, axes=axes))
    return _correlate(plane, kernel, axes, uniform), reduce(jnp.add, terms)


def _kernel_gradient(jvp: Function) -> Function:
    def gradient(cotangent: jax.Array, plane: jax.Array, *, axes: Axes) -> jax.Array:
        shape = [plane.shape[axis] - cotangent.shape[axis] + 1 for axis in axes]
        kernel = jnp.zeros_like(plane, shape=shape)
        return jax.vjp(lambda kernel: jvp(kernel, plane, axes=axes), kernel)[1](cotangent)[0]

    return gradient


_linear_in_kernel = LinearOp(
    "correlate_kernel_jvp",
    Lowerings(default.kernel_jvp, cuda=cuda.kernel_jvp),
    Lowerings(_kernel_gradient(default.kernel_jvp), cuda=_kernel_gradient(cuda.kernel_jvp)),
)
