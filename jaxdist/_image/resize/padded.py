"""The masking rules of `resize`: tables in which all junk has weight zero."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxdist._core.padding import buffer_lengths, true_length
from jaxdist._image.filters import Array
from jaxdist._image.resize import band, casts
from jaxdist._image.resize.band import Axis, Band, Table, window
from jaxdist._image.resize.conventions import pillow
from jaxdist._image.resize.coordinates import Line
from jaxdist._image.resize.passes import Plan, take
from shape_poly import Dim
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import buffer, least, most, varies

# An output that may be one pixel long may need every input as a tap. A CPU first tries tables for
# outputs that fill at least one part in this many of their buffer.
USUAL_SHORTFALL = 2


class _PaddedAxis:
    """The stages of one axis, shrinking and growing, of which the true sizes need at most one."""

    def __init__(self, step: Step, plan: Plan, stages: Sequence[Axis]):
        read = step.frame.bucket.read
        n_in, n_out = read(stages[0].n_in), read(stages[-1].n_out)
        self.axis, self.inputs, self.outputs = stages[0].position, buffer(n_in), buffer(n_out)
        self._last, self._count = true_length(step, n_in) - 1, true_length(step, n_out)
        self._plan, self._stages = plan, [_with_values(step, own) for own in stages]
        span, apart = read(stages[0].line.span), read(stages[0].line.steps)
        self._widest = Line(most(span), max_dim(least(apart), 1), 0)
        self._dtype = stages[0].dtype

    def copied_pixels(self) -> jax.Array | None:
        """Return the pixel of each output, if the rule copies pixels."""
        pixels = self._indices()
        for own in self._stages:
            if not (taps := self._taps(own, None)).copies:
                return None
            pixels = jnp.where(_is_needed(own), taps.first, pixels)
        return jnp.clip(pixels[0], 0, self._last).astype(np.int32)

    def table(self, stride: int | None) -> Table:
        """Return the table, for outputs that are at most `stride` pixels apart if that is given."""
        index = self._indices()
        rows = [self._rows(own, stride) for own in self._stages]
        first, width = index, 1
        for own, band_ in zip(self._stages, rows, strict=True):
            first, width = (
                jnp.where(_is_needed(own), band_.first, first),
                max_dim(width, band_.width),
            )
        first = jnp.clip(first, 0, self._last).astype(np.int32)
        pixels = window(first, min_dim(width, self.inputs))
        one = np.int32(2**pillow.FRACTION_BITS) if self._plan.fixed_point else self._dtype.type(1)
        weights = (pixels == index).astype(one.dtype) * one
        for own, band_ in zip(self._stages, rows, strict=True):
            weights = jnp.where(_is_needed(own), band_.weigh(pixels), weights)
        return Table(first, jnp.where(index < self._count, weights, 0))

    def usual_stride(self) -> int | None:
        """Return a stride that most sizes keep within, if it saves most of the taps."""
        own, widest = self._stages[0], self._widest
        if not (
            own.shrinks and all(isinstance(n, int) for n in (*widest, self.inputs, self.outputs))
        ):
            return None
        stride = USUAL_SHORTFALL * Line(self.inputs, self.outputs, 0).cover(1)
        widths = (self._taps(own, limit).width for limit in (stride, None))
        return stride if 2 * next(widths) < min(next(widths), self.inputs) else None

    def keeps_within(self, stride: int) -> jax.Array:
        span, steps, _ = self._stages[0].line
        return (span - 1) // jnp.maximum(steps, 1) < stride

    def _rows(self, own: Axis, stride: int | None) -> Band:
        def rule(axis: Axis, outputs: Array) -> Band:
            taps = self._plan.rule(axis, outputs)
            if not taps.repeat_edge:  # what lies outside the buffer need not be summed
                taps = taps._replace(
                    first=jnp.maximum(taps.first, 0), width=min_dim(taps.width, self.inputs)
                )
            return band.normalized(taps, self._last, unroll=False)

        run = partial(pillow.in_fixed_point, rule) if self._plan.fixed_point else rule
        return run(self._bounded(own, stride), self._indices())

    def _taps(self, own: Axis, stride: int | None) -> Band:
        return self._plan.rule(self._bounded(own, stride), self._indices())

    def _bounded(self, own: Axis, stride: int | None) -> Axis:
        return own._replace(widest=self._widest if stride is None else Line(stride, 1, 0))

    def _indices(self) -> jax.Array:
        return lax.iota(np.int32, self.outputs)[None]


def _with_values(step: Step, own: Axis) -> Axis:
    """Return an axis with traced sizes. A fixed axis keeps its ints, and so a library's ties."""

    def value(size: Dim) -> Any:
        extent = step.frame.bucket.read(size)
        return jnp.asarray(step.frame.value(extent)) if varies(extent) else extent

    return own._replace(
        n_in=value(own.n_in), n_out=value(own.n_out), line=Line(*map(value, own.line))
    )


