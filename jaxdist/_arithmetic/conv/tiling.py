"""A convolution whose gradient exports at symbolic sizes.

The gradient of a conv is a conv whose padding makes up for what the windows left over. JAX wants
that padding constant, so here the input is padded or cropped until the windows tile it exactly.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim

import shape_poly
from jaxdist._core.dtypes import promoted_dtype
from shape_poly import Dim
from shape_poly._rules.conv_geometry import ConvGeometry


def convolve_tiled(
    function: str, lhs: jax.Array, rhs: jax.Array, geometry: ConvGeometry, **options: Any
) -> jax.Array:
    """Return the conv with this `geometry`. `options` go to `lax.conv_general_dilated`."""
    shape, layout, axes = geometry
    dtype = promoted_dtype(lhs, rhs)
    lhs, rhs = lhs.astype(dtype), rhs.astype(dtype)
    if any(shape_poly.symbolic_equal_one_of_dim(0, s) for s in (lhs.shape, rhs.shape, shape)):
        return jnp.zeros(shape, options["preferred_element_type"] or dtype)

    # Three paddings: one makes an empty input non-empty, one makes the windows tile it, and one
    # crops the result to its true size.
    filling, tiling, cropping = ([(0, 0, 0)] * lhs.ndim for _ in range(3))
    pads, lhs_dilation = [], []
    for axis, i, o in zip(axes, layout.lhs_spec[2:], layout.out_spec[2:], strict=True):
        low, span = axis.low, axis.span
        size, windows = _count(axis.size, axis.lhs_dilation), _count(shape[o], axis.stride)
        filling[i] = (0, size - axis.size, 0)
        cropping[o] = (0, max_dim(shape[o], 0) - windows, 0)
        high = (windows - 1) * axis.stride + span - ((size - 1) * axis.lhs_dilation + 1) - low
        # XLA on CPU reads past the edge if low, or the gradient's `span - 1 - low`, is negative.
        if all(isinstance(n, int) for n in (low, high, span)) and 0 <= low < span:
            pads.append((low, 0 if -axis.stride < high < 0 else high))
            lhs_dilation.append(axis.lhs_dilation)
        else:
            tiling[i] = (low, high, axis.lhs_dilation - 1)
            pads.append((0, 0))
            lhs_dilation.append(1)

    strides = [axis.stride for axis in axes]
    rhs_dilation = [axis.rhs_dilation for axis in axes]
    tiled = _pad(_pad(lhs, filling), tiling)
    try:
        result = lax.conv_general_dilated(
            tiled, rhs, strides, pads, lhs_dilation, rhs_dilation, layout, **options
        )
    except (TypeError, ValueError) as error:  # The shapes are known to fit, so it is an option.
        raise ValueError(f"{function}: JAX does not accept {options}. {error}") from None
    return _pad(result, cropping)


def _count(count: Dim, spacing: int) -> Dim:
    """Return `max(count, 1)`, spelled as JAX will when it counts positions `spacing` apart.

    A count of at least 1 spares JAX's shape rules their special case for an empty axis. The
    spelling matters under a constraint such as `mod(t, 2) == 0`, where JAX turns `2*(t // 2)` into
    `t` and so gets another expression back.
    """
    return max_dim((max_dim(count, 1) - 1) * spacing // spacing + 1, 1)


def _pad(x: jax.Array, amounts: Sequence[tuple[Dim, Dim, Dim]]) -> jax.Array:
    if all(isinstance(n, int) and n == 0 for amount in amounts for n in amount):
        return x
    return lax.pad(x, jnp.zeros((), x.dtype), amounts)
