"""The shape rules of convolution and transposed convolution."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from shape_poly._compare import always, require
from shape_poly._dims import Dim, Shape, as_dim, scope_of
from shape_poly._shapes import as_array_shape, floor_divide
from shape_poly._window import Padding, as_pads, count_windows, dilated, per_axis

DimensionNumbers = lax.ConvDimensionNumbers | Sequence[str] | None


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
    lhs, rhs = _operand_shapes("conv", lhs_shape, rhs_shape)
    axes = _axes("conv", len(lhs), dimension_numbers)
    lhs, rhs = _take(lhs, axes.lhs_spec), _take(rhs, axes.rhs_spec)
    rank = len(lhs) - 2
    strides = per_axis("conv", "window_strides", window_strides, rank)
    lhs_dilation = per_axis("conv", "lhs_dilation", lhs_dilation, rank)
    spans = list(map(dilated, rhs[2:], per_axis("conv", "rhs_dilation", rhs_dilation, rank)))
    if isinstance(padding, str) and any(dilation != 1 for dilation in lhs_dilation):
        raise ValueError(
            f"conv: `padding` {padding!r} has no meaning with `lhs_dilation` {lhs_dilation}. "
            "Pass (low, high) pairs, or use `conv_transpose`."
        )
    pads = as_pads("conv", padding, lhs[2:], spans, strides)
    leading = _batch_and_features("conv", lhs, rhs, feature_group_count, batch_group_count)
    extents = _padded("conv", padding, lhs[2:], lhs_dilation, pads)
    return _place((*leading, *map(count_windows, extents, spans, strides)), axes.out_spec)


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
    name = "conv_transpose"
    lhs, rhs = _operand_shapes(name, lhs_shape, rhs_shape)
    rank = len(lhs) - 2
    if dimension_numbers is None:  # Channels last, as in NHWC and HWIO.
        data = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = lax.ConvDimensionNumbers(data, (rank + 1, rank, *range(rank)), data)
    axes = _axes(name, len(lhs), dimension_numbers)
    lhs, rhs = _take(lhs, axes.lhs_spec), _take(rhs, axes.rhs_spec)
    strides = per_axis(name, "strides", strides, rank)
    spans = list(map(dilated, rhs[2:], per_axis(name, "rhs_dilation", rhs_dilation, rank)))
    if _as_flag(
        "transpose_kernel", transpose_kernel
    ):  # The kernel is that of the forward conv, whose outputs are our inputs.
        groups = _group_count(name, "feature_group_count", feature_group_count)
        rhs = (rhs[1] * groups, _share(name, "kernel's output features", rhs[0], groups), *rhs[2:])
    leading = _batch_and_features(name, lhs, rhs, feature_group_count, 1)
    consistent = _as_flag("use_consistent_padding", use_consistent_padding)
    pads = _transposed_pads(padding, lhs[2:], spans, strides, consistent)
    extra = _output_padding(output_padding, rank)
    pads = [(low, high + more) for (low, high), more in zip(pads, extra, strict=True)]
    extents = _padded(name, padding, lhs[2:], strides, pads)
    return _place((*leading, *map(count_windows, extents, spans, [1] * rank)), axes.out_spec)


def _transposed_pads(
    padding: Any, sizes: Shape, spans: list[Dim], strides: Shape, of_forward_conv: bool
) -> list[tuple[Dim, Dim]]:
    """The padding of the dilated input. For a named padding, only the sum of a pair is meant."""
    if not isinstance(padding, str):
        pads = as_pads("conv_transpose", padding, sizes, spans, strides)
        if not of_forward_conv:
            return pads
        return [(k - 1 - low, k - 1 - high) for k, (low, high) in zip(spans, pads, strict=True)]
    if padding == "SAME":
        return [(0, k + s - 2) for k, s in zip(spans, strides, strict=True)]
    if padding == "VALID":
        return [(0, k + jax.core.max_dim(k, s) - 2) for k, s in zip(spans, strides, strict=True)]
    raise ValueError(
        f"conv_transpose: `padding` must be 'VALID', 'SAME' or (low, high) pairs, got {padding!r}."
    )


def _as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer):
        raise TypeError(f"conv_transpose: `{name}` must be True or False, got {value!r}.")
    return bool(value)


def _output_padding(value: Any, rank: int) -> Shape:
    complaint = (
        f"conv_transpose: `output_padding` must be an integer of at least 0, or {rank} of them, "
        f"got {value!r}."
    )
    is_sequence = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    try:
        amounts = tuple(map(as_dim, value if is_sequence else [value] * rank))
    except TypeError as error:
        raise TypeError(f"{complaint} {error}") from None
    if len(amounts) != rank or not all(always(amount, ">=", 0) for amount in amounts):
        raise ValueError(complaint)
    return amounts


def _operand_shapes(function: str, lhs: Sequence[Dim], rhs: Sequence[Dim]) -> tuple[Shape, Shape]:
    lhs, rhs = as_array_shape(lhs), as_array_shape(rhs)
    scope_of(*lhs, *rhs)
    if len(lhs) != len(rhs) or len(lhs) < 2:
        raise ValueError(
            f"{function}: `lhs` and `rhs` must have the same rank, of at least 2, got the shapes "
            f"{lhs} and {rhs}. The input needs a batch axis and a feature axis."
        )
    return lhs, rhs


def _axes(function: str, rank: int, numbers: Any) -> lax.ConvDimensionNumbers:
    complaint = (
        f"{function}: `dimension_numbers` must be three permutations of {rank} axes, such as "
        f"('NHWC', 'HWIO', 'NHWC') for 4, got {numbers!r}."
    )
    try:
        axes = lax.conv_dimension_numbers((1,) * rank, (1,) * rank, numbers)
    except TypeError as error:
        raise ValueError(f"{complaint} {error}") from None
    if any(sorted(spec) != list(range(rank)) for spec in axes):
        raise ValueError(complaint)
    return axes


def _batch_and_features(
    function: str, lhs: Shape, rhs: Shape, feature_groups: Any, batch_groups: Any
) -> tuple[Dim, Dim]:
    """The result's first two sizes, for operands in the orders NC... and OI..."""
    feature_groups = _group_count(function, "feature_group_count", feature_groups)
    batch_groups = _group_count(function, "batch_group_count", batch_groups)
    if not (always(feature_groups, "==", 1) or always(batch_groups, "==", 1)):
        raise ValueError(
            f"{function}: at most one of `feature_group_count` and `batch_group_count` may be "
            f"above 1, got {feature_groups} and {batch_groups}."
        )
    require(
        _share(function, "input features", lhs[1], feature_groups),
        "==",
        rhs[1],
        f"{function}: the input features of `lhs`, {lhs[1]}, must equal those of the kernel "
        f"`rhs`, {rhs[1]}, times `feature_group_count`, {feature_groups}.",
    )
    _share(function, "output features", rhs[0], feature_groups)
    _share(function, "output features", rhs[0], batch_groups, "batch_group_count")
    return _share(function, "batch", lhs[0], batch_groups, "batch_group_count"), rhs[0]


