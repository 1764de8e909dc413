"""Sampling one image, `(*spatial, C)`, at points, `(N, d)`, and the derivatives of that.

Left to itself, JAX would keep an `(N, C)` array per tap for the backward pass. Here both pullbacks
are written out, and keep nothing but the arguments.
"""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._core.dtypes import is_floating
from jaxdist._core.lowering import LinearOp, Lowerings
from jaxdist._core.parts import vmap_in_groups
from jaxdist._warp.footprint import Footprint, Sampling, Tap
from jaxdist._warp.masking import masked_product, tamed
from jaxdist._warp.splatting import splat, splat_on_cpu


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
@partial(jax.jit, static_argnames=("how", "dtype"))
def sample(image: jax.Array, points: jax.Array, how: Sampling, dtype: np.dtype) -> jax.Array:
    """Return the `(N, C)` samples as `dtype`. Sums are computed in the dtype of `points`."""
    if how.method == "nearest":
        return _nearest(image, points, how, dtype)
    result = _blend(image, points, how).astype(dtype)
    if how.units == "pixels":  # arithmetic would lose the sign of zero, and subnormal numbers
        whole = jnp.all(points == jnp.floor(points), axis=1, keepdims=True)
        return jnp.where(whole, _nearest(image, points, how, dtype), result)
    return result


def _sample_jvp(how: Sampling, dtype: np.dtype, primals: Sequence, tangents: Sequence) -> Any:
    (image, points), (image_dot, points_dot) = primals, tangents
    result, terms = sample(image, points, how, dtype), []
    if not isinstance(image_dot, SymbolicZero):
        terms.append(_in_image(image_dot.astype(dtype), points, spatial=image.shape[:-1], how=how))
    if not isinstance(points_dot, SymbolicZero) and how.method != "nearest":
        terms.append(_in_points(points_dot, image, points, how=how).astype(dtype))
    return result, reduce(jnp.add, terms) if terms else zero_from_primal(result, True)


sample.defjvp(_sample_jvp, symbolic_zeros=True)


def _nearest(image: jax.Array, points: jax.Array, how: Sampling, dtype: np.dtype) -> jax.Array:
    footprint = Footprint(points, image.shape[:-1], how._replace(method="nearest"))
    [tap] = footprint.taps
    background = footprint.background.astype(dtype) if is_floating(dtype) else dtype.type(0)
    outside = footprint.weight(tap)[:, None] == 0
    return jnp.where(outside, background, footprint.read(image, tap, dtype))


def _blend(image: jax.Array, points: jax.Array, how: Sampling) -> jax.Array:
    footprint = Footprint(points, image.shape[:-1], how)

    def blend(taps: Sequence[Tap]) -> jax.Array:
        pixels, weights = footprint.pixels_and_weights(image, taps)
        return reduce(lax.add, map(masked_product, weights, pixels))

    shape = (points.shape[0], image.shape[-1])
    return footprint.sum(blend, jnp.broadcast_to(footprint.background, shape))


def _dot(left: Iterable[jax.Array], right: Iterable[jax.Array]) -> jax.Array:
    return reduce(lax.add, map(jnp.multiply, left, right))


@partial(jax.jit, static_argnames="how")
def _push_points(move: jax.Array, image: jax.Array, points: jax.Array, how: Sampling) -> jax.Array:
    footprint = Footprint(points, image.shape[:-1], how)
    slopes, moves = footprint.slopes(), jnp.unstack(move, axis=1)

    def change(taps: Sequence[Tap]) -> jax.Array:
        pixels, weights = footprint.pixels_and_weights(image, taps)
        rates = [_dot(slopes(tap), moves)[:, None] for tap in taps]
        return _dot(rates, map(tamed, pixels, weights))

    return footprint.sum(change, jnp.zeros_like(move, shape=(move.shape[0], image.shape[-1])))


@partial(jax.jit, static_argnames="how")
def _pull_to_points(
    cotangent: jax.Array, image: jax.Array, points: jax.Array, how: Sampling
) -> jax.Array:
    # Or XLA would share the gathers with the forward pass, and store them all.
    image, points = lax.optimization_barrier((image, points))
    footprint = Footprint(points, image.shape[:-1], how)
    slopes = footprint.slopes()

    def gradient(taps: Sequence[Tap]) -> jax.Array:
        pixels, weights = footprint.pixels_and_weights(image, taps)
        felt = tamed(cotangent, reduce(lax.add, map(jnp.abs, weights)))
        products = [pixel * felt for pixel in map(tamed, pixels, weights)]
        by_coordinate = zip(*map(slopes, taps), strict=True)
        terms = [_dot((slope[:, None] for slope in axis), products) for axis in by_coordinate]
        columns = [column[:, None] for column in _channel_sums(terms)]
        # Selected, because XLA would store each column before it concatenates them.
        return lax.select_n(*jnp.broadcast_arrays(jnp.arange(len(columns))[None], *columns))

    return footprint.sum(gradient, jnp.zeros_like(points))


@jax.custom_jvp
def _channel_sums(arrays: list[jax.Array]) -> list[jax.Array]:
    """Sum in one reduction. XLA fuses that with the gathers, but not separate sums."""
    zeros = [np.zeros((), x.dtype) for x in arrays]
    add = partial(jax.tree.map, jnp.add)
    count, channels = arrays[0].shape
    if isinstance(channels, int) and channels >= 32 and channels % 4 == 0:
        # XLA would add the channels one by one. Quarters are added as vectors.
        quarters = [x.reshape(count, 4, channels // 4) for x in arrays]
        arrays = lax.reduce(quarters, zeros, add, (1,))
    return lax.reduce(arrays, zeros, add, (1,))


@_channel_sums.defjvp
def _channel_sums_jvp(primals: Sequence, tangents: Sequence) -> Any:
    return _channel_sums(*primals), [x.sum(1) for x in tangents[0]]  # JAX's rule needs fixed sizes


_in_image = LinearOp(
    "grid_sample",
    Lowerings(lambda image, points, spatial, how: sample(image, points, how, image.dtype)),
    Lowerings(
        splat,
        cpu=partial(splat_on_cpu, alone=False),
        one_cpu=partial(splat_on_cpu, alone=True),
        one_cpu_vmap=vmap_in_groups,
    ),
)
_in_points = LinearOp("grid_sample_slope", Lowerings(_push_points), Lowerings(_pull_to_points))
