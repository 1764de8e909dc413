"""Resizing a traced box of one image, `(H, W, C)`, by the rules that resize a whole axis."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.custom_derivatives import zero_from_primal

from jaxdist._core.checks import is_empty
from jaxdist._core.dtypes import is_floating, working_dtype
from jaxdist._core.fusion import computed_once
from jaxdist._core.lowering import LinearOp, Lowerings
from jaxdist._core.masking import one_or_nan
from jaxdist._core.parts import vmap_in_groups
from jaxdist._resize import band, cpu, default, tpu
from jaxdist._resize.casts import cast, sum_dtype
from jaxdist._resize.coordinates import Line, as_value, half_pixel
from jaxdist._resize.passes import fit, take
from jaxdist._resize.taps import Axis, Rule, Taps, window
from shape_poly import Dim, broadcast_to, symbolic_equal_dim

LONGEST_SIDE = 2**24  # float32 holds every whole number up to here


class BoxLine(NamedTuple):
    """A `Line` through a traced box: exact for its whole pixels, plus a float for its fractions."""

    whole: Line  # across the whole numbers below the box's two edges, from `origin`
    origin: jax.Array
    offset: jax.Array  # output `i` lies `offset + slope * i` further
    slope: jax.Array
    n_in: Dim

    def plus_half(self) -> "BoxLine":
        return self._replace(whole=self.whole.plus_half())

    def borders(self) -> "BoxLine":
        return self._replace(whole=self.whole.borders(), offset=self.offset - self.slope / 2)

    def cover(self, outputs: int) -> Dim:
        """Return what the largest box needs, since the number of taps is a size of the program."""
        return max_dim(half_pixel(self.n_in, self.whole.steps).cover(outputs), outputs)

    def split(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        real = partial(lax.convert_element_type, new_dtype=self.slope.dtype)
        whole, rest, unit = self._split_whole(index)
        rest = real(rest) + (self.offset + self.slope * real(index)) * real(unit)
        carry = _floor(rest / real(unit))
        return (
            self.origin + whole + carry,
            rest - real(carry * unit),
            real(unit),
        )

    def _split_whole(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        largest = 4 * (self.n_in + 1) * (self.whole.steps + 1)
        if not isinstance(largest, int) or largest >= 2**31:
            return self.whole.split(index)
        # One division compiles much sooner than the long one, and `lax` needs a positive dividend.
        span, steps, shift = (as_value(size, index) for size in self.whole)
        dividend, unit = 2 * span * index + shift + 2 * steps, 2 * steps
        return lax.div(dividend, unit) - 1, lax.rem(dividend, unit), unit

    def floor(self, index: jax.Array) -> jax.Array:
        return self.split(index)[0]

    def floor_before(self, index: jax.Array, outputs: int) -> jax.Array:
        """Return the floor of the position that lies this many of the larger pixels earlier."""
        whole, rest, unit = self.split(index)
        return whole + _floor(rest / unit - outputs / self.density(rest))

    def density(self, like: jax.Array) -> jax.Array:
        """Return how many outputs there are to a pixel, or 1 where the box grows."""
        stride = as_value(self.whole.span, like) / as_value(self.whole.steps, like) + self.slope
        return 1 / jnp.where(stride > 1, stride, 1)


class Side(NamedTuple):
    """One axis of a box, cut to the image."""

    axis: Axis
    low: jax.Array  # the first and last pixels that it touches
    high: jax.Array
    is_valid: jax.Array


def crop_batch(
    image: jax.Array, box: jax.Array, batch: tuple[Dim, ...], **options: Any
) -> tuple[jax.Array, jax.Array]:
    """Return `_crop_one` over the `batch` that both broadcast to. A shared image is not copied."""
    if not batch:
        return _crop_one(image, box, **options)
    arrays, axes = [], []
    for x, own_rank in ((image, 3), (box, 1)):
        x = lax.expand_dims(x, range(len(batch) + own_rank - x.ndim))
        is_shared = symbolic_equal_dim(x.shape[0], 1) and not symbolic_equal_dim(batch[0], 1)
        arrays.append(x[0] if is_shared else broadcast_to(x, (batch[0], *x.shape[1:])))
        axes.append(None if is_shared else 0)
    return jax.vmap(partial(crop_batch, batch=batch[1:], **options), axes)(*arrays)


def _crop_one(
    image: jax.Array,
    box: jax.Array,
    shape: tuple[Dim, ...],
    method: str,
    rule: Rule,
    dtype: np.dtype,
) -> tuple[jax.Array, jax.Array]:
    """Return the resized box, and whether it was valid."""
    working = sum_dtype(image.dtype, dtype)
    edges, full_shape = (box[1::2], box[::2]), (*shape, image.shape[2])
    sides = [_side(edges[i], image.shape[i], max_dim(shape[i], 1), working) for i in range(2)]
    is_valid = sides[0].is_valid & sides[1].is_valid
    if is_empty((*image.shape, *shape)):
        result = jnp.zeros_like(box, dtype, full_shape)
    elif method == "nearest-exact":
        result = _copy(image, [_pixels_in_float32(side) for side in sides], dtype)
    elif method == "nearest":
        result = _copy(image, [_pixels(side, rule(side.axis)) for side in sides], dtype)
    else:
        tables = [table for side in sides for table in _table(side, rule(side.axis))]
        result = _blend(image, tables, dtype)
    return jnp.where(is_valid, fit(result, full_shape), _mark(is_valid, dtype)), is_valid


def _mark(is_valid: jax.Array, dtype: np.dtype) -> jax.Array | np.ndarray:
    """Return what fills the result of a bad box. In an unsigned type, -1 is the largest value."""
    if is_floating(dtype):
        return one_or_nan(is_valid, dtype)
    return np.array(0 if dtype == np.bool_ else -1).astype(dtype)


def _side(edges: jax.Array, n_in: Dim, n_out: Dim, dtype: np.dtype) -> Side:
    edges = edges.astype(working_dtype(edges.dtype))
    is_finite, end = jnp.isfinite(edges).all(), as_value(n_in, edges)
    # Not `clip`, which halves the derivative of an edge that lies on the image's.
    inside = jnp.where(is_finite & (edges >= 0), jnp.where(edges <= end, edges, end), 0)
    flips = inside[1] < inside[0]
    inside = jnp.where(flips, inside[::-1], inside)
    wholes = _floor(jnp.concatenate([inside, -inside[1:]]))
    low, whole_high, high = wholes[0], wholes[1], -wholes[2] - 1
    fractions = (inside - wholes[:2].astype(inside.dtype)).astype(dtype)
    slope = (fractions[1] - fractions[0]) / as_value(n_out, fractions)

    span, steps = whole_high - low, as_value(n_out, low)
    line: Any = BoxLine(Line(span, n_out, span - steps), low, fractions[0] + slope / 2, slope, n_in)
    outputs = jnp.arange(n_out, dtype=np.int32)[None]
    outputs = jnp.where(flips, steps - 1 - outputs, outputs)
    axis = Axis(n_in, n_out, True, line, outputs, dtype)
    return Side(axis, jnp.minimum(low, high.clip(0)), high.clip(0), low <= high)


def _floor(x: jax.Array) -> jax.Array:
    """Return the floor as an integer that is stored.

    XLA may repeat a computation in several loops, and round it differently in each. Near a whole
    number, the pixels that are read would then be one away from those that were weighed.
    """
    return lax.optimization_barrier(computed_once(jnp.floor(x).astype(np.int32)))


def _pixels(side: Side, taps: Taps) -> jax.Array:
    return jnp.clip(taps.first[0], side.low, side.high)


def _pixels_in_float32(side: Side) -> jax.Array:
    """Break the ties of a box of whole numbers as `resize` does for "nearest-exact"."""
    axis = side.axis
    line: Any = axis.line
    exact = line.plus_half().floor(axis.outputs)
    if axis.is_concrete:
        # A table, because XLA's division is not always correctly rounded.
        strides = jnp.asarray(np.arange(axis.n_in + 1) / axis.n_out, np.float32)
        centres = (axis.outputs.astype(np.float32) + 0.5) * strides[line.whole.span]
        is_whole = (line.offset == 0) & (line.slope == 0)
        exact = jnp.where(is_whole, side.low + centres.astype(np.int32), exact)
    return jnp.clip(exact[0], side.low, side.high)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _copy(image: jax.Array, pixels: list[jax.Array], dtype: np.dtype) -> jax.Array:
    return cast(take(take(image, pixels[0], 0), pixels[1], 1), dtype)


@_copy.defjvp
def _copy_jvp(dtype: np.dtype, primals: Sequence, tangents: Sequence) -> Any:
    (image, pixels), result = primals, _copy(*primals, dtype)
    if not (is_floating(image.dtype) and is_floating(dtype)):
        return result, zero_from_primal(result)
    # As a blend with one tap, the gradient is summed in at least float32.
    ones = partial(jnp.ones_like, dtype=sum_dtype(image.dtype, dtype))
    tables = [table for first in pixels for table in (first[None], ones(first[None]))]
    return result, _blend(tangents[0], tables, dtype)


def _blend(image: jax.Array, tables: list[jax.Array], dtype: np.dtype) -> jax.Array:
    if not is_floating(dtype):
        image, tables = lax.stop_gradient((image, tables))
    return _crop(image, *tables, sizes=image.shape[:2], source=image.dtype, target=dtype)


def _table(side: Side, taps: Taps) -> tuple[jax.Array, jax.Array]:
    """Return each output's first pixel, `(1, outputs)`, and weights, `(taps, outputs)`."""
    first = jnp.clip(taps.first, side.low, side.high)
    pixels = window(first, taps.width)
    weights = band.of_outputs(taps, side.low, side.high, unroll=False).weigh(pixels)
    # A box of no width covers no area, and then gives the pixel that it lies in.
    covers_nothing = (weights == 0).all(0, keepdims=True)
    return first, jnp.where(covers_nothing & (pixels == first), 1, weights)


