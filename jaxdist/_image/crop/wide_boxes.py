"""The weights of a box that is larger than its image.

Its outputs may have any number of taps, so a table with a row for each output has no static width.
But each pixel reaches only a few outputs, so this table has a row for each pixel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from jaxdist._core.masking import with_exact_values
from jaxdist._core.second_pass import add_if
from jaxdist._image.crop.boxes import BoxLine, side_of
from jaxdist._image.filters import Filter
from jaxdist._image.resize.band import window
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.passes import take
from jaxdist._image.resize.rules import snap
from shape_poly import Dim

# A linear or cubic filter is a cubic between whole numbers. One of Lanczos is within 1e-6 of one on
# this many pieces of such a stretch.
LANCZOS_PIECES = 8


def is_wide(edges: jax.Array, n_in: Dim, n_out: Dim) -> jax.Array:
    return abs(edges[1] - edges[0]) > as_value(max_dim(n_in, n_out), edges)


class _WideSide:
    """One axis of a box. Its outputs are counted from the lower edge, whether or not it flips."""

    def __init__(self, edges: jax.Array, n_in: Dim, n_out: Dim, dtype: np.dtype):
        self.side = side_of(edges, n_in, n_out, dtype)
        self._line = cast(BoxLine, self.side.axis.line)
        self._real, self._end = self.side.axis.real, as_value(n_in, self.side.low)
        self._steps = as_value(n_out, self.side.low)
        self._start = self._line.offset - self._line.slope / 2  # past the first pixel's border
        self.length = self._real(self._line.whole.span) + self._line.slope * self._real(self._steps)
        self.pixel = 2 * self._real(self._steps)  # its width, where an output's is `2 * length`

    def offsets(self, pixels: jax.Array, outputs: jax.Array) -> jax.Array:
        """Return how far pixels lie past nearby outputs, which is exact for whole edges."""
        # The two products may wrap around, but their difference is small.
        whole = (2 * (pixels - self.side.low) + 1) * self._steps
        whole -= (2 * outputs + 1) * self._line.whole.span
        moved = self._start + self._line.slope * (self._real(outputs) + 0.5)
        return self._real(whole) - moved * self.pixel

    def nearest_outputs(self, pixels: jax.Array) -> jax.Array:
        along = self._real(pixels - self.side.low) + 0.5 - self._start
        place = jnp.clip(
            along * self._real(self._steps) / self.length, 0, self._real(self._steps - 1)
        )
        return lax.optimization_barrier(lax.stop_gradient(place).astype(np.int32))

    def pixels_from(self, places: jax.Array) -> jax.Array:
        """Return the first pixel whose centre is at or past each place, given in outputs."""
        along = self._start + places * self.length / self._real(self._steps)
        found = jnp.ceil(lax.stop_gradient(along) - 0.5).astype(np.int32)
        return self.side.low + lax.optimization_barrier(found)

    def weigh(self, filter_: Filter | None, offsets: jax.Array) -> jax.Array:
        """Return a filter's weights, or without one how much of each pixel the output covers."""
        if filter_:
            return filter_(snap(offsets / (2 * self.length)))
        return self._within(offsets + self.pixel / 2) - self._within(offsets - self.pixel / 2)

    def area_sums(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the sums of each output's weights inside the image, and outside it."""
        before, after = self.pixels_from(
            self._real(outputs) + np.array([[-2], [3]], self.length.dtype)
        )
        borders = jnp.stack([jnp.clip(x, before, after) for x in (0, self._end)])
        start, stop = self._within(self.offsets(borders, outputs) - self.pixel / 2)
        return stop - start, (start + self.length) + (self.length - stop)

    def filter_sums(
        self, outputs: jax.Array, filter_: Filter, radius: int
    ) -> tuple[jax.Array, jax.Array]:
        """Return the same for a filter, at a cost that does not grow with the number of taps.

        The mean of a cubic over consecutive pixels is its mean over two points, which lie one
        standard deviation of those pixels to either side of their middle.
        """
        side, pieces = self.side, 2 * radius * (1 if radius <= 2 else LANCZOS_PIECES)
        knots = np.linspace(0.5 - radius, 0.5 + radius, pieces + 1, dtype=side.axis.dtype)
        reach = self.pixels_from(self._real(outputs) + knots[:, None])
        cuts = jnp.clip(reach, side.low + 1, side.high)  # the two end pixels are added apart
        parts = jnp.minimum(cuts, 0), jnp.clip(cuts, 0, self._end), jnp.maximum(cuts, self._end)
        cuts = jnp.stack(parts)
        count = self._real(cuts[:, 1:] - cuts[:, :-1])
        deviation = jnp.sqrt(jnp.maximum(count * count - 1, 0) / 12)
        nodes = jnp.stack([(count - 1) / 2 - deviation, (count - 1) / 2 + deviation])
        offsets = self.offsets(cuts[:, :-1], outputs[None])[None] + nodes * self.pixel
        before, inside, after = (count[None] / 2 * self.weigh(filter_, offsets)).sum((0, 2))

        ends = jnp.stack([side.low, side.high])[:, None]
        at_ends = self.weigh(filter_, self.offsets(ends, outputs)) * side.shares[:, None]
        at_ends = jnp.where((ends >= reach[:1]) & (ends < reach[-1:]), at_ends, 0)
        inside += jnp.where(side.in_image(ends), at_ends, 0).sum(0)
        return inside, before + after + jnp.where(side.in_image(ends), 0, at_ends).sum(0)

    def _within(self, offsets: jax.Array) -> jax.Array:
        inside = jnp.where(offsets < self.length, offsets, self.length)
        return jnp.where(inside < -self.length, -self.length, inside)


def table(
    pick: Callable[..., jax.Array],
    edges: jax.Array,
    *,
    n_in: Dim,
    n_out: Dim,
    filter_: Filter | None,
    radius: int,
    dtype: np.dtype,
) -> list[jax.Array]:
    """Return each pixel's first output and weights, and each output's weight outside the image.

    The weights are zero unless the box is wide. `pick` is the primitive of `pick_outputs`.
    """
    wide = is_wide(edges, n_in, n_out)
    placeholder = np.array([0, 2], edges.dtype)
    box = _WideSide(jnp.where(wide, edges, placeholder), n_in, n_out, dtype)
    side, outputs = box.side, box.side.outputs
    inside, outside = (
        box.filter_sums(outputs, filter_, radius) if filter_ else box.area_sums(outputs)
    )
    scale = jnp.where(wide, 1 / jnp.where(wide, inside + outside, 1), 0)

    pixels = jnp.arange(n_in, dtype=np.int32)[None]
    first = jnp.maximum(side.in_order(box.nearest_outputs(pixels)) - radius, 0)
    reached = window(first, 2 * radius + 1)
    outputs = jnp.minimum(reached, as_value(n_out - 1, reached))
    weights = box.weigh(filter_, box.offsets(pixels, side.in_order(outputs)))
    weights = weights * side.coverage(pixels) if filter_ else weights
    counts = (outputs == reached) & (pixels >= side.low) & (pixels <= side.high)
    weights = jnp.where(counts, weights * pick(scale, outputs, size=n_out), 0)
    return [first, weights, with_exact_values(outside * scale, wide & (inside == 0), dtype.type(1))]


def pick_outputs(values: jax.Array, index: jax.Array, *, size: Dim) -> jax.Array:
    return take(values, index, 0)


def place_outputs(values: jax.Array, index: jax.Array, *, size: Dim) -> jax.Array:
    return jnp.zeros_like(values, shape=(size,)).at[index].add(values, mode="promise_in_bounds")


def zeros(
    edges: jax.Array, *, n_in: Dim, n_out: Dim, radius: int, dtype: np.dtype, **_: Any
) -> list[jax.Array]:
    types = [(np.dtype(np.int32), (1, n_in)), (dtype, (2 * radius + 1, n_in)), (dtype, (n_out,))]
    return [jnp.zeros_like(edges, *type_) for type_ in types]


def table_if_wide(
    pick: Callable[..., jax.Array], edges: jax.Array, **options: Any
) -> list[jax.Array]:
    wide = is_wide(edges, options["n_in"], options["n_out"])
    return add_if(wide, zeros(edges, **options), partial(table, pick, **options), edges)
