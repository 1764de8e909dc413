"""The lowering that reads like the definition: gather each output's pixels, weigh them and add.

A GPU runs it as about one kernel for each axis.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._core.masking import times_slope
from jaxdist._image.filters import Array
from jaxdist._image.resize.band import sum_over_window, window
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.passes import Pass, Plan, along, take, with_sizes
from shape_poly import Dim


def resample(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    for pass_ in plan.passes(transposed):
        x = run_pass(pass_, x)
    return x


def run_pass(pass_: Pass, x: jax.Array) -> jax.Array:
    if pass_.copies:
        return pass_.copy(x, pass_.taps.first[0])
    first, width, weigh = pass_.matrix()[:3]

    def term(columns: Array) -> jax.Array:
        return _products(x, columns, jnp.asarray(weigh(columns), pass_.weight_dtype), pass_.axis)

    axis = x.ndim + pass_.axis
    return pass_.sum(x, lambda: sum_over_window(term, first, width, axis).squeeze(axis))


def multiply(x: jax.Array, first: jax.Array, weights: jax.Array, axis: int, **_: Any) -> jax.Array:
    """Return for each `i` the sum over `k` of `weights[k, i] * x[first[0, i] + k]` along `axis`."""
    return _products(x, window(first, weights.shape[0]), weights, axis).sum(x.ndim + axis)


def multiply_transposed(
    y: jax.Array, first: jax.Array, weights: jax.Array, axis: int, size: Dim, source: np.dtype
) -> jax.Array:
    """Return the transpose of `multiply` for an `x` of dtype `source`, and this `size`."""
    zeros = jnp.zeros_like(y, shape=with_sizes(y.shape, {axis: size}))
    return add_transposed(zeros, y, first, weights, axis).astype(source)


def add_transposed(
    sums: jax.Array, y: jax.Array, first: jax.Array, weights: jax.Array, axis: int
) -> jax.Array:
    pixels = jnp.clip(window(first, weights.shape[0]), 0, as_value(sums.shape[axis] - 1, first))
    terms = _weighted(jnp.expand_dims(y, axis - 1), _align(weights, axis, y.ndim + 1))
    at = sums.at[(*along(axis, y), pixels)]
    return at.add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _products(x: jax.Array, columns: Array, weights: jax.Array, axis: int) -> jax.Array:
    xp = columns.__array_namespace__()
    pixels = take(x, xp.clip(columns, 0, as_value(x.shape[axis] - 1, columns)), axis)
    return _weighted(pixels.astype(weights.dtype), _align(weights, axis, pixels.ndim))


def _align(weights: jax.Array, axis: int, rank: int) -> jax.Array:
    """Return `(taps, outputs)` weights with this `rank`, and their outputs along `axis`."""
    return lax.expand_dims(weights, [i for i in range(rank) if i - rank not in (axis - 1, axis)])


@jax.custom_jvp
def _weighted(pixels: jax.Array, weights: jax.Array) -> jax.Array:
    """Return the product, in which a weight of zero hides NaN and infinity."""
    # The select comes last: jaxlib 0.10's CPU crashes on a sum of plain products of rank 7 or 8.
    return jnp.where(weights == 0, 0, pixels * weights)


def _weighted_jvp(primals: Sequence, tangents: Sequence) -> Any:
    (pixels, weights), (pixels_dot, weights_dot) = primals, tangents
    terms = []
    if not isinstance(pixels_dot, jax.custom_derivatives.SymbolicZero):
        terms.append(_weighted(pixels_dot, weights))
    if not isinstance(weights_dot, jax.custom_derivatives.SymbolicZero):
        # Mask every NaN and infinity: a weight of zero can have a derivative, and a later pass may
        # give this pixel weight zero.
        terms.append(times_slope(weights_dot, jnp.where(jnp.isfinite(pixels), pixels, 0)))
    return _weighted(pixels, weights), sum(terms[1:], terms[0])


_weighted.defjvp(_weighted_jvp, symbolic_zeros=True)
