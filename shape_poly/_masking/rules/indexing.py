"""Primitives whose positions are data. They clamp or drop an index by the true sizes."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from shape_poly._masking.buffers import Offset, as_int32, fit, place, window
from shape_poly._masking.interpreter import Step, rule
from shape_poly._masking.padded import Frame, Padded
from shape_poly._masking.sizes import Extent, buffer, buffers, most, varies

Mode = lax.GatherScatterMode


def _clamped(frame: Frame, x: Padded, sizes: Sequence[Extent], starts: Sequence[Padded]) -> Any:
    """The offsets of a window of `sizes`, moved so that it lies within `x`."""
    lasts = [length - size for length, size in zip(x.shape, sizes, strict=True)]
    return [
        Offset(lax.clamp(np.int32(0), as_int32(start.array), frame.value(last)), 0, most(last))
        if last != 0
        else 0
        for start, last in zip(starts, lasts, strict=True)
    ]


@rule("dynamic_slice")
def _dynamic_slice(step: Step, x: Padded, *starts: Padded, slice_sizes: Sequence[Extent]) -> Any:
    return window(x.array, _clamped(step.frame, x, slice_sizes, starts), step.buffer)


@rule("dynamic_update_slice")
def _dynamic_update_slice(step: Step, x: Padded, update: Padded, *starts: Padded) -> Any:
    offsets, array = _clamped(step.frame, x, update.shape, starts), update.array
    if partial := [axis for axis in update.varying() if update.shape[axis] is not x.shape[axis]]:
        array = lax.select(update.valid(partial), array, window(x.array, offsets, array.shape))
    return place(x.array, array, offsets)


def _limits(frame: Frame, lasts: Sequence[Extent], shape: Sequence[Any]) -> Any:
    """The last allowed start for each component of an index, in the indices' shape."""
    vector = jnp.stack([frame.value(last) for last in lasts])
    return lax.broadcast_in_dim(vector, shape, [len(shape) - 1])


@rule("gather", keeps=["fill_value", "unique_indices", "indices_are_sorted"])
def _gather(
    step: Step,
    x: Padded,
    indices: Padded,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[Extent],
    mode: Mode,
) -> Any:
    lasts = {axis: x.shape[axis] - slice_sizes[axis] for axis in dimension_numbers.start_index_map}
    array, index = x.array, indices.array
    if varies(*slice_sizes):  # XLA would move a window that passes the end of the buffer.
        ends = (max_dim(most(lasts.get(a, 0)), 0) + buffer(n) for a, n in enumerate(slice_sizes))
        array = fit(array, [*map(max_dim, array.shape, ends)])
    if any(varies(x.shape[axis], slice_sizes[axis]) for axis in lasts):
        index = as_int32(index)
        limits = _limits(step.frame, [*lasts.values()], index.shape)
        index = jnp.where(index <= limits, index, -1 if mode == Mode.FILL_OR_DROP else limits)
    return step.bind(
        array,
        index,
        slice_sizes=buffers(slice_sizes),
        mode=Mode.CLIP if mode == Mode.PROMISE_IN_BOUNDS else mode,
        unique_indices=False,
        indices_are_sorted=False,
    )


@rule(
    *("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"),
    keeps=["update_jaxpr", "update_consts", "unique_indices", "indices_are_sorted"],
)
def _scatter(
    step: Step, x: Padded, indices: Padded, updates: Padded, *, dimension_numbers: Any, mode: Mode
) -> Any:
    frame, numbers = step.frame, dimension_numbers
    unit_axes = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window_axes = (axis for axis in range(x.ndim) if axis not in unit_axes)
    windows = dict(zip(window_axes, numbers.update_window_dims, strict=True))
    sizes = [updates.shape[windows[axis]] if axis in windows else 1 for axis in range(x.ndim)]
    indexed = numbers.scatter_dims_to_operand_dims
    # The junk of a window that spans its axis lands in junk. That of these would not.
    partial = [a for a in windows if varies(sizes[a]) and sizes[a] is not x.shape[a]]
    if not (partial or indices.varying() or x.varying(indexed)):
        return step.bind(x.array, indices.array, updates.array)

    # Each element along a partial window gets an index of its own, which can be dropped.
    whole = {axis: source for axis, source in windows.items() if axis not in partial}
    batch = [axis for axis in range(updates.ndim) if axis not in whole.values()]
    kept = [i for i, axis in enumerate(batch) if axis not in windows.values()]
    shape = buffers([updates.shape[axis] for axis in batch])
    components, keep = {}, [frame.hold(None, [updates.shape[axis] for axis in batch]).valid()]
    for i, axis in enumerate(indexed):
        start = lax.index_in_dim(as_int32(indices.array), i, -1, keepdims=False)
        start, last = (
            lax.broadcast_in_dim(start, shape, kept),
            frame.value(x.shape[axis] - sizes[axis]),
        )
        components[axis] = lax.clamp(np.int32(0), start, last)
        keep += [] if mode == Mode.CLIP else [components[axis] == start]
    for axis in partial:
        within = lax.broadcasted_iota(np.int32, shape, batch.index(windows[axis]))
        components[axis] = components[axis] + within if axis in components else within
    inserted, array = sorted([*numbers.inserted_window_dims, *partial]), x.array
    if not components:  # Without an index, nothing could be dropped.
        components, array = {x.ndim: jnp.zeros(shape, np.int32)}, array[..., None]
        inserted.append(x.ndim)
    is_kept = functools.reduce(lax.bitwise_and, keep)
    result = step.bind(
        array,
        jnp.stack([jnp.where(is_kept, index, -1) for index in components.values()], -1),
        updates.array,
        dimension_numbers=numbers._replace(
            update_window_dims=tuple(whole.values()),
            inserted_window_dims=tuple(inserted),
            scatter_dims_to_operand_dims=tuple(components),
            scatter_indices_batching_dims=tuple(
                kept[axis] for axis in numbers.scatter_indices_batching_dims
            ),
        ),
        mode=Mode.FILL_OR_DROP,
        unique_indices=False,
        indices_are_sorted=False,
    )
    return result if array is x.array else result[..., 0]