def _forward(image: jax.Array, *tables: jax.Array, target: np.dtype, **_: Any) -> jax.Array:
    rows = _multiply(image, *tables[:2], axis=-3, size=image.shape[-3], source=image.dtype)
    return cast(
        _multiply(rows, *tables[2:], axis=-2, size=rows.shape[-2], source=rows.dtype), target
    )


def _backward(
    cotangent: jax.Array, *tables: jax.Array, sizes: tuple[Dim, Dim], source: np.dtype, **_: Any
) -> jax.Array:
    working = tables[1].dtype
    rows = _multiply.transpose(
        cotangent.astype(working), *tables[2:], axis=-2, size=sizes[1], source=working
    )
    return _multiply.transpose(rows, *tables[:2], axis=-3, size=sizes[0], source=source)


_multiply = LinearOp(
    "multiply_band",
    Lowerings(default.multiply, cpu=cpu.multiply, tpu=tpu.multiply),
    Lowerings(default.multiply_transposed, tpu=tpu.multiply_transposed),
)
# Both axes as one op, so that a CPU can take a few images at a time, and keep them in its cache.
_crop = LinearOp(
    "resized_crop",
    Lowerings(_forward, one_cpu=_forward, one_cpu_vmap=vmap_in_groups),
    Lowerings(_backward, one_cpu=_backward, one_cpu_vmap=vmap_in_groups),
)
