"""The weights with which the bins of a box read the pixels along one axis.

A bin is the mean of a grid of linear samples, so its weights are separable by axis. There are
`N` boxes of `P` by `Q` bins, and a *tap* is one pixel that a bin reads.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._image.warp.default import read
from jaxdist._image.warp.taps import Sampling, finite_unfused, taps
from shape_poly import Dim, dimension_as_value

CLAMPED = Sampling("linear", "border", align_corners=False, units="pixels")
# Adaptive samples are over half a pixel apart, so four can reach one pixel. One more for rounding.
SAMPLES_NEAR_A_PIXEL = 5

Pair = tuple[jax.Array, jax.Array]


class Pooling(NamedTuple):
    """What is static about a call. Its arrays are the image, the spans and the batch index.

    A span is a box as `(y, x, height, width)`, in units where the centre of pixel `i` is `i`.
    """

    images: tuple[Dim, Dim, Dim]  # (B, H, W)
    shape: tuple[Dim, Dim]
    ratio: int | None
    dtype: np.dtype
    # If true, a one-hot vector follows each span, and the result is the derivative in the element
    # it picks. A weight of zero can have a derivative, so NaN and infinity are then read as 0.
    slope: bool = False
    # If true, the sizes above are those of buffers, and each span ends in the true (H, W, P, Q).
    is_sized: bool = False


class Bins:
    """The `P` bins of each of `N` boxes along the rows (axis 0) or the columns (axis 1)."""

    def __init__(self, spans: jax.Array, pooling: Pooling, axis: int):
        self._span, self._ratio = spans[:, axis:4:2], pooling.ratio
        self._direction = spans[:, 4 + axis : 8 : 2] if pooling.slope else None
        self._length = jnp.array(pooling.images[axis + 1], jnp.int32)
        self._numbers = jnp.arange(pooling.shape[axis], dtype=spans.dtype)[None, None]
        self._bins = dimension_as_value(pooling.shape[axis]).astype(spans.dtype)
        if pooling.is_sized:
            self._length = spans[None, :, axis - 4, None].astype(jnp.int32)
            self._bins = spans[None, :, axis - 2, None]
        size = jax.lax.stop_gradient(self._span[None, :, 1:])
        ratio = pooling.ratio
        self._samples = jnp.full_like(size, ratio) if ratio else _ceil_divide(size, self._bins)

    def weights_at(self, pixels: jax.Array) -> jax.Array:
        """Return the `(K, N, P)` weights of pixels whose shape broadcasts to that."""
        first = 0 if self._ratio else self._last_sample_before(pixels)

        def of_sample(span: jax.Array, offset: jax.Array) -> jax.Array:
            tapped, weights = self._sample_taps(span, first + offset.reshape(1, 1, 1))
            return jnp.where(tapped == pixels[None], weights, 0).sum(0)

        offsets = jnp.arange(self._ratio or SAMPLES_NEAR_A_PIXEL, dtype=self._span.dtype)
        return self._weights_or_slopes(
            lambda span: jax.vmap(of_sample, (None, 0))(span, offsets).sum(0)
        )

    def tap_count(self) -> int | jax.Array:
        """Return the most taps of any bin: two for each sample, or one for each pixel covered."""
        if self._ratio:
            return 2 * self._ratio
        last = self._sample_taps(self._span, jnp.maximum(self._samples - 1, 0))[0][1]
        return (last - self._first_pixel()).max() + 1

    def taps(self, first: int | jax.Array, count: int) -> Pair:
        """Return the `(count, N, P)` pixels and weights from tap `first` on, for even arguments."""
        if not self._ratio:
            pixels = self._first_pixel() + first + jnp.arange(count, dtype=jnp.int32)[:, None, None]
            return jnp.minimum(pixels, self._length - 1), self.weights_at(pixels)
        samples = (first // 2 + jnp.arange(count // 2, dtype=jnp.int32))[:, None, None].astype(
            self._span.dtype
        )
        pixels, _ = self._sample_taps(self._span, samples)
        weights = self._weights_or_slopes(lambda span: self._sample_taps(span, samples)[1])
        return jax.lax.collapse(pixels, 0, 2), jax.lax.collapse(weights, 0, 2)

    def _sample_taps(self, span: jax.Array, sample: jax.Array) -> Pair:
        """Return the two pixels and weights of the sample with this number in each bin."""
        along = self._numbers * self._samples + sample + 0.5
        position = span[None, :, :1] + finite_unfused(along * self._spacing(span))
        # Up to a pixel beyond the last centre, a sample reads the edge. Further out it reads 0.
        counts = (position >= -1) & (position <= self._length.astype(position.dtype))
        counts &= sample < self._samples
        pixels, weights, *_ = taps(position, self._length, CLAMPED)
        share = jnp.where(counts, 1 / jnp.maximum(self._samples, 1), 0)
        return pixels, weights * share[None]

    def _spacing(self, span: jax.Array) -> jax.Array:
        size, count = span[None, :, 1:], self._bins * jnp.maximum(self._samples, 1)
        # XLA's division may be inexact. A Newton step keeps whole-number positions exact.
        spacing = size / count
        return spacing + (size - finite_unfused(spacing * count)) / count

    def _first_pixel(self) -> jax.Array:
        return self._sample_taps(self._span, jnp.zeros_like(self._samples))[0][0]

    def _last_sample_before(self, pixels: jax.Array) -> jax.Array:
        """Return the number of the last sample that is a whole pixel or more before each pixel."""
        span = jax.lax.stop_gradient(self._span)
        spacing = jnp.where(self._samples > 1, self._spacing(span), 1)
        along = (pixels.astype(span.dtype) - 1 - span[None, :, :1]) / spacing
        sample = jnp.floor(along - 0.5 - self._numbers * self._samples)
        return jnp.maximum(jnp.minimum(sample, self._samples - 1), 0)

    def _weights_or_slopes(self, weights: Callable[[jax.Array], jax.Array]) -> jax.Array:
        if self._direction is None:
            return weights(self._span)
        values, slopes = jax.jvp(weights, [self._span], [self._direction])
        moves = self._direction.any(1, keepdims=True)
        return jnp.where(jax.lax.expand_dims(moves, range(values.ndim - 2)), slopes, values)


def footprint(index: jax.Array, rows: Pair, columns: Pair, pooling: Pooling) -> Pair:
    """Return the indices into the flattened images, and the weights, as `(taps, N, P, Q, 1)`."""
    (y, y_weights), (x, x_weights) = rows, columns
    height, width = (jnp.array(size, jnp.int32) for size in pooling.images[1:])
    lines = (index[None, :, None] * height + y) * width
    indices = lines[:, None, :, :, None] + x[None, :, :, None]
    weights = y_weights[:, None, :, :, None] * x_weights[None, :, :, None]
    indices, weights = (jax.lax.collapse(z, 0, 2)[..., None] for z in (indices, weights))
    return indices.astype(jnp.uint32), weights


def pixels_at(image: jax.Array, indices: jax.Array, pooling: Pooling, dtype: np.dtype) -> jax.Array:
    pixels = read(image, indices).astype(dtype)
    return jnp.where(jnp.isfinite(pixels), pixels, 0) if pooling.slope else pixels


def _ceil_divide(size: jax.Array, bins: jax.Array) -> jax.Array:
    """Return `ceil(size / bins)`, also where an inexact division gives 14 / 7 as 2.0000002."""
    nearest = jnp.round(size / bins)
    return jnp.where(nearest * bins < size, nearest + 1, nearest)
