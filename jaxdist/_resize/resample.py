"""Resizing as a linear JAX primitive.

JAX would transpose the gathers into scatters, which XLA runs an element at a time. The transpose
of a banded matrix is banded too, so here the gradient is the same kind of loop as the value.
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax.core import max_dim, min_dim

from jaxdist._core.lowering import LinearOp, Lowerings
from jaxdist._resize.coordinates import Placement
from jaxdist._resize.passes import Step, fit, run
from jaxdist._resize.taps import Rule
from shape_poly import Dim, decide, symbolic_equal_dim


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
        x = _resample(fit(x, filled), steps=steps, dtype=dtype)
    return fit(x, shape).astype(dtype)


def _forward(x: jax.Array, steps: Sequence[Step], dtype: np.dtype) -> jax.Array:
    return run(x, steps=steps, dtype=dtype, transposed=False)


def _transpose(x: jax.Array, steps: Sequence[Step], dtype: np.dtype) -> jax.Array:
    return run(x, steps=steps[::-1], dtype=dtype, transposed=True)


_resample = LinearOp("resample", Lowerings(_forward), Lowerings(_transpose), takes_batch=True)
