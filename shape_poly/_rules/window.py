"""Sliding windows: the shape rule of pooling, and what the conv rules share with it."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import jax

from shape_poly._proof.clamps import without_redundant_clamps
from shape_poly._rules.compare import always, require
from shape_poly._rules.conversions import as_dim, as_shape
from shape_poly._rules.shapes import as_array_shape, floor_divide
from shape_poly._tracing.dims import Dim, Shape, scope_of
from shape_poly._tracing.trees import constraints_of, dim_of, tree_of

Padding: TypeAlias = str | Sequence[tuple[Dim, Dim]]


def reduce_window_shape(
    shape: Sequence[Dim],
    window_dimensions: Sequence[Dim],
    window_strides: Sequence[int] | None,
    padding: Padding,
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of `lax.reduce_window`'s result. A window that does not fit gives a size of 0.

    Args:
        shape: The operand's shape.
        window_dimensions: The window's size on each axis.
        window_strides: The step between windows on each axis.
        padding: `"VALID"`, `"SAME"`, `"SAME_LOWER"`, or `(low, high)` for each axis.
        base_dilation: The spacing of the operand's elements on each axis.
        window_dilation: The spacing of the window's elements on each axis.

    Examples:
        >>> from shape_poly import parse_spec, reduce_window_shape
        >>> reduce_window_shape(parse_spec("h, 3", (8, 3)), (2, 1), (2, 1), "VALID")
        (floordiv(h, 2), 3)
    """
    name, shape = "reduce_window", as_array_shape(shape)
    rank = len(shape)
    window = per_axis(name, "window_dimensions", as_shape(window_dimensions), rank)
    strides = per_axis(name, "window_strides", window_strides, rank)
    base_dilation = per_axis(name, "base_dilation", base_dilation, rank)
    window_dilation = per_axis(name, "window_dilation", window_dilation, rank)
    scope_of(*shape, *window)
    spans = list(map(dilated, window, window_dilation))
    pads = as_pads(name, padding, shape, spans, strides)  # As in JAX, SAME ignores base dilation.
    if isinstance(padding, str) and any(dilation != 1 for dilation in base_dilation):
        pads = [(0, _clamp(low + high)) for low, high in pads]
    return tuple(
        count_windows(dilated(size, dilation) + low + high, span, stride)
        for size, dilation, (low, high), span, stride in zip(
            shape, base_dilation, pads, spans, strides, strict=True
        )
    )


def per_axis(function: str, name: str, values: Any, rank: int) -> Shape:
    """One positive size for each of `rank` axes; None stands for ones."""
    complaint = f"{function}: `{name}` must be {rank} positive integers, got {values!r}."
    try:
        sizes = (1,) * rank if values is None else as_shape(values)
    except TypeError as error:
        raise TypeError(f"{complaint} {error}") from None
    require(len(sizes), "==", rank, complaint)
    for size in sizes:
        require(size, ">=", 1, complaint)
    return sizes


def as_pads(
    function: str, padding: Any, sizes: Sequence[Dim], spans: Sequence[Dim], strides: Sequence[Dim]
) -> list[tuple[Dim, Dim]]:
    """`(low, high)` for each axis. A negative `high` crops what no window reads."""
    mode = padding.upper() if isinstance(padding, str) else None
    if mode == "VALID":
        return [(0, 0)] * len(sizes)
    if mode in ("SAME", "SAME_LOWER"):
        return [_same_pad(mode, *axis) for axis in zip(sizes, spans, strides, strict=True)]
    complaint = (
        f"{function}: `padding` must be 'VALID', 'SAME', 'SAME_LOWER' or {len(sizes)} pairs of "
        f"integers (low, high), got {padding!r}."
    )
    if mode is not None or not isinstance(padding, Iterable):
        raise ValueError(complaint)
    try:
        pads = [(as_dim(low), as_dim(high)) for low, high in padding]
    except (TypeError, ValueError):
        raise ValueError(complaint) from None
    require(len(pads), "==", len(sizes), complaint)
    return pads


def _same_pad(mode: str, size: Dim, span: Dim, stride: Dim) -> tuple[Dim, Dim]:
    total = (floor_divide(size + stride - 1, stride) - 1) * stride + span - size
    low = floor_divide(_clamp(total) + int(mode == "SAME_LOWER"), 2)
    return low, total - low


def dilated(size: Dim, dilation: Dim) -> Dim:
    """The extent of `size` elements that lie `dilation` apart."""
    return _clamp(dilation * (size - 1) + 1)


def count_windows(extent: Dim, span: Dim, stride: Dim) -> Dim:
    return _clamp(floor_divide(extent - span, stride) + 1)


def _clamp(size: Dim) -> Dim:
    """`max(size, 0)`, spelled with few clamps."""
    if always(size, ">=", 0):
        return size
    scope, tree = scope_of(size), tree_of(size)
    shorter = without_redundant_clamps("max", tree, 0, constraints_of(scope))
    return jax.core.max_dim(size, 0) if shorter == tree else _clamp(dim_of(shorter, scope))
