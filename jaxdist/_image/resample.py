"""Resizing as a linear JAX primitive.

JAX would transpose the gathers into scatters, which XLA runs an element at a time. The transpose
of a banded matrix is banded too, so here the gradient is the same kind of loop as the value.

`with_transpose` would not do: it needs a function that JAX can differentiate, and the loop masks
bits. Here the primitive is its own derivative, of every order.
"""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim
from jax.interpreters import ad

from jaxdist._dtypes import working_dtype
from jaxdist._fusion import opaque_true
from jaxdist._image import band
from jaxdist._image.coordinates import Array, Line, Placement, as_value
from jaxdist._image.taps import Axis, Rule, Taps
from jaxdist._primitive import define
from shape_poly import Dim, decide, dimension_as_value, symbolic_equal_dim

# Up to this length NumPy makes an axis's table while tracing, which spares compiling the code for
# it. Beyond, the constant would be slow to compile, so the program makes the table itself.
LONGEST_CONSTANT = 2**18
# Storing more elements than this means fresh pages of main memory, at the price of a dozen taps.
LARGEST_CACHED = 2**23
SHORTEST_VECTORISED = 16  # contiguous elements that share their taps, such as channels


class Step(NamedTuple):
    """The resizing of one axis. At symbolic sizes it may turn out to have nothing to do."""

    axis: int  # from the end, so that it survives batching
    n_in: Dim
    n_out: Dim
    shrinks: bool
    rule: Rule
    line: Line


def resample(
    x: jax.Array, shape: Sequence[Dim], rule: Rule, placement: Placement, dtype: np.dtype
) -> jax.Array:
    """Return `x` resized to `shape`, one axis after another.

    Axes shrink before any grows, so nothing in between is larger than both ends. A step along an
    outer axis moves whole rows, which is the cheap kind, so it gets the larger array.
    """
    shrinking, growing, filled = [], [], list(x.shape)
    for axis in range(-x.ndim, 0):
        if symbolic_equal_dim(x.shape[axis], shape[axis]):
            continue
        # A symbolic size may be 0, and it may be either the larger or the smaller of the two.
        n_in, n_out = max_dim(x.shape[axis], 1), max_dim(shape[axis], 1)
        filled[axis], line, least = n_in, placement(n_in, n_out), n_in
        if not decide(n_in, "<=", n_out):
            least = min_dim(n_in, n_out)
            shrinking.append(Step(axis, n_in, least, True, rule, line))
        if not decide(n_in, ">=", n_out):
            growing.append(Step(axis, least, n_out, False, rule, line))
    steps = (*shrinking, *reversed(growing))
    if steps:
        x = _primitive().bind(_fit(x, filled), steps=steps, dtype=dtype, transposed=False)
    return _fit(x, shape).astype(dtype)


def _fit(x: jax.Array, shape: Sequence[Dim]) -> jax.Array:
    """Pad or crop to `shape`. Mostly this only spells the same symbolic sizes in another way."""
    padding = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return lax.pad(x, x.dtype.type(0), padding)


def _shape_after(shape: Sequence[Dim], steps: Sequence[Step], transposed: bool) -> tuple[Dim, ...]:
    sizes = list(shape)
    for step in steps:
        sizes[step.axis] = step.n_in if transposed else step.n_out
    return tuple(sizes)


def _run(x: jax.Array, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool) -> jax.Array:
    untouched = x.shape[x.ndim + max(step.axis for step in steps) + 1 :]
    vectorised = _count(untouched) >= SHORTEST_VECTORISED
    for step in steps[:-1]:
        x = _run_step(x, step, transposed, vectorised, working_dtype(dtype))
    return _run_step(x, steps[-1], transposed, vectorised, dtype)


def _run_step(
    x: jax.Array, step: Step, transposed: bool, vectorised: jax.Array, dtype: np.dtype
) -> jax.Array:
    axis, shape = x.ndim + step.axis, _shape_after(x.shape, [step], transposed)
    change = dimension_as_value(step.n_in - step.n_out)
    needed = change > 0 if step.shrinks else change < 0
    taps = _taps(step, working_dtype(dtype))
    if taps.weights is None and not transposed:
        pixels = taps.pixels[0]
        if isinstance(pixels, jax.Array):  # or XLA computes them anew for every row
            pixels = lax.cond(opaque_true(), jnp.copy, jnp.zeros_like, pixels)
        apply = partial(band.take, indices=pixels, axis=axis)
        dtype = x.dtype  # a copy needs no wider type in between
    else:
        matrix = _matrix(taps, step, transposed, working_dtype(dtype))
        apply = partial(band.multiply, matrix, axis=axis)
        # XLA likes to compute `x` anew for every tap that uses it, unless a branch is in the
        # way. That pays only if the taps are few, and they skip pixels or memory is the bottleneck.
        uses = jnp.float32(matrix.width) * _count(shape) / _count(x.shape)
        few = (matrix.width <= 4) & (uses <= 4)
        may_fuse = few & ((uses <= 1) | vectorised | (_count(x.shape) > LARGEST_CACHED))
        needed &= may_fuse | opaque_true()
    return lax.cond(
        needed, lambda x: apply(x).astype(dtype), lambda x: _fit(x, shape).astype(dtype), x
    )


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


def _abstract_eval(x: Any, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool) -> Any:
    return x.update(shape=_shape_after(x.shape, steps, transposed), dtype=dtype, weak_type=False)


def _transpose(
    cotangent: Any, x: Any, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool
) -> list[jax.Array]:
    return [_primitive().bind(cotangent, steps=steps[::-1], dtype=dtype, transposed=not transposed)]


def _batch(args: Sequence[jax.Array], axes: Sequence[int], **params: Any) -> tuple[jax.Array, int]:
    return _primitive().bind(jnp.moveaxis(args[0], axes[0], 0), **params), 0


@cache
def _primitive() -> Any:
    primitive = define("resample", _run, _abstract_eval, _batch)
    ad.deflinear2(primitive, _transpose)
    return primitive
