"""From a coordinate to its taps: the pixels that it reads along one axis, and their weights."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxdist._image import filters
from shape_poly import Dim

WIDTHS = {"nearest": 1, "linear": 2, "cubic": 4}
CUBIC_COEFFICIENT = -0.75  # PyTorch's
FAR = 1e30  # outside any image, and a whole number


class Sampling(NamedTuple):
    """The options of `grid_sample`."""

    method: str
    padding_mode: str
    align_corners: bool
    units: str  # or "located": pixels that were worked out, so whole ones need not be copied

    @property
    def is_periodic(self) -> bool:
        return self.padding_mode in ("reflection", "wrap")


class Location(NamedTuple):
    """A position on an axis, as the pixel at or before it and the distance from there."""

    pixel: jax.Array
    fraction: jax.Array  # NaN for a NaN coordinate


class Taps(NamedTuple):
    """Arrays with a leading axis of one, two or four taps, then the shape of the coordinates."""

    pixels: jax.Array  # always inside the image
    weights: jax.Array  # zero for a tap in zero padding, and for a NaN coordinate
    weight_outside: jax.Array  # without the leading axis: the total weight of the zero padding
    nan_or_zero: jax.Array  # likewise: NaN for a NaN coordinate


def lengths_of(spatial: Sequence[Dim]) -> jax.Array:
    """Return the sizes in the order of a point's coordinates, x first."""
    return jnp.stack([jnp.array(size, jnp.int32) for size in spatial[::-1]])


@jax.jit(static_argnames="how")
def taps(coordinate: jax.Array, n: jax.Array, how: Sampling) -> Taps:
    """Return the taps on an axis of `n` pixels. As in PyTorch, each is padded separately."""
    pixel, fraction = locate(coordinate, n, how)
    n = jnp.broadcast_to(n, pixel.shape)[None]
    is_nan, width = jnp.isnan(fraction), WIDTHS[how.method]
    steps = jnp.arange(width, dtype=jnp.int32).reshape(width, *[1] * pixel.ndim) - (width - 1) // 2
    pixels = pixel[None] + steps
    distances = jnp.where(is_nan, 0, fraction)[None] - steps.astype(fraction.dtype)
    if how.method == "cubic":
        weights = filters.cubic(distances, CUBIC_COEFFICIENT)
    else:  # Not `filters.linear`: on a whole pixel, the slope must be the one towards the next.
        weights = jnp.where(steps == 0, 1 - distances, jnp.where(is_nan, 0, fraction)[None])
    inside = ~is_nan[None] & ((how.padding_mode != "zeros") | ((pixels >= 0) & (pixels < n)))
    return Taps(
        jnp.clip(padded(pixels, n, how), 0, n - 1),
        jnp.where(inside, weights, 0),
        jnp.where(inside.any(0), jnp.where(inside, 0, weights).sum(0), 1),
        nan_or_zero(fraction),
    )


def has_position(points: jax.Array, how: Sampling) -> jax.Array:
    """Return `(..., 1)`: whether a point stands for a place in the padded image."""
    is_good = jnp.isfinite(points) if how.is_periodic else ~jnp.isnan(points)
    # Column by column, so that this fuses into its consumer and a GPU launches no reduction for it.
    return reduce(jnp.logical_and, jnp.split(is_good, int(points.shape[-1]), -1))


def nan_or_zero(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(x), jax.lax.stop_gradient(x), 0)


def locate(coordinate: jax.Array, n: jax.Array, how: Sampling) -> Location:
    position = _position(coordinate, n, how)
    position = jnp.round(position) if how.method == "nearest" else position
    whole = jnp.floor(position)
    pixel, fraction = whole.astype(jnp.int32), position - whole  # the conversion saturates
    if how.padding_mode == "wrap":
        return Location(pixel, fraction)
    if how.method == "cubic" or how.padding_mode == "zeros":
        return Location(jnp.clip(pixel, -WIDTHS[how.method], n + WIDTHS[how.method]), fraction)
    # There is no slope beyond the end pixels nor, as in PyTorch, on them.
    flat = (position <= 0) | (position >= (n - 1).astype(position.dtype))
    return Location(jnp.clip(pixel, 0, n - 1), jnp.where(flat, 0, fraction))


def padded(pixels: jax.Array, n: jax.Array, how: Sampling) -> jax.Array:
    """Map indices outside the image to the pixels they repeat. Zero padding leaves them alone."""
    if how.padding_mode == "zeros":
        return pixels
    if how.padding_mode == "wrap":
        return pixels % n
    if how.padding_mode == "reflection" and how.method == "cubic":
        pixels = _mirror(pixels, n, how)
    return jnp.clip(pixels, 0, n - 1)


def _position(coordinate: jax.Array, n: jax.Array, how: Sampling) -> jax.Array:
    """Return the coordinate in pixels, within two periods of 0 if the padding is periodic."""
    periodic, n = how.is_periodic, n.astype(coordinate.dtype)
    position = coordinate if periodic else finite_unfused(coordinate)
    if how.units == "normalized":
        if periodic:  # exact, whereas scaling a huge coordinate would round or overflow
            shorter_than_its_period = how.padding_mode == "wrap" and how.align_corners
            coordinate = jnp.fmod(coordinate, 4 * n if shorter_than_its_period else 4)
        if how.align_corners:  # finite, or a single pixel would make it infinity times zero
            position = finite_unfused((jnp.clip(coordinate, -FAR, FAR) + 1) * ((n - 1) / 2))
        else:
            position = finite_unfused((coordinate + 1) * (n / 2)) - 0.5
    if how.padding_mode == "wrap":  # two periods, so that ties still go to the even pixel
        return jnp.fmod(position, 2 * n)
    if how.padding_mode == "reflection":
        period = jnp.maximum(2 * (n - 1 if how.align_corners else n), 1)
        return _mirror(jnp.fmod(position, period), n, how)
    return position


def finite_unfused(x: jax.Array) -> jax.Array:
    """Return `x` made finite, in a way that also keeps a product out of a fused multiply-add.

    Fused, `x - floor(x)` would use the unrounded product on the left only, and could be negative.
    """
    return jnp.clip(x, -FAR, FAR)


def _mirror(position: jax.Array, n: jax.Array, how: Sampling) -> jax.Array:
    """Mirror about the centres of the end pixels if corners are aligned, else about the edges."""
    low, high = (0, 2 * n - 2) if how.align_corners else (-1, 2 * n - 1)  # twice their positions
    position = jnp.where(2 * position < low, low - position, position)
    return jnp.where(2 * position > high, high - position, position)
