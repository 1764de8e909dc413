"""Convolution and transposed convolution."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from numbers import Integral, Number
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from jaxdist._arithmetic.conv.tiling import convolve_tiled
from jaxdist._core.checks import ArrayLike, as_array, describe, require_static
from shape_poly._rules.conv_geometry import (
    DimensionNumbers,
    Padding,
    conv_geometry,
    conv_transpose_geometry,
)

Keywords = tuple[tuple[str, Any], ...]  # hashable, to be a static argument

_FLAGS = ("transpose_kernel", "use_consistent_padding")


def conv(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: NamedSharding | PartitionSpec | None = None,
) -> jax.Array:
    """Convolve as `lax.conv_general_dilated` does, with a gradient that exports for every size.

    It fits Flax's hook: `nn.Conv(..., conv_general_dilated=jaxdist.conv)`.

    Args:
        lhs: The input, with a batch axis, a feature axis and any number of spatial axes.
        rhs: The kernel, of the same rank. It is not flipped.
        window_strides: The step between windows on each spatial axis.
        padding: `"VALID"`, `"SAME"`, `"SAME_LOWER"`, or `(low, high)` for each spatial axis. A
            negative amount crops.
        lhs_dilation: The spacing of the input's elements on each spatial axis.
        rhs_dilation: The spacing of the kernel's elements on each spatial axis.
        dimension_numbers: The layouts of input, kernel and result; by default channels first, as
            in `("NCHW", "OIHW", "NCHW")`.
        feature_group_count: Splits the input and output features into independent groups.
        batch_group_count: Splits the batch and the output features into independent groups.
        precision: As for `lax.dot`.
        preferred_element_type: The result's dtype; by default that of the operands, promoted.
        out_sharding: The result's sharding under a mesh with explicit axes.

    Returns:
        An array of the shape that `shape_poly.conv_shape` gives.

    Examples:
        >>> import jaxdist
        >>> jaxdist.conv([[[1.0, 2, 3, 4, 5]]], [[[1.0, 1]]], [2], "SAME").tolist()
        [[[3.0, 7.0, 5.0]]]
    """
    windows = _static(
        "conv",
        window_strides=window_strides,
        padding=padding,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
        dimension_numbers=dimension_numbers,
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
    )
    options = _static(
        "conv",
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )
    return _conv(*_operands("conv", lhs, rhs), windows, options)


def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    use_consistent_padding: bool = False,
    *,
    output_padding: int | Sequence[int] = 0,
    feature_group_count: int = 1,
) -> jax.Array:
    """Convolve with fractional strides as `lax.conv_transpose` does, with groups too.

    For PyTorch's `conv_transpose2d`, pass the layouts `("NCHW", "OIHW", "NCHW")`,
    `transpose_kernel=True` and `use_consistent_padding=True`.

    Args:
        lhs: The input, with a batch axis, a feature axis and any number of spatial axes.
        rhs: The kernel, of the same rank.
        strides: How far apart the input's elements are set on each spatial axis.
        padding: `"VALID"` or `"SAME"`, meaning the forward conv's, or `(low, high)` for each
            spatial axis.
        rhs_dilation: The spacing of the kernel's elements on each spatial axis.
        dimension_numbers: The layouts of input, kernel and result; by default channels last, as
            in `("NHWC", "HWIO", "NHWC")`.
        transpose_kernel: Whether `rhs` is the forward conv's kernel, to be flipped and to have its
            input and output features swapped.
        precision: As for `lax.dot`.
        preferred_element_type: The result's dtype; by default that of the operands, promoted.
        use_consistent_padding: Whether pairs in `padding` are the forward conv's, rather than the
            padding of the spread-out input.
        output_padding: More positions at the high end: one number, or one for each spatial axis.
        feature_group_count: Splits the input and output features into independent groups.

    Returns:
        An array of the shape that `shape_poly.conv_transpose_shape` gives.

    Examples:
        >>> import jax.numpy as jnp, jaxdist
        >>> x = jnp.array([1.0, 2.0]).reshape(1, 2, 1)
        >>> jaxdist.conv_transpose(x, jnp.ones((3, 1, 1)), [2], "VALID").ravel().tolist()
        [1.0, 1.0, 3.0, 2.0, 2.0]
    """
    name = "conv_transpose"
    windows = _static(
        name,
        strides=strides,
        padding=padding,
        rhs_dilation=rhs_dilation,
        dimension_numbers=dimension_numbers,
        transpose_kernel=transpose_kernel,
        use_consistent_padding=use_consistent_padding,
        output_padding=output_padding,
        feature_group_count=feature_group_count,
    )
    options = _static(name, precision=precision, preferred_element_type=preferred_element_type)
    return _conv_transpose(*_operands(name, lhs, rhs), windows, options)


def _static(function: str, **arguments: Any) -> Keywords:
    def freeze(name: str, value: Any) -> Any:
        require_static(function, name, value)
        if hasattr(value, "tolist") and not isinstance(value, type):
            value = value.tolist()
        if type(value) in (tuple, list, range):
            return tuple(freeze(name, item) for item in value)
        if isinstance(value, lax.ConvDimensionNumbers):
            return lax.ConvDimensionNumbers(*(freeze(name, spec) for spec in value))
        # To jit's cache, 2.0 is 2 and True is 1, so a check inside `jit` might never see them.
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        if isinstance(value, Number) and not is_integer and name not in _FLAGS:
            raise TypeError(
                f"{function}: `{name}` cannot hold {value!r}. A size must be an integer."
            )
        if not isinstance(value, Hashable):
            raise TypeError(f"{function}: `{name}` cannot be {describe(value)}. Pass a tuple.")
        return value

    return tuple((name, freeze(name, value)) for name, value in arguments.items())


def _operands(function: str, lhs: Any, rhs: Any) -> tuple[jax.Array, jax.Array]:
    def convert(name: str, value: Any) -> jax.Array:
        is_complex = hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.complexfloating)
        return jnp.asarray(value) if is_complex else as_array(function, name, value)

    return convert("lhs", lhs), convert("rhs", rhs)


@partial(jax.jit, static_argnums=(2, 3))
def _conv(lhs: jax.Array, rhs: jax.Array, windows: Keywords, options: Keywords) -> jax.Array:
    given = dict(windows)
    geometry = conv_geometry(lhs.shape, rhs.shape, **given)
    groups = {name: given[name] for name in ("feature_group_count", "batch_group_count")}
    return convolve_tiled("conv", lhs, rhs, geometry, **groups, **dict(options))


@partial(jax.jit, static_argnums=(2, 3))
def _conv_transpose(
    lhs: jax.Array, rhs: jax.Array, windows: Keywords, options: Keywords
) -> jax.Array:
    given = dict(windows)
    geometry = conv_transpose_geometry(lhs.shape, rhs.shape, **given)
    groups = given["feature_group_count"]
    if given["transpose_kernel"]:
        rhs = _transposed_kernel(rhs, geometry.layout, groups)
    return convolve_tiled(
        "conv_transpose", lhs, rhs, geometry, feature_group_count=groups, **dict(options)
    )


def _transposed_kernel(rhs: jax.Array, layout: lax.ConvDimensionNumbers, groups: int) -> jax.Array:
    """Flip the kernel, and swap input and output features within each group."""
    features = layout.rhs_spec[:2]
    kernel = jnp.moveaxis(lax.rev(rhs, layout.rhs_spec[2:]), features, (0, 1))
    outputs, inputs, *window = kernel.shape
    kernel = kernel.reshape(groups, outputs // groups, inputs, *window).swapaxes(1, 2)
    kernel = kernel.reshape(groups * inputs, outputs // groups, *window)
    return jnp.moveaxis(kernel, (0, 1), features)
