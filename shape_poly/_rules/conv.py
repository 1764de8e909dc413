"""The shape rules of convolution and transposed convolution."""

from collections.abc import Sequence

import jax
from jax import lax

from shape_poly._rules.conv_geometry import (
    DimensionNumbers,
    Padding,
    conv_geometry,
    conv_transpose_geometry,
)
from shape_poly._tracing.dims import Dim, Shape


def conv_shape(
    lhs_shape: Sequence[Dim],
    rhs_shape: Sequence[Dim],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
) -> Shape:
    """The shape of `lax.conv_general_dilated`'s result, from its arguments' shapes.

    A kernel that is larger than the padded input gives a size of 0.

    Raises:
        ValueError: The arguments do not fit together, at some allowed sizes or at all of them.

    Examples:
        >>> from shape_poly import conv_shape, parse_spec
        >>> conv_shape(parse_spec("b, 3, t", (1, 3, 9)), (8, 3, 5), (2,), "SAME")
        (b, 8, floordiv(t + 1, 2))
    """
    return conv_geometry(
        lhs_shape,
        rhs_shape,
        window_strides,
        padding,
        lhs_dilation,
        rhs_dilation,
        dimension_numbers,
        feature_group_count,
        batch_group_count,
    ).shape


def conv_transpose_shape(
    lhs_shape: Sequence[Dim],
    rhs_shape: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: DimensionNumbers = None,
    transpose_kernel: bool = False,
    precision: lax.PrecisionLike = None,
    preferred_element_type: jax.typing.DTypeLike | None = None,
    use_consistent_padding: bool = False,
    *,
    output_padding: int | Sequence[int] = 0,
    feature_group_count: int = 1,
) -> Shape:
    """The shape of `jaxdist.conv_transpose`'s result, from its arguments' shapes.

    Raises:
        ValueError: The arguments do not fit together, at some allowed sizes or at all of them.

    Examples:
        >>> from shape_poly import conv_transpose_shape, parse_spec
        >>> conv_transpose_shape(parse_spec("b, t, 3", (1, 9, 3)), (4, 3, 8), (4,), "VALID")
        (b, 4*t, 8)
    """
    return conv_transpose_geometry(
        lhs_shape,
        rhs_shape,
        strides,
        padding,
        rhs_dilation,
        dimension_numbers,
        transpose_kernel,
        use_consistent_padding,
        output_padding,
        feature_group_count,
    ).shape
