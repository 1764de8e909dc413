"""Interpolation filters: the weight of a sample, given its signed distance in pixels.

Each is exactly 1 at distance 0 and exactly 0 at every other whole distance, so that sampling at a
pixel's centre returns that pixel and gives its neighbours no weight at all.
"""

from collections.abc import Callable
from typing import Any

Array = Any  # from NumPy or from JAX
Filter = Callable[[Array], Array]


def linear(distance: Array) -> Array:
    """Return the triangle of radius 1. At its three kinks it has the slope to their right."""
    xp = distance.__array_namespace__()
    return xp.where((distance >= -1) & (distance < 1), 1 - abs(distance), 0)


def cubic(distance: Array, coefficient: float) -> Array:
    """Return Keys' cubic of radius 2, whose slope at distance 1 is `coefficient`."""
    xp, x = distance.__array_namespace__(), abs(distance)
    # Factored, so that the roots at 1 and 2 survive rounding.
    inner = (x - 1) * (((coefficient + 2) * x - 1) * x - 1)
    outer = coefficient * (x - 1) * (x - 2) * (x - 2)
    return xp.where(x <= 1, inner, xp.where(x < 2, outer, 0))


def lanczos(distance: Array, radius: int) -> Array:
    """Return the sinc function under a sinc window of `radius`."""
    xp, x = distance.__array_namespace__(), abs(distance)
    on_root = (x >= 1) & (x == xp.floor(x))  # sin(pi * x) rounds to something other than 0
    return xp.where((x >= radius) | on_root, 0, xp.sinc(x) * xp.sinc(x / radius))
