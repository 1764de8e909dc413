"""The exact rules that say which input pixels each output reads, and with what weights."""

from collections.abc import Sequence

import numpy as np

from jaxdist._core.masking import with_exact_values
from jaxdist._image.filters import Array, Filter
from jaxdist._image.resize.band import Axis, Band


def interpolate(
    axis: Axis, outputs: Array, filter_: Filter, radius: int, repeat_edge: bool = False
) -> Band:
    """Centre a filter on each output, measuring distances in input pixels."""
    whole, fraction = axis.locate(outputs)

    def weigh(pixels: Array) -> Array:
        return filter_(axis.real(whole - pixels) + fraction)

    return Band(whole - radius + 1, 2 * radius, weigh, radius, repeat_edge)


def antialias(axis: Axis, outputs: Array, filter_: Filter, radius: int) -> Band:
    """Centre a filter on each output, measuring distances in coarse pixels."""
    if not axis.shrinks:
        return interpolate(axis, outputs, filter_, radius)
    whole, fraction = axis.locate(outputs)
    density = axis.line.density(fraction)

    def weigh(pixels: Array) -> Array:
        return filter_(snap((axis.real(whole - pixels) + fraction) * density))

    first = axis.line.floor_before(outputs, radius) + 1
    return Band(first, axis.covering(2 * radius), weigh, radius, widened=filter_)


def area(axis: Axis, outputs: Array) -> Band:
    """Weigh each pixel by how much of it the output covers."""
    xp, line = outputs.__array_namespace__(), axis.line.borders()
    lower, upper = line.split(outputs), line.split(outputs + 1)

    def part_below(border: Sequence[Array], pixels: Array) -> Array:
        whole, rest, unit = border
        return xp.where(pixels < whole, unit, xp.where(pixels == whole, rest, 0))

    def weigh(pixels: Array) -> Array:
        return axis.real(part_below(upper, pixels) - part_below(lower, pixels))

    return Band(lower[0], axis.covering(1) + 1, weigh, 1)


def nearest(axis: Axis, outputs: Array) -> Band:
    """Copy the pixel under each output's centre."""
    return copying(axis, axis.line.plus_half().floor(outputs), radius=1, is_exact=True)


def copying(axis: Axis, pixel: Array, radius: int, is_exact: bool) -> Band:
    def weigh(pixels: Array) -> Array:
        return axis.real(pixels == pixel)

    return Band(pixel, 1, weigh, radius, copies=True, is_exact=is_exact)


def snap(distance: Array) -> Array:
    """Return a whole number where only rounding misses one, so that a filter gives exactly 0."""
    xp = distance.__array_namespace__()
    whole = xp.rint(distance)
    is_whole = abs(distance - whole) <= 4 * xp.finfo(distance.dtype).eps * abs(whole)
    return (
        np.where(is_whole, whole, distance)
        if xp is np
        else with_exact_values(distance, is_whole, whole)
    )