def _is_needed(own: Axis) -> Any:
    return not own.optional or own.n_in != own.n_out


def resample(
    by_tables: Callable[..., jax.Array], step: Step, x: Padded, *, plan: Plan, transposed: bool
) -> Any:
    """`by_tables` is the primitive that applies tables made at run time."""
    if not any(jax.export.is_symbolic_dim(n) for own in plan.axes for n in (own.n_in, own.n_out)):
        return step.bind(x.array)
    order = dict.fromkeys(own.position for own in plan.axes)
    axes = [_PaddedAxis(step, plan, [a for a in plan.axes if a.position == at]) for at in order]
    if not plan.fixed_point:  # whose order decides the rounding
        axes = _cheapest_order(axes)
    pixels = [None if transposed else axis.copied_pixels() for axis in axes]
    if all(own is not None for own in pixels):
        array = x.array
        for axis, own in zip(axes, pixels, strict=True):
            array = take(array, own, axis.axis)
        return casts.cast(array, plan.target)

    axes = axes[::-1] if transposed else axes

    def run(strides: Sequence[int | None]) -> jax.Array:
        tables = (array for pair in map(_PaddedAxis.table, axes, strides) for array in pair)
        return by_tables(
            x.array,
            *tables,
            axes=tuple(axis.axis for axis in axes),
            sizes=tuple(axis.inputs if transposed else axis.outputs for axis in axes),
            dtype=plan.source if transposed else plan.target,
            transposed=transposed,
            fixed_point=plan.fixed_point,
        )

    usual = [axis.usual_stride() if step.frame.may_branch else None for axis in axes]
    within = [axis.keeps_within(s) for axis, s in zip(axes, usual, strict=True) if s is not None]
    in_full = partial(run, [None] * len(axes))
    array = lax.cond(jnp.stack(within).all(), partial(run, usual), in_full) if within else in_full()
    result = step.frame.hold(array, step.shape)
    result.junk = dict.fromkeys(result.varying(x.ndim + axis.axis for axis in axes), 0)
    return result


def _cheapest_order(axes: list[_PaddedAxis]) -> list[_PaddedAxis]:
    """Order the axes as `resize` would order those of the buffers."""
    axes = sorted(axes, key=lambda axis: axis.axis)
    if not all(isinstance(n, int) for axis in axes for n in (axis.inputs, axis.outputs)):
        return axes
    growing = [axis for axis in axes if axis.outputs > axis.inputs]
    return [axis for axis in axes if axis not in growing] + growing[::-1]


def multiply(step: Step, x: Padded, first: Padded, weights: Padded, *, size: Dim, **_: Any) -> Any:
    """The rule of a product with a band, and of its transpose."""
    [room] = buffer_lengths(step, [size])
    return step.bind(x.array, first.filled(0), weights.filled(0), size=room)
