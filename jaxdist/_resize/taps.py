"""The rules that say which input pixels each output of an axis reads, and with what weights."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._resize.coordinates import Array, Line, as_value
from shape_poly import Dim


class Axis(NamedTuple):
    """One axis that is being resized."""

    n_in: Dim
    n_out: Dim
    shrinks: bool
    line: Line
    outputs: Array  # 0, 1, ..., n_out - 1
    dtype: np.dtype  # of the weights

    @property
    def is_concrete(self) -> bool:
        return not any(map(jax.export.is_symbolic_dim, (self.n_in, self.n_out)))

    def covering(self, support: int) -> Dim:
        """Return how many input pixels it takes to cover `support` of the larger pixels."""
        return self.line.cover(support) if self.shrinks else support

    def window(self, first: Array, count: Dim) -> Array:
        """Return `count` consecutive pixels for each output."""
        xp = first.__array_namespace__()
        return first[None] + xp.arange(count, dtype=first.dtype)[:, None]

    def real(self, value: Array) -> Array:
        return value.astype(self.dtype)

    def distance(self, line: Line, index: Array, pixel: Array) -> Array:
        """Return `line` at `index`, less `pixel`: a whole number wherever the exact one is."""
        whole, rest, unit = line.split(index)
        return self.real(whole - pixel) + self.real(rest) / self.real(unit)


class Taps(NamedTuple):
    """Two arrays of shape (taps, outputs). The weights of an output need not sum to 1."""

    pixels: Array
    weights: Array | None  # None: each output is a copy of its one pixel
    support: int  # no output reads wider than this many of the larger pixels
    repeat_edge: bool = False  # a pixel past the end is the edge pixel, instead of left out


Rule = Callable[[Axis], Taps]
Kernel = Callable[[Array], Array]
Picker = Callable[[int, int], np.ndarray]  # (n_in, n_out) -> a pixel for each output


def interpolate(axis: Axis, kernel: Kernel, radius: int, repeat_edge: bool = False) -> Taps:
    """Centre `kernel` on each output, measuring distances in input pixels."""
    pixels = axis.window(axis.line.floor(axis.outputs) - radius + 1, 2 * radius)
    weights = kernel(axis.distance(axis.line, axis.outputs[None], pixels))
    return Taps(pixels, weights, 2 * radius, repeat_edge)


def antialias(axis: Axis, kernel: Kernel, radius: int) -> Taps:
    """Centre `kernel` on each output, measuring distances in the larger of the two pixels."""
    if not axis.shrinks:
        return interpolate(axis, kernel, radius)
    pixels = axis.window(axis.line.floor(axis.outputs - radius) + 1, axis.covering(2 * radius))
    weights = kernel(axis.distance(axis.line.inverse(), pixels, axis.outputs[None]))
    return Taps(pixels, weights, 2 * radius)


def nearest(axis: Axis, from_border: bool = False, picker: Picker | None = None) -> Taps:
    """Copy the pixel under each output's centre, or under its lower border.

    `picker` does the same with a library's own rounding, which needs concrete sizes.
    """
    if picker and axis.is_concrete:
        return Taps(np.minimum(picker(axis.n_in, axis.n_out), axis.n_in - 1)[None], None, 1)
    line = axis.line.borders() if from_border else axis.line.plus_half()
    return Taps(line.floor(axis.outputs)[None], None, 1)


def area(axis: Axis) -> Taps:
    """Weigh each pixel by how much of it the output covers."""
    line = axis.line.borders()
    pixels = axis.window(line.floor(axis.outputs), axis.covering(1) + 1)

    def part_below(border: Array) -> Array:
        whole, rest, unit = line.split(border[None])
        xp = border.__array_namespace__()
        return xp.where(pixels < whole, unit, xp.where(pixels == whole, rest, 0))

    return Taps(pixels, axis.real(part_below(axis.outputs + 1) - part_below(axis.outputs)), 2)


def adaptive_pool(axis: Axis) -> Taps:
    """Weigh equally every pixel that the output touches."""
    taps = area(axis)
    return taps._replace(weights=axis.real(taps.weights != 0))


def pillow_box(axis: Axis) -> Taps:
    """Weigh equally every pixel whose centre the output covers."""
    count = axis.covering(1) + 1
    if axis.is_concrete:  # rounding decides who gets a centre that lies on a border
        scale = axis.n_in / axis.n_out
        width, centres = max(scale, 1), (np.arange(axis.n_out) + 0.5) * scale
        pixels = axis.window((centres - width / 2 + 0.5).astype(int), count)
        distance = (pixels - centres + 0.5) * (1 / width)
        stop = (centres + width / 2 + 0.5).astype(int)
        return Taps(pixels, axis.real((distance > -0.5) & (distance <= 0.5) & (pixels < stop)), 2)
    if not axis.shrinks:
        pixels = nearest(axis).pixels
        return Taps(pixels, jnp.ones(pixels.shape, axis.dtype), 1)
    line = axis.line.borders().plus_half()
    pixels = axis.window(line.floor(axis.outputs), count)
    return Taps(pixels, axis.real(pixels < line.floor(axis.outputs + 1)[None]), 2)


def opencv_growing_area(axis: Axis, picker: Picker) -> Taps:
    """Give the first pixel that the output covers its share, and the next one all the rest."""
    xp = axis.outputs.__array_namespace__()
    whole, rest, unit = axis.line.borders().split(axis.outputs)
    first = xp.asarray(nearest(axis, from_border=True, picker=picker).pixels[0], whole.dtype)
    total = as_value(2 * axis.line.span, whole)
    share = xp.where(first == whole, xp.minimum(unit - rest, total), total)
    weights = axis.real(xp.stack([share, total - share]))
    return Taps(axis.window(first, 2), weights, 2, repeat_edge=True)


def tensorflow_cubic(axis: Axis, kernel: Kernel) -> Taps:
    """Interpolate at float32 positions rounded to 1/1024 of a pixel, the step of a lookup table."""
    xp = axis.outputs.__array_namespace__()
    outputs = axis.outputs.astype(np.float32)
    scale = as_value(axis.n_in, outputs) / as_value(axis.n_out, outputs)
    positions = axis.real(xp.rint((outputs + 0.5) * scale * 1024) / 1024 - 0.5)
    pixels = axis.window(xp.floor(positions).astype(axis.outputs.dtype) - 1, 4)
    return Taps(pixels, kernel(positions[None] - axis.real(pixels)), 5)  # 4, and rounding
