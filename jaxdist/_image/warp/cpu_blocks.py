"""A point's taps as a block of adjacent pixels, which a CPU reads from one index."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image import filters
from jaxdist._image.warp.default import read
from jaxdist._image.warp.taps import CUBIC_COEFFICIENT, WIDTHS, Sampling, locate, padded
from shape_poly import Dim

MOST_UNROLLED_TAPS = 8  # more take seconds to compile

Place = int | jax.Array  # an offset from the block's first pixel, along one axis
Tap = Sequence[Place]  # x first
Arrays = Sequence[jax.Array]  # where there is one for each axis, x comes first


class Blocks:
    """The blocks that points, `(N, d)`, read in an image of the given spatial shape.

    Unless it wraps, a block is moved to lie inside the image, so its pixels are at fixed offsets.
    The padding goes into the weights: what falls outside is dropped, or added to the pixel that
    it stands for. A point with a NaN coordinate has no weight anywhere, and `nan_or_zero` marks it.
    """

    def __init__(self, points: jax.Array, spatial: Sequence[Dim], how: Sampling):
        self._how, self._columns = how, jnp.unstack(points, axis=1)
        self.taps = list(itertools.product(range(WIDTHS[how.method]), repeat=len(spatial)))
        self._lengths = [jnp.array(size, jnp.int32) for size in spatial[::-1]]
        self._wraps = how.padding_mode == "wrap"
        # On each axis, places from this one on lie outside the image. With wrapping, none does.
        self._place_limits = [n + WIDTHS[how.method] if self._wraps else n for n in self._lengths]
        windows = map(partial(_window, how=how), self._columns, self._lengths)
        self._starts, self._profiles, undefined = zip(*windows, strict=True)
        nan = points.dtype.type(np.nan)
        self.nan_or_zero = jnp.where(reduce(lax.bitwise_or, undefined), nan, 0)[:, None]
        self._start = _flat_start(self._starts, self._lengths, self.taps[-1])

    def index(self, tap: Tap) -> jax.Array:
        """Return the tap's row in the flattened image, `(N, 1)`."""
        if not self._wraps:
            return self._start + _offset(tap, self._lengths)
        axes = zip(self._starts, tap, self._lengths, strict=True)
        return _offset([(start + place) % n for start, place, n in axes], self._lengths)[:, None]

    def weight(self, tap: Tap) -> jax.Array:
        """Return the tap's weight, `(N,)`."""
        return _weight(self._profiles, self._place_limits, tap)

    def pixels_and_weights(self, image: jax.Array, taps: Sequence[Tap]) -> tuple[Arrays, Arrays]:
        """Return each tap's `(N, C)` pixel and `(N, 1)` weight, in the dtype of the points."""
        pixels = [read(image, self.index(tap)).astype(self.nan_or_zero.dtype) for tap in taps]
        return pixels, [self.weight(tap)[:, None] for tap in taps]

    def slopes(self) -> Callable[[Tap], Arrays]:
        """Return the function that gives the derivative of a tap's weight in each coordinate."""
        tangents = [
            jax.jvp(lambda x, n=n: _window(x, n, self._how)[1], [x], [jnp.ones_like(x)])[1]
            for x, n in zip(self._columns, self._lengths, strict=True)
        ]
        return partial(_slopes, self._profiles, tangents, self._place_limits)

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
def _slopes(profiles: Arrays, tangents: Arrays, lengths: Arrays, tap: Tap) -> Arrays:
    def along(axis: int, profile: jax.Array) -> jax.Array:
        return _weight([*profiles[:axis], profile, *profiles[axis + 1 :]], lengths, tap)

    return [
        jax.jvp(partial(along, i), [profiles[i]], [tangent])[1]
        for i, tangent in enumerate(tangents)
    ]


def _axis_weight(profile: jax.Array, n: jax.Array, place: Place) -> jax.Array:
    if profile.ndim == 2:
        return lax.dynamic_index_in_dim(profile, place, keepdims=False)
    # Not `filters.linear`: on a whole pixel, the slope must be the one towards the next.
    k = jnp.asarray(place, profile.dtype)
    weight = jnp.where(profile < k, profile - (k - 1), k + 1 - profile)
    return jnp.where((profile >= k - 1) & (profile < k + 1) & (place < n), weight, 0)


@partial(jax.jit, static_argnames="how")
def _window(coordinate: jax.Array, n: jax.Array, how: Sampling) -> tuple[jax.Array, ...]:
    """Return the block's first pixel on an axis of `n`, its profile, and whether it is undefined.

    A profile gives the weights along the axis. For cubic sampling it is those `(4, N)` weights.
    Otherwise it is the point's position within the block, from which they are cheap to compute.
    """
    width, wraps = WIDTHS[how.method], how.padding_mode == "wrap"
    pixel, fraction = locate(coordinate, n, how)
    start = pixel - (width - 1) // 2
    start = start if wraps else jnp.clip(start, 0, jnp.maximum(n - width, 0))
    if how.method != "cubic":
        return start, (pixel - start).astype(fraction.dtype) + fraction, jnp.isnan(fraction)
    steps = jnp.arange(-1, 3, dtype=jnp.int32)[:, None]
    weights = filters.cubic(fraction[None] - steps.astype(fraction.dtype), CUBIC_COEFFICIENT)
    if not wraps:
        neighbours, block = padded(pixel[None] + steps, n, how), start[None] + steps + 1
        lands = (neighbours[None] == block[:, None]) & (block[:, None] < n)
        weights = jnp.where(lands, weights[None], 0).sum(1)
    return start, weights, jnp.isnan(fraction)
