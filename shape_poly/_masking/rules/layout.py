"""Primitives that move elements. Where their places depend on the sizes, so do the offsets."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax import lax

from shape_poly._masking.buffers import (
    as_int32,
    dtype_of,
    fit,
    fit_axis,
    is_key,
    pad,
    place,
    replaced,
    scalar,
    take,
    window,
)
from shape_poly._masking.interpreter import NoRuleError, Step, rule
from shape_poly._masking.padded import Frame, Padded
from shape_poly._masking.sizes import Extent, TrueShape, buffer, buffers, most, varies


def _moved(step: Step, array: Any, x: Padded, sources: Sequence[int | None]) -> Padded:
    """A result whose axes are these of `x`, with what is known of their junk."""
    result = step.frame.hold(array, step.shape)
    result.junk = {new: x.junk[old] for new, old in enumerate(sources) if old in x.junk}
    return result


@rule("broadcast_in_dim")
def _broadcast(step: Step, x: Padded, *, shape: Any, broadcast_dimensions: Sequence[int]) -> Any:
    sources = dict(zip(broadcast_dimensions, itertools.count()))
    array = step.bind(x.array, shape=step.buffer)
    return _moved(step, array, x, [*map(sources.get, range(len(shape)))])


@rule("transpose")
def _transpose(step: Step, x: Padded, *, permutation: Sequence[int]) -> Any:
    return _moved(step, step.bind(x.array), x, permutation)


@rule("squeeze")
def _squeeze(step: Step, x: Padded, *, dimensions: Sequence[int]) -> Any:
    return _moved(step, step.bind(x.array), x, [a for a in range(x.ndim) if a not in dimensions])


@rule("stack", "unstack", keeps=["axis"])
def _stack(step: Step, *operands: Padded) -> Any:
    return step.bind(*(x.array for x in operands))


@rule("slice")
def _slice(step: Step, x: Padded, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    strides = strides or (1,) * x.ndim
    if varies(*strides):
        array = x.array
        for axis, (start, stride) in enumerate(zip(start_indices, strides, strict=True)):
            steps = lax.iota(np.int32, step.buffer[axis]) * step.frame.value(stride)
            array = take(array, steps + step.frame.value(start), axis)
        return array
    spans = [length * stride for length, stride in zip(step.buffer, strides, strict=True)]
    part = window(x.array, [*map(step.frame.offset, start_indices)], spans)
    return lax.slice(part, (0,) * x.ndim, spans, strides) if set(strides) - {1} else part


@rule("split")
def _split(step: Step, x: Padded, *, sizes: Sequence[Extent], axis: int) -> Any:
    if not varies(*sizes):
        return step.bind(x.array)
    starts = map(step.frame.offset, itertools.accumulate(sizes[:-1], initial=0))
    return [
        window(x.array, replaced((0,) * x.ndim, axis, start), buffers(shape))
        for start, shape in zip(starts, step.shapes, strict=True)
    ]


@rule("concatenate")
def _concatenate(step: Step, *operands: Padded, dimension: int) -> Any:
    sizes = [x.shape[dimension] for x in operands]
    count = next((i + 1 for i, size in enumerate(sizes) if varies(size)), len(sizes))
    array = fit(step.bind(*(x.array for x in operands[:count])), step.buffer)
    starts = [*itertools.accumulate(sizes[:-1], initial=0)]
    for x, start in zip(operands[count:], starts[count:], strict=True):
        # Each part overwrites the junk of those before it.
        array = place(array, x.array, replaced((0,) * x.ndim, dimension, step.frame.offset(start)))
    return array


@rule("pad")
def _pad(step: Step, x: Padded, value: Padded, *, padding_config: Any) -> Any:
    if not varies(*x.shape, *itertools.chain(*padding_config)):
        return step.bind(x.array, value.array)
    if is_key(x.dtype):
        raise NoRuleError("it pads random keys")
    array = x.filled(
        _as_number(value), [a for a, (_, high, _) in enumerate(padding_config) if _may_add(high)]
    )
    for axis, (*_, interior) in enumerate(padding_config):
        array = dilate(step.frame, array, axis, interior + 1, value.array)
    starts = [step.frame.offset(-low) for low, _, _ in padding_config]
    return window(array, starts, step.buffer, value.array)


def _as_number(value: Padded) -> Any:
    """A scalar that is known to be +0 as the number 0, which junk may be known to hold."""
    is_known = isinstance(value.array, int | float | np.ndarray | np.generic)
    return 0 if is_known and not any(np.asarray(value.array).tobytes()) else value.array


def _may_add(padding: Extent) -> bool:
    return not isinstance(bound := most(padding), int | np.integer) or int(bound) > 0


def dilate(frame: Frame, array: Any, axis: int, factor: Extent, value: Any) -> Any:
    """`array` with `factor - 1` copies of `value` between the neighbours along an axis."""
    shape = np.shape(array)
    if not varies(factor):
        return pad(array, value, replaced([(0, 0, 0)] * len(shape), axis, (0, 0, factor - 1)))
    positions = lax.iota(np.int32, shape[axis] * buffer(factor))
    index, rest = positions // frame.value(factor), positions % frame.value(factor)
    spread = take(array, index, axis)
    is_element = (rest == 0) & (index < as_int32(shape[axis]))
    filler = lax.broadcast(scalar(value, dtype_of(array)), spread.shape)
    return lax.select(lax.broadcast_in_dim(is_element, spread.shape, [axis]), spread, filler)


@rule("rev")
def _reverse(step: Step, x: Padded, *, dimensions: Sequence[int]) -> Any:
    array = step.bind(x.array, dimensions=tuple(a for a in dimensions if not x.varying([a])))
    for axis in x.varying(dimensions):
        last = step.frame.value(x.shape[axis] - 1)
        array = take(array, last - lax.iota(np.int32, step.buffer[axis]), axis)
    return array


@rule("tile")
def _tile(step: Step, x: Padded, *, reps: Sequence[Extent]) -> Any:
    fixed = tuple(1 if varies(size) else buffer(n) for size, n in zip(x.shape, reps, strict=True))
    array = x.array if all(n == 1 for n in fixed) else step.bind(x.array, reps=fixed)
    for axis in x.varying(axis for axis, count in enumerate(reps) if count != 1):
        period = lax.max(step.frame.value(x.shape[axis]), np.int32(1))
        array = take(array, lax.rem(lax.iota(np.int32, step.buffer[axis]), period), axis)
    return array


@rule("reshape")
def _reshape(step: Step, x: Padded, *, new_sizes: Any, dimensions: Sequence[int] | None) -> Any:
    if dimensions is not None:
        x = step.frame.hold(lax.transpose(x.array, dimensions), [x.shape[a] for a in dimensions])
    if 0 in step.shape or 0 in x.shape:
        return lax.full(step.buffer, 0, x.dtype)
    old, new = ([size for size in shape if size != 1] for shape in (x.shape, step.shape))
    array, axis = lax.reshape(x.array, buffers(old)), 0
    for before, after in _groups(old, new):
        if before != after:
            array = flatten(step.frame, array, axis, before)
            array = unflatten(step.frame, array, axis, after)
        axis += len(after)
    return lax.reshape(array, step.buffer)


def _groups(old: list[Extent], new: list[Extent]) -> Iterator[tuple[TrueShape, TrueShape]]:
    """Cuts two shapes into the shortest runs of axes that have equal numbers of elements."""
    while old or new:
        ends = ((i, j) for i in range(1, len(old)) for j in range(1, len(new)))
        equal = (e for e in ends if math.prod(old[: e[0]]) == math.prod(new[: e[1]]))
        i, j = next(equal, (len(old), len(new)))
        yield tuple(old[:i]), tuple(new[:j])
        old, new = old[i:], new[j:]


def _last_varying(shape: TrueShape) -> int:
    return max((axis for axis, size in enumerate(shape) if varies(size)), default=0)


def flatten(frame: Frame, array: Any, axis: int, shape: TrueShape) -> Any:
    """Merges the axes of this true `shape`, from `axis` on, into one whose junk is at its end."""
    before, after = array.shape[:axis], array.shape[axis + len(shape) :]
    if count := _last_varying(shape):
        outer, inner = shape[: count + 1], math.prod(buffers(shape[count + 1 :]))
        rest, index, stride = lax.iota(np.int32, buffer(math.prod(outer))), np.int32(0), 1
        for size in outer[:0:-1]:
            divisor = lax.max(frame.value(size), np.int32(1))
            index += lax.rem(rest, divisor) * as_int32(stride)
            rest, stride = lax.div(rest, divisor), stride * buffer(size)
        rows = lax.reshape(array, (*before, math.prod(buffers(outer)), inner, *after))
        array = take(rows, index + rest * as_int32(stride), axis)
    length = math.prod(array.shape[axis : array.ndim - len(after)])
    return lax.reshape(array, (*before, length, *after))


def unflatten(frame: Frame, array: Any, axis: int, shape: TrueShape) -> Any:
    """Splits an axis whose junk is at its end into axes of this true `shape`."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    count = _last_varying(shape)
    width = math.prod(buffers(shape[count:]))  # of a row, whose junk is at its end too
    if count:
        starts, stride = np.int32(0), math.prod(shape[count:])
        for outer in reversed(range(count)):
            positions = lax.broadcasted_iota(np.int32, buffers(shape[:count]), outer)
            starts, stride = starts + positions * frame.value(stride), stride * shape[outer]
        array = take(fit_axis(array, axis, array.shape[axis] + width), starts, axis, width)
    else:
        array = fit_axis(array, axis, width)
    return lax.reshape(array, (*before, *buffers(shape), *after))
