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

from jaxdist._core import kernels
from shape_poly import Dim

WIDTHS = {"nearest": 1, "linear": 2, "cubic": 4}
CUBIC_COEFFICIENT = -0.75  # PyTorch's
MOST_UNROLLED_TAPS = 8  # more take seconds to compile

Place = int | jax.Array  # along one axis of the block
Tap = Sequence[Place]  # x first
Arrays = Sequence[jax.Array]  # where there is one for each axis, x comes first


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
        self._how, self._columns = how, jnp.unstack(points, axis=1)
        self.taps = list(itertools.product(range(WIDTHS[how.method]), repeat=len(spatial)))
        self._lengths = [jnp.array(size, jnp.int32) for size in spatial[::-1]]
        windows = map(partial(_window, how=how), self._columns, self._lengths)
        starts, self._profiles, undefined = zip(*windows, strict=True)
        nan = points.dtype.type(np.nan)
        self.background = jnp.where(reduce(lax.bitwise_or, undefined), nan, 0)[:, None]
        self._start = _flat_start(starts, self._lengths, self.taps[-1])

    def index(self, tap: Tap) -> jax.Array:
        """Return the tap's row in the flattened image, `(N, 1)`."""
        return self._start + _offset(tap, self._lengths)

    def read(self, image: jax.Array, tap: Tap, dtype: np.dtype) -> jax.Array:
        """Return the tap's pixel, `(N, C)`."""
        rows = image.reshape(math.prod(image.shape[:-1]), image.shape[-1])
        numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
        pixels = lax.gather(rows, self.index(tap), numbers, (1, rows.shape[1]), mode="clip")
        return pixels.astype(dtype)

    def weight(self, tap: Tap) -> jax.Array:
        """Return the tap's weight, `(N,)`."""
        return _weight(self._profiles, self._lengths, tap)

    def pixels_and_weights(self, image: jax.Array, taps: Sequence[Tap]) -> tuple[Arrays, Arrays]:
        """Return each tap's `(N, C)` pixel and `(N, 1)` weight, in the dtype of the points."""
        pixels = [self.read(image, tap, self.background.dtype) for tap in taps]
        return pixels, [self.weight(tap)[:, None] for tap in taps]

    def slopes(self) -> Callable[[Tap], Arrays]:
        """Return the function that gives the derivative of a tap's weight in each coordinate."""
        rates = [
            jax.jvp(lambda x, n=n: _window(x, n, self._how)[1], [x], [jnp.ones_like(x)])[1]
            for x, n in zip(self._columns, self._lengths, strict=True)
        ]
        return partial(_slopes, self._profiles, rates, self._lengths)

    def sum(self, fn: Callable[[Sequence[Tap]], jax.Array], start: jax.Array) -> jax.Array:
        """Return `start` plus `fn(taps)`, summed over groups that hold each tap once."""
        if len(self.taps) <= MOST_UNROLLED_TAPS:
            return start + fn(self.taps)

        def add_row(total: jax.Array, row: Tap) -> tuple[jax.Array, None]:
            return total + fn([(k, *row) for k in range(WIDTHS[self._how.method])]), None

        rows = np.array([tap[1:] for tap in self.taps if tap[0] == 0], np.int32)
        return lax.scan(add_row, start, list(rows.T))[0]


@jax.jit
def _flat_start(starts: Arrays, lengths: Arrays, last_tap: Tap) -> jax.Array:
    sizes = [n.astype(jnp.uint32) for n in lengths]
    *strides, pixels = itertools.accumulate(sizes, lax.mul, initial=jnp.uint32(1))
    # As a sum over an array, the index gets a vectorised pass of its own. As a sum of columns it
    # would be worked out point by point, beside the gathers.
    parts = jnp.stack(starts, 1).astype(jnp.uint32) * jnp.stack(strides)[None]
    # The bound changes no value, but spares each gather a bounds check of its own.
    bound = pixels - 1 - _offset(last_tap, lengths)
    return jnp.minimum(parts.sum(1, dtype=jnp.uint32, keepdims=True), bound)


@jax.jit
def _offset(tap: Tap, lengths: Arrays) -> jax.Array:
    offset = jnp.uint32(0)
    for place, n in zip(tap[::-1], lengths[::-1], strict=True):
        # A block overhangs an image that is smaller than it, and has no weight there.
        offset = offset * n.astype(jnp.uint32) + jnp.minimum(place, n - 1).astype(jnp.uint32)
    return offset


@jax.jit
def _weight(profiles: Arrays, lengths: Arrays, tap: Tap) -> jax.Array:
    return reduce(lax.mul, map(_axis_weight, profiles, lengths, tap))


@jax.jit
def _slopes(profiles: Arrays, rates: Arrays, lengths: Arrays, tap: Tap) -> Arrays:
    def along(axis: int, profile: jax.Array) -> jax.Array:
        return _weight([*profiles[:axis], profile, *profiles[axis + 1 :]], lengths, tap)

    return [jax.jvp(partial(along, i), [profiles[i]], [rate])[1] for i, rate in enumerate(rates)]


def _axis_weight(profile: jax.Array, n: jax.Array, place: Place) -> jax.Array:
    if profile.ndim == 2:
        return lax.dynamic_index_in_dim(profile, place, keepdims=False)
    # Not `kernels.linear`: on a whole pixel, the slope must be the one towards the next.
    k = jnp.asarray(place, profile.dtype)
    weight = jnp.where(profile < k, profile - (k - 1), k + 1 - profile)
    return jnp.where((profile >= k - 1) & (profile < k + 1) & (place < n), weight, 0)


@partial(jax.jit, static_argnames="how")
def _window(coordinate: jax.Array, n: jax.Array, how: Sampling) -> tuple[jax.Array, ...]:
    """Return the block's first pixel on an axis of `n`, its profile, and whether it is undefined.

    A cubic profile is the `(4, N)` weights. Any other is the position within the block.
    """
    width = WIDTHS[how.method]
    position = _position(coordinate, n, how)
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
        return start, _cubic(pixel, fraction, start, n, how), jnp.isnan(position)
    return start, (pixel - start).astype(fraction.dtype) + fraction, jnp.isnan(position)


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
