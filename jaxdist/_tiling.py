"""A convolution whose gradient exports at symbolic sizes.

The gradient of a conv is a conv whose padding makes up for what the windows left over. JAX wants
that padding constant, so here the input is padded or cropped until the windows tile it exactly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim

import shape_poly
from jaxdist._dtypes import promoted_dtype
from shape_poly import Dim


class Axis(NamedTuple):
    """How the windows lie on one spatial axis. The result's size settles the high padding."""

    low: Dim
    stride: int
    lhs_dilation: int
    rhs_dilation: int


def spans(rhs: jax.Array, layout: lax.ConvDimensionNumbers, dilations: Sequence[int]) -> list[Dim]:
    """The extent of the dilated kernel on each spatial axis."""
    window = [rhs.shape[axis] for axis in layout.rhs_spec[2:]]
    return [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]


def convolve_tiled(
    function: str,
    lhs: jax.Array,
    rhs: jax.Array,
    shape: Sequence[Dim],
    layout: lax.ConvDimensionNumbers,
    axes: Sequence[Axis],
    **options: Any,
) -> jax.Array:
    """Return the conv of this `shape`. `options` go to `lax.conv_general_dilated`."""
    dtype = promoted_dtype(lhs, rhs)
    lhs, rhs = lhs.astype(dtype), rhs.astype(dtype)
    if any(shape_poly.symbolic_equal_one_of_dim(0, s) for s in (lhs.shape, rhs.shape, shape)):
        return jnp.zeros(shape, options["preferred_element_type"] or dtype)

    rhs_dilation = [axis.rhs_dilation for axis in axes]
    filling, tiling, cropping = ([(0, 0, 0)] * lhs.ndim for _ in range(3))
    pads, lhs_dilation = [], []
    for axis, span, i, o in zip(
        axes,
        spans(rhs, layout, rhs_dilation),
        layout.lhs_spec[2:],
        layout.out_spec[2:],
        strict=True,
    ):
        # A symbolic size that may be 0 is raised to 1, so that nothing has two cases.
        size, windows = max_dim(lhs.shape[i], 1), max_dim(shape[o], 1)
        filling[i] = (0, size - lhs.shape[i], 0)
        cropping[o] = (0, max_dim(shape[o], 0) - windows, 0)
        high = (windows - 1) * axis.stride + span - ((size - 1) * axis.lhs_dilation + 1) - axis.low
        # XLA on CPU reads past the edge if low, or the gradient's `span - 1 - low`, is negative.
        if all(isinstance(n, int) for n in (axis.low, high, span)) and 0 <= axis.low < span:
            pads.append((axis.low, 0 if -axis.stride < high < 0 else high))
            lhs_dilation.append(axis.lhs_dilation)
        else:
            tiling[i] = (axis.low, high, axis.lhs_dilation - 1)
            pads.append((0, 0))
            lhs_dilation.append(1)

    strides = [axis.stride for axis in axes]
    tiled = _pad(_pad(lhs, filling), tiling)
    try:
        result = lax.conv_general_dilated(
            tiled, rhs, strides, pads, lhs_dilation, rhs_dilation, layout, **options
        )
    except (TypeError, ValueError) as error:  # The shapes are known to fit, so it is an option.
        raise ValueError(f"{function}: JAX does not accept {options}. {error}") from None
    return _pad(result, cropping)


def _pad(x: jax.Array, amounts: Sequence[tuple[Dim, Dim, Dim]]) -> jax.Array:
    if all(isinstance(n, int) and n == 0 for amount in amounts for n in amount):
        return x
    return lax.pad(x, jnp.zeros((), x.dtype), amounts)
