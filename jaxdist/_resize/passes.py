"""Running a resize or its transpose: one pass over the array for each axis."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.dtypes import working_dtype
from jaxdist._core.fusion import isolated, opaque_true
from jaxdist._core.parts import in_parts, small_part
from jaxdist._resize import band
from jaxdist._resize.coordinates import Array, Line, as_value
from jaxdist._resize.taps import Axis, Rule, Taps
from shape_poly import Dim, dimension_as_value

# Up to this length NumPy makes an axis's table while tracing, which spares compiling the code for
# it. Beyond, the constant would be slow to compile, so the program makes the table itself.
LONGEST_CONSTANT = 2**18
# Storing more elements than this means fresh pages of main memory, at the price of a dozen taps.
LARGEST_STORED = 2**23
SHORTEST_VECTORISED = 16  # contiguous elements that share their taps, such as channels


class Step(NamedTuple):
    """The resizing of one axis. At symbolic sizes it may turn out to have nothing to do."""

    axis: int  # from the end, so that it survives batching
    n_in: Dim
    n_out: Dim
    shrinks: bool
    rule: Rule
    line: Line


class _Pass:
    """A step in one direction, with its table."""

    def __init__(self, step: Step, transposed: bool, dtype: np.dtype, vectorised: jax.Array):
        self.axis, self._vectorised = step.axis, vectorised
        self.shrinks = step.shrinks != transposed
        old, self.size = (step.n_out, step.n_in) if transposed else (step.n_in, step.n_out)
        change = dimension_as_value(self.size - old)
        self.needed = change < 0 if self.shrinks else change > 0
        self._scale = _count([self.size]) / _count([old])
        taps = _taps(step, dtype)
        # The table is a matrix, or for a pass that only copies, the pixel of each output.
        copies = taps.weights is None and not transposed
        self.table = taps.pixels[0] if copies else _matrix(taps, step, transposed, dtype)

    def may_fuse(self, input_is_large: jax.Array | bool) -> jax.Array:
        """Return whether to compute the input anew for every tap that uses it, as XLA likes to.

        That pays only if the taps are few, and they skip pixels or memory is the bottleneck.
        """
        uses = jnp.float32(self.table.width) * self._scale
        few = (self.table.width <= 4) & (uses <= 4)
        return few & ((uses <= 1) | self._vectorised | input_is_large)

    def __call__(self, x: jax.Array, dtype: np.dtype) -> jax.Array:
        axis, needed, table = x.ndim + self.axis, self.needed, self.table
        if isinstance(table, band.Band):
            apply = partial(band.multiply, table, axis=axis)
            # A branch that XLA cannot see through makes it store `x`.
            needed &= self.may_fuse(_count(x.shape) > LARGEST_STORED) | opaque_true()
        else:
            if isinstance(table, jax.Array):  # or XLA computes them anew for every row
                table = isolated(jnp.copy, table)
            apply = partial(band.take, indices=table, axis=axis)
            dtype = x.dtype  # a copy needs no wider type in between
        shape = with_sizes(x.shape, {self.axis: self.size})
        return lax.cond(needed, lambda: apply(x).astype(dtype), lambda: fit(x, shape).astype(dtype))


def run(x: jax.Array, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool) -> jax.Array:
    """Return `x` after the steps, of which those that shrink it come first."""
    untouched = x.shape[x.ndim + max(step.axis for step in steps) + 1 :]
    vectorised = _count(untouched) >= SHORTEST_VECTORISED
    passes = [_Pass(step, transposed, working_dtype(dtype), vectorised) for step in steps]
    shrinking = [one for one in passes if one.shrinks]
    if len(shrinking) < 2 or not all(isinstance(one.table, band.Band) for one in shrinking):
        return _chain(x, passes, dtype)
    growing = passes[len(shrinking) :]
    x = _shrink(x, shrinking, working_dtype(dtype) if growing else dtype)
    return _chain(x, growing, dtype)


def with_sizes(shape: Sequence[Dim], sizes: Mapping[int, Dim]) -> tuple[Dim, ...]:
    """Return `shape` with new sizes on some axes, which count from the end."""
    return tuple(sizes.get(axis, shape[axis]) for axis in range(-len(shape), 0))


def fit(x: jax.Array, shape: Sequence[Dim]) -> jax.Array:
    """Pad or crop to `shape`. Mostly this only spells the same symbolic sizes in another way."""
    padding = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return lax.pad(x, x.dtype.type(0), padding)


def _chain(x: jax.Array, passes: Sequence[_Pass], dtype: np.dtype) -> jax.Array:
    for one in passes:
        x = one(x, dtype if one is passes[-1] else working_dtype(dtype))
    return x


def _shrink(x: jax.Array, passes: Sequence[_Pass], dtype: np.dtype) -> jax.Array:
    """Chain the passes: on a CPU in strips, if what the first one stores would be large."""
    first, second = passes[:2]
    between = with_sizes(x.shape, {first.axis: first.size})
    whole = partial(_chain, passes=passes, dtype=dtype)
    if all(isinstance(size, int) for size in between) and math.prod(between) <= LARGEST_STORED:
        return whole(x)
    stores = first.needed & second.needed & ~second.may_fuse(input_is_large=False)
    is_large = stores & (_count(between) > LARGEST_STORED)
    in_strips = lax.platform_dependent(is_large, cpu=jnp.asarray, default=jnp.zeros_like)
    return lax.cond(in_strips, partial(_chain_in_strips, passes=passes, dtype=dtype), whole, x)


def _chain_in_strips(x: jax.Array, passes: Sequence[_Pass], dtype: np.dtype) -> jax.Array:
    first, *rest = passes
    axis, size = x.ndim + first.axis, small_part(first.size)

    def fill(total: jax.Array, start: jax.Array, overlap: jax.Array) -> jax.Array:
        strip = band.multiply_rows(first.table, x, axis, start, size)
        return lax.dynamic_update_slice_in_dim(total, _chain(strip, rest, dtype), start, axis)

    shape = with_sizes(x.shape, {one.axis: one.size for one in passes})
    return in_parts(fill, jnp.zeros_like(x, dtype, shape), first.size, size)


def _count(shape: Sequence[Dim]) -> jax.Array:
    """Return the number of elements as a float, which does not overflow."""
    return math.prod(
        (jnp.float32(dimension_as_value(size)) for size in shape), start=jnp.float32(1)
    )


def _taps(step: Step, dtype: np.dtype) -> Taps:
    """Apply the step's rule: now, in NumPy and float64, or else as part of the program."""
    sizes = (step.n_in, step.n_out, step.line.span, step.line.steps)
    outputs: Array
    if all(isinstance(size, int) and size <= LONGEST_CONSTANT for size in sizes):
        outputs, dtype = np.arange(step.n_out), np.dtype(float)
    else:
        outputs = jnp.arange(step.n_out, dtype=jnp.int32)
    return step.rule(Axis(step.n_in, step.n_out, step.shrinks, step.line, outputs, dtype))


def _matrix(taps: Taps, step: Step, transposed: bool, dtype: np.dtype) -> band.Band:
    """Return the matrix of these taps, with the edges settled and each output's sum made 1."""
    xp = taps.pixels.__array_namespace__()
    pixels = xp.clip(taps.pixels, 0, as_value(step.n_in - 1, taps.pixels))
    outputs = xp.broadcast_to(xp.arange(step.n_out, dtype=pixels.dtype), pixels.shape)
    weights = xp.ones(pixels.shape, dtype) if taps.weights is None else taps.weights
    if not taps.repeat_edge:
        weights = xp.where(pixels == taps.pixels, weights, 0)
    weights = (weights / weights.sum(0, keepdims=True)).astype(dtype)
    if not transposed:
        return band.from_entries(outputs, pixels, weights, (step.n_out, step.n_in), pixels.shape[0])
    readers = taps.support if step.shrinks else step.line.inverse().cover(taps.support)
    return band.from_entries(pixels, outputs, weights, (step.n_in, step.n_out), readers)
