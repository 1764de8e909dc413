"""The masking rules of `grid_sample`.

Where the image's size varies, the points are located by its true lengths. The op then samples the
buffer at those positions, with zero padding.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.padding import buffer_lengths, each_example, example_rank, last_axes, true_length
from jaxdist._image.warp.taps import FAR, WIDTHS, Sampling, has_position, locate, padded
from shape_poly import Dim
from shape_poly._masking.buffers import take
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import Extent, buffers, varies

MARGIN = 3  # of pixels; a cubic sample that lies further out equals one that reads only these


class _Canvas:
    """An image's buffer, arranged so that zero padding gives the samples of the true image.

    Taps that are padded one by one read a margin, which holds the pixels that they stand for.
    """

    def __init__(self, step: Step, spatial: Sequence[Extent], how: Sampling):
        self._how, self._room = how, buffers(spatial)
        self._lengths = [true_length(step, size) for size in spatial]
        pads_each_tap = how.method == "cubic" or (how.method, how.padding_mode) == (
            "linear",
            "wrap",
        )
        self._margin = MARGIN if pads_each_tap and how.padding_mode != "zeros" else 0
        self.spatial = tuple(length + 2 * self._margin for length in self._room)
        units = "pixels" if how.units == "pixels" else "located"
        self.how = Sampling(how.method, "zeros", align_corners=False, units=units)

    def cleared(self, image: Padded) -> jax.Array:
        """Return the image with zeros in the junk that a tap can reach."""
        if self._margin or self._how.method == "nearest":
            return image.array
        return image.filled(0, last_axes(image, len(self._room) + 1)[:-1])

    def paint(self, image: jax.Array) -> jax.Array:
        """Return one image with its margin."""
        for axis, n in enumerate(self._lengths if self._margin else ()):
            pixels = lax.iota(jnp.int32, self.spatial[axis]) - self._margin
            image = take(image, padded(pixels, n, self._how), axis)
        return image

    def fold(self, canvas: jax.Array) -> jax.Array:
        """The transpose of `paint`."""
        like = jax.ShapeDtypeStruct((*self._room, canvas.shape[-1]), canvas.dtype)
        return jax.linear_transpose(self.paint, like)(canvas)[0] if self._margin else canvas

    def positions(self, points: jax.Array) -> jax.Array:
        how = self._how
        n = lax.expand_dims(jnp.stack(self._lengths[::-1]), range(points.ndim - 1))
        pixel, fraction = locate(points, n, how)
        if how.padding_mode == "wrap":
            pixel %= n
        elif self._margin:
            pixel = jnp.clip(pixel, 1 - MARGIN, n)
        whole = (pixel + self._margin).astype(points.dtype)
        if how.padding_mode == "zeros":  # A point past the true image must have no weight at all.
            whole = jnp.where(pixel >= n + (WIDTHS[how.method] - 1) // 2, FAR, whole)
        return whole + fraction


def sample(
    step: Step, image: Padded, points: Padded, *, spatial: tuple[Dim, ...], how: Sampling, **_: Any
) -> Any:
    if not varies(*(sizes := step.frame.bucket.read(spatial))):
        return step.bind(image.array, points.array)
    canvas = _Canvas(step, sizes, how)

    def run(image: jax.Array, points: jax.Array) -> jax.Array:
        arrays = canvas.paint(image), canvas.positions(points)
        return step.bind(*arrays, spatial=canvas.spatial, how=canvas.how, vmaps=())

    return each_example(step, run)(canvas.cleared(image), _tame(points))


def splat(
    step: Step, values: Padded, points: Padded, *, spatial: tuple[Dim, ...], how: Sampling, **_: Any
) -> Any:
    """A junk point has finite weights, whatever it holds, so it is enough that it adds zero."""
    cleared = values.filled(0)
    if not varies(*(sizes := step.frame.bucket.read(spatial))):
        return step.bind(cleared, points.array, spatial=buffer_lengths(step, spatial))
    canvas = _Canvas(step, sizes, how)

    def run(values: jax.Array, points: jax.Array) -> jax.Array:
        options = {"spatial": canvas.spatial, "how": canvas.how, "vmaps": ()}
        return canvas.fold(step.bind(values, canvas.positions(points), **options))

    return each_example(step, run)(cleared, _tame(points))


def points_gradient(
    step: Step, cotangent: Padded, image: Padded, points: Padded, *, how: Sampling
) -> Any:
    # The channels are summed, and each call leaves its zeros in the value. `splat` clears all of
    # the cotangent, so the two then share one copy.
    cotangent.filled(0)
    image.filled(0, last_axes(image, 1))
    if not varies(*(sizes := image.shape[-example_rank(step, 1) : -1])):
        return step.bind(cotangent.array, image.array, points.array)
    canvas = _Canvas(step, sizes, how)

    def run(cotangent: jax.Array, image: jax.Array, points: jax.Array) -> jax.Array:
        positions, slopes = jax.jvp(canvas.positions, [points], [jnp.ones_like(points)])
        found = step.bind(cotangent, canvas.paint(image), positions, how=canvas.how, vmaps=())
        chained = jnp.where(slopes == 0, 0, slopes * found)
        return jnp.where(has_position(points, how), chained, found)  # which marks a NaN point

    return each_example(step, run)(cotangent.array, canvas.cleared(image), _tame(points))


def _tame(points: Padded) -> jax.Array:
    """Move junk points between pixels, since the kernels go over NaN and whole pixels twice."""
    return points.filled(0.123)
