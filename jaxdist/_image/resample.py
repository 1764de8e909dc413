"""Resizing as a linear JAX primitive.

JAX would transpose the gathers into scatters, which XLA runs an element at a time. The transpose
of a banded matrix is banded too, so here the gradient is the same kind of loop as the value.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxdist._dtypes import working_dtype
from jaxdist._image import band
from jaxdist._image.coordinates import Array, Line, as_value
from jaxdist._image.taps import Axis, Rule, Taps
from shape_poly import Dim, dimension_as_value, symbolic_equal_dim

# Up to this length NumPy makes an axis's table while tracing, which spares compiling the code for
# it. Beyond, the constant would be slow to compile, so the program makes the table itself.
LONGEST_CONSTANT = 2**15
LARGEST_CACHED = 2**23


class Step(NamedTuple):
    """The resizing of one axis. At symbolic sizes it may turn out to have nothing to do."""

    axis: int  # from the end, so that it survives batching
    n_in: Dim
    n_out: Dim
    shrinks: bool
    rule: Rule
    line: Line


def resample(
    x: jax.Array, shape: Sequence[Dim], rule: Rule, line: Callable[..., Line], dtype: np.dtype
) -> jax.Array:
    """Return `x` resized to `shape`, one axis after another.

    Axes shrink before any grows, so nothing in between is larger than both ends. A step along an
    outer axis moves whole rows, which is the cheap kind, so it gets the larger array.
    """
    shrinking, growing = [], []
    for axis in range(-x.ndim, 0):
        if symbolic_equal_dim(x.shape[axis], shape[axis]):
            continue
        n_in, n_out = max_dim(x.shape[axis], 1), max_dim(shape[axis], 1)
        least = min_dim(n_in, n_out)
        x = _fit(x, axis, n_in)
        shrinking.append(Step(axis, n_in, least, True, rule, line(n_in, n_out)))
        growing.append(Step(axis, least, n_out, False, rule, line(n_in, n_out)))
    steps = [s for s in shrinking + growing[::-1] if not symbolic_equal_dim(s.n_in, s.n_out)]
    x = _resample_p.bind(x, steps=tuple(steps), dtype=dtype, transposed=False)
    for axis, size in enumerate(shape):
        x = _fit(x, axis, size)
    return x


def if_positive(size: Dim, then: Callable, otherwise: Callable, x: jax.Array) -> jax.Array:
    """Branch on a size. XLA removes the other branch of a symbolic one once it knows the sizes."""
    if jax.export.is_symbolic_dim(size):
        return lax.cond(dimension_as_value(size) > 0, then, otherwise, x)
    return then(x) if size > 0 else otherwise(x)


def _fit(x: jax.Array, axis: int, size: Dim) -> jax.Array:
    """Pad or crop an axis to `size`: mostly a way to respell a symbolic size."""
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (0, size - x.shape[axis], 0)
    return x if symbolic_equal_dim(size, x.shape[axis]) else lax.pad(x, x.dtype.type(0), padding)


def _run(x: jax.Array, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool) -> jax.Array:
    *others, last = steps[::-1] if transposed else steps
    for step in others:
        x = _run_step(x, step, transposed, None)
    return _run_step(x, last, transposed, dtype)


def _run_step(x: jax.Array, step: Step, transposed: bool, dtype: np.dtype | None) -> jax.Array:
    axis, working = x.ndim + step.axis, working_dtype(x.dtype)
    taps = _taps(step, working)
    change = step.n_in - step.n_out
    needed = dimension_as_value(change if step.shrinks else -change) > 0
    if taps.weights is None and not transposed:
        dtype = x.dtype
        apply = partial(band.take, indices=taps.pixels[0], axis=axis)
    else:
        dtype = dtype or working
        matrix = _matrix(taps, step, transposed, working)
        apply = partial(band.multiply, matrix, axis=axis, dtype=working)
        needed &= _may_recompute(x, matrix.width) | _true_unknown_to_xla()
    skip = partial(_fit, axis=axis, size=step.n_in if transposed else step.n_out)
    return lax.cond(needed, lambda x: apply(x).astype(dtype), lambda x: skip(x).astype(dtype), x)


def _may_recompute(x: jax.Array, width: Dim) -> jax.Array:
    """Whether to let XLA compute `x` anew for each tap: only if storing it would cost more."""
    size = math.prod(jnp.float32(dimension_as_value(size)) for size in x.shape)
    return (size > LARGEST_CACHED) & (dimension_as_value(width) <= 4)


def _true_unknown_to_xla() -> jax.Array:
    """On a CPU, XLA fuses through an optimisation barrier, but not into a branch that it keeps."""
    true = jnp.array(True)
    return lax.platform_dependent(true, cpu=lax.optimization_barrier, default=lambda true: true)


def _taps(step: Step, dtype: np.dtype) -> Taps:
    sizes = (step.n_in, step.n_out, step.line.span, step.line.steps)
    if all(isinstance(size, int) and size <= LONGEST_CONSTANT for size in sizes):
        outputs, dtype = np.arange(step.n_out), np.dtype(float)
    else:
        outputs = jnp.arange(step.n_out, dtype=jnp.int32)
    return step.rule(Axis(step.n_in, step.n_out, step.shrinks, step.line, outputs, dtype))


def _matrix(taps: Taps, step: Step, transposed: bool, dtype: np.dtype) -> band.Band:
    outputs, pixels, weights = _entries(taps, step.n_in, dtype)
    count, line = taps.pixels.shape[0], step.line
    if not transposed:
        return band.from_entries(outputs, pixels, weights, (step.n_out, step.n_in), count)
    readers = count * line.steps // line.span + 2  # one to round up, one for rounded positions
    return band.from_entries(pixels, outputs, weights, (step.n_in, step.n_out), readers)


def _entries(taps: Taps, n_in: Dim, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """Return the output, the pixel and the final weight of every tap."""
    xp = taps.pixels.__array_namespace__()
    pixels = xp.clip(taps.pixels, 0, as_value(n_in - 1, taps.pixels))
    weights = xp.ones(pixels.shape, dtype) if taps.weights is None else taps.weights
    if not taps.repeat_edge:
        weights = xp.where(pixels == taps.pixels, weights, 0)
    outputs = xp.arange(pixels.shape[1], dtype=pixels.dtype)
    return xp.broadcast_to(outputs, pixels.shape), pixels, weights / weights.sum(0, keepdims=True)


def _abstract_eval(x: Any, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool) -> Any:
    shape = list(x.shape)
    for step in steps[::-1] if transposed else steps:
        shape[step.axis] = step.n_in if transposed else step.n_out
    return x.update(shape=tuple(shape), dtype=dtype, weak_type=False)


def _transpose(cotangent: Any, x: Any, *, transposed: bool, **params: Any) -> list[jax.Array]:
    return [_resample_p.bind(cotangent, transposed=not transposed, **params)]


def _batch(args: Sequence[jax.Array], axes: Sequence[int], **params: Any) -> tuple[jax.Array, int]:
    return _resample_p.bind(jnp.moveaxis(args[0], axes[0], 0), **params), 0


_resample_p = Primitive("resample")
_resample_p.def_impl(_run)
_resample_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_resample_p, mlir.lower_fun(_run, multiple_results=False))
ad.deflinear2(_resample_p, _transpose)
batching.primitive_batchers[_resample_p] = _batch
