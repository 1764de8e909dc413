"""Resizing as a linear JAX primitive.

JAX would transpose the gathers into scatters, which XLA runs an element at a time. The transpose
of a banded matrix is banded too, so here the gradient is the same kind of loop as the value.

`with_transpose` would not do: it needs a function that JAX can differentiate, and the loop masks
bits. Here the primitive is its own derivative, of every order.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import max_dim, min_dim
from jax.interpreters import ad

from jaxdist._core.primitive import define
from jaxdist._resize.coordinates import Placement
from jaxdist._resize.passes import Step, fit, run, with_sizes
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
        x = _primitive().bind(fit(x, filled), steps=steps, dtype=dtype, transposed=False)
    return fit(x, shape).astype(dtype)


def _abstract_eval(x: Any, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool) -> Any:
    sizes = {step.axis: step.n_in if transposed else step.n_out for step in steps}
    return x.update(shape=with_sizes(x.shape, sizes), dtype=dtype, weak_type=False)


def _transpose(
    cotangent: Any, x: Any, *, steps: Sequence[Step], dtype: np.dtype, transposed: bool
) -> list[jax.Array]:
    return [_primitive().bind(cotangent, steps=steps[::-1], dtype=dtype, transposed=not transposed)]


def _batch(args: Sequence[jax.Array], axes: Sequence[int], **params: Any) -> tuple[jax.Array, int]:
    return _primitive().bind(jnp.moveaxis(args[0], axes[0], 0), **params), 0


@cache
def _primitive() -> Any:
    primitive = define("resample", run, _abstract_eval, _batch)
    ad.deflinear2(primitive, _transpose)
    return primitive