def _group_count(function: str, name: str, value: Any) -> Dim:
    complaint = f"{function}: `{name}` must be a positive integer, got {value!r}."
    try:
        count = as_dim(value)
    except TypeError as error:
        raise TypeError(f"{complaint} {error}") from None
    require(count, ">=", 1, complaint)
    return count


def _share(
    function: str, what: str, size: Dim, count: Dim, name: str = "feature_group_count"
) -> Dim:
    """One group's share of `size`."""
    share = floor_divide(size, count)
    complaint = f"{function}: the {what}, {size}, must be divisible by `{name}`, {count}."
    require(share * count, "==", size, complaint)
    return share


def _padded(
    function: str, padding: Padding, sizes: Shape, dilations: Shape, pads: list[tuple[Dim, Dim]]
) -> list[Dim]:
    extents = [dilated(n, d) + sum(pad) for n, d, pad in zip(sizes, dilations, pads, strict=True)]
    if not isinstance(padding, str):
        for extent in extents:
            complaint = (
                f"{function}: the negative `padding` {padding!r} removes more than there is of the "
                f"input, whose spatial shape is {sizes}."
            )
            require(extent, ">=", 0, complaint)
    return extents


def _take(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _place(sizes: Shape, axes: Sequence[int]) -> Shape:
    """The inverse of `_take`."""
    return tuple(sizes[axes.index(axis)] for axis in range(len(axes)))
