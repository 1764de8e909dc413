"""From a point to the block of pixels that it reads, and their weights."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image import kernels
from shape_poly import Dim

WIDTHS = {"nearest": 1, "linear": 2, "cubic": 4}
CUBIC_COEFFICIENT = -0.75  # PyTorch's
MOST_UNROLLED = 8  # taps; more take seconds to compile

Place = int | jax.Array  # along one axis of the block
Tap = Sequence[Place]  # x first
Weight = Callable[[Place], jax.Array]


class Sampling(NamedTuple):
    """The options of `grid_sample`."""

    method: str
    padding_mode: str
    align_corners: bool
    units: str


class Footprint:
    """The blocks that points, `(N, d)`, read in an image of the given spatial shape.

    A block is moved to lie inside the image, so its pixels are at fixed offsets from one index.
    The padding goes into the weights: what falls outside is dropped, or added to the pixel that
    it stands for. A point with a NaN coordinate has no weight anywhere. `background` is the
    sample before any pixel is added: NaN for such a point, else 0.
    """

    def __init__(self, points: jax.Array, spatial: Sequence[Dim], how: Sampling):
        sizes = spatial[::-1]
        self._width = WIDTHS[how.method]
        self.taps = list(itertools.product(range(self._width), repeat=len(sizes)))
        self._lasts = [jnp.array(size - 1, jnp.uint32) for size in sizes]
        self._strides = [jnp.array(math.prod(sizes[:i]), jnp.uint32) for i in range(len(sizes))]
        lengths = [jnp.array(size, jnp.int32) for size in sizes]
        positions = [_position(points[:, i], n, how) for i, n in enumerate(lengths)]
        starts, self._weights = zip(
            *map(partial(_window, how=how), positions, lengths), strict=True
        )
        undefined = reduce(jnp.logical_or, map(jnp.isnan, positions))
        self.background = jnp.where(undefined, points.dtype.type(np.nan), 0)[:, None]
        # As a sum over an array, the index gets a vectorised pass of its own. As a sum of columns
        # it would be worked out point by point, beside the gathers.
        parts = jnp.stack(starts, 1).astype(jnp.uint32) * jnp.stack(self._strides)[None]
        # The bound changes no value, but spares each gather a bounds check of its own.
        bound = self._offset(self._lasts) - self._offset(self.taps[-1])
        self._start = jnp.minimum(parts.sum(1, dtype=jnp.uint32), bound)

    def index(self, tap: Tap) -> jax.Array:
        """Return the tap's row in the flattened image, `(N, 1)`."""
        return (self._start + self._offset(tap))[:, None]

    def read(self, image: jax.Array, tap: Tap, dtype: np.dtype) -> jax.Array:
        """Return the tap's pixel, `(N, C)`."""
        rows = image.reshape(math.prod(image.shape[:-1]), image.shape[-1])
        numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
        pixels = lax.gather(rows, self.index(tap), numbers, (1, rows.shape[1]), mode="clip")
        return pixels.astype(dtype)

    def weight(self, tap: Tap) -> jax.Array:
        """Return the tap's weight, `(N, 1)`."""
        factors = (weight(k) for weight, k in zip(self._weights, tap, strict=True))
        return reduce(lax.mul, factors)[:, None]

    def sum(self, fn: Callable[[Sequence[Tap]], jax.Array], start: jax.Array) -> jax.Array:
        """Return `start` plus `fn(taps)`, summed over groups that hold each tap once."""
        if len(self.taps) <= MOST_UNROLLED:
            return start + fn(self.taps)

        @jax.checkpoint
        def add_row(total: jax.Array, row: Tap) -> tuple[jax.Array, None]:
            return total + fn([(k, *row) for k in range(self._width)]), None

        rows = np.array([tap[1:] for tap in self.taps if tap[0] == 0], np.int32)
        return lax.scan(add_row, start, list(rows.T))[0]

    def _offset(self, tap: Tap) -> jax.Array:
        # A block overhangs an image that is smaller than it, and has no weight there.
        places = map(lax.min, map(jnp.uint32, tap), self._lasts)
        return reduce(lax.add, map(lax.mul, places, self._strides))


