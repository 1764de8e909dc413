"""Checks a conv's arguments, and works out where its windows lie.

`jaxdist.conv` imports this module, so that the op and its shape rule cannot disagree.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from jax import lax
from jax.core import Tracer, max_dim, min_dim

from shape_poly._rules.compare import always, require
from shape_poly._rules.conversions import as_dim
from shape_poly._rules.shapes import as_array_shape, floor_divide
from shape_poly._rules.window import Padding, as_pads, count_windows, dilated, per_axis
from shape_poly._tracing.dims import Dim, Shape, scope_of

DimensionNumbers = lax.ConvDimensionNumbers | Sequence[str] | None


class WindowAxis(NamedTuple):
    """One spatial axis. The input is dilated, then padded by `low` and `high`."""

    size: Dim
    low: Dim
    high: Dim
    span: Dim  # of the dilated kernel
    stride: int
    lhs_dilation: int
    rhs_dilation: int


class ConvGeometry(NamedTuple):
    shape: Shape  # of the result
    layout: lax.ConvDimensionNumbers
    axes: list[WindowAxis]


def conv_geometry(
    lhs_shape: Sequence[Dim],
    rhs_shape: Sequence[Dim],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None,
    rhs_dilation: Sequence[int] | None,
    dimension_numbers: DimensionNumbers,
    feature_group_count: int,
    batch_group_count: int,
) -> ConvGeometry:
    name = "conv"
    lhs, rhs = _operand_shapes(name, lhs_shape, rhs_shape)
    layout = _layout(name, len(lhs), dimension_numbers)
    lhs, rhs = _take(lhs, layout.lhs_spec), _take(rhs, layout.rhs_spec)
    rank = len(lhs) - 2
    strides = per_axis(name, "window_strides", window_strides, rank)
    lhs_dilation = per_axis(name, "lhs_dilation", lhs_dilation, rank)
    rhs_dilation = per_axis(name, "rhs_dilation", rhs_dilation, rank)
    spans = list(map(dilated, rhs[2:], rhs_dilation))
    if isinstance(padding, str) and any(dilation != 1 for dilation in lhs_dilation):
        raise ValueError(
            f"conv: `padding` {padding!r} has no meaning with `lhs_dilation` {lhs_dilation}. "
            "Pass (low, high) pairs, or use `conv_transpose`."
        )
    pads = as_pads(name, padding, lhs[2:], spans, strides)
    leading = _batch_and_features(name, lhs, rhs, feature_group_count, batch_group_count)
    axes = [
        WindowAxis(lhs[2 + i], low, high, spans[i], strides[i], lhs_dilation[i], rhs_dilation[i])
        for i, (low, high) in enumerate(pads)
    ]
    return _geometry(name, padding, layout, leading, axes)


def conv_transpose_geometry(
    lhs_shape: Sequence[Dim],
    rhs_shape: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Sequence[int] | None,
    dimension_numbers: DimensionNumbers,
    transpose_kernel: bool,
    use_consistent_padding: bool,
    output_padding: int | Sequence[int],
    feature_group_count: int,
) -> ConvGeometry:
    """A transposed conv as a conv of stride 1, whose input is dilated by `strides`."""
    name = "conv_transpose"
    lhs, rhs = _operand_shapes(name, lhs_shape, rhs_shape)
    rank = len(lhs) - 2
    if dimension_numbers is None:  # Channels last, as in NHWC and HWIO.
        data = (0, rank + 1, *range(1, rank + 1))
        dimension_numbers = lax.ConvDimensionNumbers(data, (rank + 1, rank, *range(rank)), data)
    layout = _layout(name, len(lhs), dimension_numbers)
    lhs, rhs = _take(lhs, layout.lhs_spec), _take(rhs, layout.rhs_spec)
    strides = per_axis(name, "strides", strides, rank)
    rhs_dilation = per_axis(name, "rhs_dilation", rhs_dilation, rank)
    spans = list(map(dilated, rhs[2:], rhs_dilation))
    if _as_flag("transpose_kernel", transpose_kernel):
        # The kernel is that of the forward conv, whose outputs are our inputs.
        groups = _group_count(name, "feature_group_count", feature_group_count)
        rhs = (rhs[1] * groups, _share(name, "kernel's output features", rhs[0], groups), *rhs[2:])
    leading = _batch_and_features(name, lhs, rhs, feature_group_count, 1)
    consistent = _as_flag("use_consistent_padding", use_consistent_padding)
    pads = _transposed_pads(padding, lhs[2:], spans, strides, consistent)
    extra = _output_padding(output_padding, rank)
    axes = [
        WindowAxis(lhs[2 + i], low, high + extra[i], spans[i], 1, strides[i], rhs_dilation[i])
        for i, (low, high) in enumerate(pads)
    ]
    return _geometry(name, padding, layout, leading, axes)


def _transposed_pads(
    padding: Any, sizes: Shape, spans: list[Dim], strides: Shape, of_forward_conv: bool
) -> list[tuple[Dim, Dim]]:
    """The padding of the dilated input."""
    if not isinstance(padding, str):
        pads = as_pads("conv_transpose", padding, sizes, spans, strides)
        if not of_forward_conv:
            return pads
        return [(k - 1 - low, k - 1 - high) for k, (low, high) in zip(spans, pads, strict=True)]
    if padding == "SAME":
        lows = [min_dim(k - 1, (k + s - 1) // 2) for k, s in zip(spans, strides, strict=True)]
        return [(low, k + s - 2 - low) for low, k, s in zip(lows, spans, strides, strict=True)]
    if padding == "VALID":
        return [(k - 1, max_dim(k, s) - 1) for k, s in zip(spans, strides, strict=True)]
    raise ValueError(
        f"conv_transpose: `padding` must be 'VALID', 'SAME' or (low, high) pairs, got {padding!r}."
    )


def _as_flag(name: str, value: Any) -> bool:
    is_scalar = not isinstance(value, Tracer) and getattr(value, "ndim", 0) == 0
    if not (isinstance(value, Integral) or (is_scalar and value in (0, 1))):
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


def _layout(function: str, rank: int, numbers: Any) -> lax.ConvDimensionNumbers:
    complaint = (
        f"{function}: `dimension_numbers` must be three permutations of {rank} axes, such as "
        f"('NHWC', 'HWIO', 'NHWC') for 4, got {numbers!r}."
    )
    try:
        layout = lax.conv_dimension_numbers((1,) * rank, (1,) * rank, numbers)
    except TypeError as error:
        raise ValueError(f"{complaint} {error}") from None
    if any(sorted(spec) != list(range(rank)) for spec in layout):
        raise ValueError(complaint)
    return layout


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


def _geometry(
    function: str,
    padding: Padding,
    layout: lax.ConvDimensionNumbers,
    leading: tuple[Dim, Dim],
    axes: list[WindowAxis],
) -> ConvGeometry:
    counts = []
    for axis in axes:
        extent = dilated(axis.size, axis.lhs_dilation) + axis.low + axis.high
        if not isinstance(padding, str):
            complaint = (
                f"{function}: the negative `padding` {padding!r} removes more than there is of the "
                f"input, whose spatial shape is {tuple(axis.size for axis in axes)}."
            )
            require(extent, ">=", 0, complaint)
        counts.append(count_windows(extent, axis.span, axis.stride))
    sizes = dict(zip(layout.out_spec, (*leading, *counts), strict=True))
    return ConvGeometry(tuple(sizes[axis] for axis in sorted(sizes)), layout, axes)


def _take(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in axes)
