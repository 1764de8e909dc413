"""The rules that say which input pixels each output of an axis reads, and with what weights.

A *tap* is one input pixel that an output reads. A *coarse pixel* is an output pixel where the axis
shrinks, and an input pixel where it grows.

Each rule works in NumPy, for tables made while tracing, and in JAX, for those made at run time.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdist._core.masking import with_exact_values
from jaxdist._image.filters import Array
from jaxdist._image.resize import picking
from jaxdist._image.resize.coordinates import Line, as_value
from shape_poly import Dim


class Axis(NamedTuple):
    """Some outputs of an axis that is being resized."""

    n_in: Dim
    n_out: Dim
    shrinks: bool
    line: Line
    outputs: Array  # their indices, in two dimensions
    dtype: np.dtype  # of the weights
    factor: float | None = None  # if given, it places the outputs, and the sizes do not
    widest: Line | None = None  # for a `line` that is traced, one that covers no fewer pixels

    @property
    def is_concrete(self) -> bool:
        sizes = self.n_in, self.n_out
        return not any(jax.export.is_symbolic_dim(n) or isinstance(n, jax.Array) for n in sizes)

    @property
    def float32_radius(self) -> int:
        """A bound on how far a position in float32 is from the exact one."""
        return 1 + (self.n_in >> 21 if self.is_concrete else 1)

    def covering(self, support: int) -> Dim:
        """Return how many input pixels it takes to cover `support` coarse pixels."""
        return (self.widest or self.line).cover(support) if self.shrinks else support

    def real(self, value: Array) -> Array:
        return value.astype(self.dtype)

    def positions(self) -> tuple[Array, Array]:
        """Return the pixel at or before each output, and the fraction of a pixel from there."""
        whole, rest, unit = self.line.split(self.outputs)
        return whole, self.real(rest) / self.real(unit)

    def picked(self, picker: Callable[[Array, picking.Sizes], Any], dtype: Any = None) -> Any:
        """Return what `picker` computes in float64 for each output, by default as indices."""
        xp, dtype = self.outputs.__array_namespace__(), dtype or self.outputs.dtype
        if self.is_concrete:
            sizes = picking.Sizes(np.float64(self.n_in), np.float64(self.n_out), self.factor)
            tables = picker(np.arange(self.n_out, dtype=float), sizes)
            return jax.tree.map(lambda table: xp.asarray(table.astype(dtype))[self.outputs], tables)
        lengths: Any = [n if type(n) is int else as_value(n, self.outputs) for n in self[:2]]
        with jax.enable_x64():
            n_in, n_out = (np.float64(n) if type(n) is int else n.astype(float) for n in lengths)
            found = picker(self.outputs.astype(float), picking.Sizes(n_in, n_out, self.factor))
            return jax.tree.map(lambda values: values.astype(dtype), found)


class Taps(NamedTuple):
    """Each output reads `width` pixels from `first` on. Its weights need not sum to 1."""

    first: Array
    width: Dim
    weigh: Callable[[Array], Array]  # from pixel indices to their weights; 0 for a pixel not read
    radius: int  # an output reads only what is nearer than this many coarse pixels
    repeat_edge: bool = False  # a pixel past the end is the edge pixel, instead of left out
    copies: bool = False  # each output is its first pixel, bit for bit
    is_exact: bool = True  # no library's rounding enters, so equal fractions get equal weights
    widened: Callable[[Array], Array] | None = None  # the kernel, if it widens with the stride


Rule = Callable[[Axis], Taps]
Kernel = Callable[[Array], Array]
Picker = Callable[[Array, picking.Sizes], Array]  # a library's position of each output


def window(first: Array, count: Dim) -> Array:
    """Return the `(count, n)` consecutive indices that start at `first`, of shape `(1, n)`."""
    return first + first.__array_namespace__().arange(count, dtype=first.dtype)[:, None]


def interpolate(axis: Axis, kernel: Kernel, radius: int, repeat_edge: bool = False) -> Taps:
    """Centre `kernel` on each output, measuring distances in input pixels."""
    whole, fraction = axis.positions()

    def weigh(pixels: Array) -> Array:
        return kernel(axis.real(whole - pixels) + fraction)

    return Taps(whole - radius + 1, 2 * radius, weigh, radius, repeat_edge)


def antialias(axis: Axis, kernel: Kernel, radius: int) -> Taps:
    """Centre `kernel` on each output, measuring distances in coarse pixels."""
    if not axis.shrinks:
        return interpolate(axis, kernel, radius)
    whole, fraction = axis.positions()
    density = axis.line.density(fraction)

    def weigh(pixels: Array) -> Array:
        return kernel(snap((axis.real(whole - pixels) + fraction) * density))

    first = axis.line.floor_before(axis.outputs, radius) + 1
    return Taps(first, axis.covering(2 * radius), weigh, radius, widened=kernel)


def nearest(axis: Axis, from_border: bool = False, picker: Picker | None = None) -> Taps:
    """Copy the pixel under each output's centre, or under its lower border.

    `picker` does the same with a library's own rounding.
    """
    if picker:
        last = as_value(axis.n_in - 1, axis.outputs)
        pixel = axis.outputs.__array_namespace__().minimum(axis.picked(picker), last)
        radius, is_exact = 1 + axis.float32_radius, False
    else:
        line = axis.line.borders() if from_border else axis.line.plus_half()
        pixel, radius, is_exact = line.floor(axis.outputs), 1, True
    return _copying(axis, pixel, radius, is_exact)


def torch_nearest(axis: Axis, picker: Picker) -> Taps:
    """Copy the pixel under each lower border, but ignore a factor that just doubles the size."""
    taps = nearest(axis, from_border=True, picker=picker)
    if axis.factor is None:
        return taps
    doubles = as_value(axis.n_out - 2 * axis.n_in, axis.outputs) == 0
    pixel = axis.outputs.__array_namespace__().where(doubles, axis.outputs // 2, taps.first)
    return _copying(axis, pixel, taps.radius + 1, is_exact=False)


def area(axis: Axis) -> Taps:
    """Weigh each pixel by how much of it the output covers."""
    xp, line = axis.outputs.__array_namespace__(), axis.line.borders()
    lower, upper = line.split(axis.outputs), line.split(axis.outputs + 1)

    def part_below(border: Sequence[Array], pixels: Array) -> Array:
        whole, rest, unit = border
        return xp.where(pixels < whole, unit, xp.where(pixels == whole, rest, 0))

    def weigh(pixels: Array) -> Array:
        return axis.real(part_below(upper, pixels) - part_below(lower, pixels))

    return Taps(lower[0], axis.covering(1) + 1, weigh, 1)


def adaptive_pool(axis: Axis) -> Taps:
    """Weigh equally every pixel that the output touches."""
    taps = area(axis)
    return taps._replace(weigh=lambda pixels: axis.real(taps.weigh(pixels) != 0))


def pillow_box(axis: Axis) -> Taps:
    """Weigh equally every pixel whose centre the output covers."""
    count = axis.covering(1) + 1
    first, stop = axis.picked(picking.pillow_box)  # its rounding decides a centre on a border

    def weigh(pixels: Array) -> Array:
        return axis.real((pixels >= first) & (pixels < stop))

    return Taps(first, count, weigh, 1, is_exact=False)


def opencv_growing_area(axis: Axis, picker: Picker) -> Taps:
    """Give the first pixel that the output covers its share, and the next one all the rest."""
    xp = axis.outputs.__array_namespace__()
    whole, rest, unit = axis.line.borders().split(axis.outputs)
    picked = nearest(axis, from_border=True, picker=picker)
    total = as_value(2 * axis.line.span, whole)
    share = xp.where(picked.first == whole, xp.minimum(unit - rest, total), total)

    def weigh(pixels: Array) -> Array:
        tap = pixels - picked.first
        return axis.real(xp.where(tap == 0, share, xp.where(tap == 1, total - share, 0)))

    return Taps(picked.first, 2, weigh, picked.radius, repeat_edge=True, is_exact=picked.is_exact)


def tensorflow_cubic(axis: Axis, kernel: Kernel) -> Taps:
    """Interpolate at float32 positions rounded to 1/1024 of a pixel, the step of a lookup table."""
    xp = axis.outputs.__array_namespace__()
    centres = axis.picked(picking.centre_in_float32, np.float32)
    positions = axis.real(xp.rint(centres * 1024) / 1024 - 0.5)
    first = xp.floor(positions).astype(axis.outputs.dtype) - 1
    fraction = positions - xp.floor(positions)

    def weigh(pixels: Array) -> Array:
        return kernel(axis.real(first + 1 - pixels) + fraction)

    return Taps(first, 4, weigh, 2 + axis.float32_radius, is_exact=False)


def _copying(axis: Axis, pixel: Array, radius: int, is_exact: bool) -> Taps:
    def weigh(pixels: Array) -> Array:
        return axis.real(pixels == pixel)

    return Taps(pixel, 1, weigh, radius, copies=True, is_exact=is_exact)


def snap(distance: Array) -> Array:
    """Return a whole number where only rounding misses one, so that a kernel gives exactly 0."""
    xp = distance.__array_namespace__()
    whole = xp.rint(distance)
    is_whole = abs(distance - whole) <= 4 * xp.finfo(distance.dtype).eps * abs(whole)
    return (
        np.where(is_whole, whole, distance)
        if xp is np
        else with_exact_values(distance, is_whole, whole)
    )