def _window(position: jax.Array, n: jax.Array, how: Sampling) -> tuple[jax.Array, Weight]:
    """Return the block's first pixel on an axis of `n`, and the weight of each of its places."""
    width = WIDTHS[how.method]
    position = jnp.round(position) if how.method == "nearest" else position
    whole = jnp.floor(position)
    # The conversion saturates, so this is right for huge and infinite coordinates too.
    pixel = jnp.clip(whole.astype(jnp.int32), -width, n + width)
    flat = jnp.isinf(position)
    if how.method != "cubic" and how.padding_mode != "zeros":
        # There is no slope beyond the end pixels nor, as in PyTorch, on them.
        flat = (position <= 0) | (position >= (n - 1).astype(position.dtype))
        pixel = jnp.clip(pixel, 0, n - 1)
    fraction = jnp.where(flat, 0, position - whole)
    start = jnp.clip(pixel - (width - 1) // 2, 0, jnp.maximum(n - width, 0))
    if how.method == "cubic":
        return start, partial(
            lax.dynamic_index_in_dim, _cubic(pixel, fraction, start, n, how), keepdims=False
        )
    return start, partial(_linear, (pixel - start).astype(fraction.dtype) + fraction, n)


@jax.jit
def _linear(offset: jax.Array, n: jax.Array, place: Place) -> jax.Array:
    """Return the triangle around `place`. On a whole pixel, its slope is that towards the next."""
    k = jnp.asarray(place, offset.dtype)
    weight = jnp.where(offset < k, offset - (k - 1), k + 1 - offset)
    return jnp.where((offset >= k - 1) & (offset < k + 1) & (place < n), weight, 0)


def _cubic(
    pixel: jax.Array, fraction: jax.Array, start: jax.Array, n: jax.Array, how: Sampling
) -> jax.Array:
    """Return the `(4, N)` weights. As in PyTorch, each neighbour is padded separately."""
    steps = jnp.arange(-1, 3, dtype=jnp.int32)[:, None]
    weights = kernels.cubic(fraction[None] - steps.astype(fraction.dtype), CUBIC_COEFFICIENT)
    neighbours = pixel[None] + steps
    if how.padding_mode == "reflection":
        neighbours = _mirror(neighbours, n, how)
    if how.padding_mode != "zeros":
        neighbours = jnp.clip(neighbours, 0, n - 1)
    block = start[None] + steps + 1
    lands = (neighbours[None] == block[:, None]) & (block[:, None] < n)
    return jnp.where(lands, weights[None], 0).sum(1)


def _position(coordinate: jax.Array, n: jax.Array, how: Sampling) -> jax.Array:
    """Return the coordinate in pixels, reflected into the image if that is the padding."""
    reflects, n = how.padding_mode == "reflection", n.astype(coordinate.dtype)
    if how.units == "normalized":
        if reflects:  # exact, whereas scaling a huge coordinate would round or overflow
            coordinate = jnp.fmod(coordinate, 4)
        if how.align_corners:  # clipped, or a single pixel would make it infinity times zero
            coordinate = (jnp.clip(coordinate, -1e30, 1e30) + 1) * ((n - 1) / 2)
        else:
            coordinate = (coordinate + 1) * (n / 2) - 0.5
    if not reflects:
        return coordinate
    period = jnp.maximum(2 * (n - 1 if how.align_corners else n), 1)
    return _mirror(jnp.fmod(coordinate, period), n, how)


def _mirror(position: jax.Array, n: jax.Array, how: Sampling) -> jax.Array:
    """Mirror about the centres of the end pixels if corners are aligned, else about the edges."""
    low, high = (0, 2 * n - 2) if how.align_corners else (-1, 2 * n - 1)  # twice their positions
    position = jnp.where(2 * position < low, low - position, position)
    return jnp.where(2 * position > high, high - position, position)
