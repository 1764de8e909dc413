"""Sampling one image, `(*spatial, C)`, at points, `(N, d)`, and the derivatives of that.

Left to itself, JAX would keep an `(N, C)` array per tap for the backward pass. Here both pullbacks
are written out, and keep nothing but the arguments.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._dtypes import is_floating
from jaxdist._image.footprint import Footprint, Sampling, Tap
from jaxdist._linear import with_transpose
from shape_poly import Dim, dimension_as_value

# On a CPU the image's gradient takes the points in this many parts, so that what one step writes
# is still in the cache when the next reads it.
CPU_CHUNKS = 32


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
        push = partial(sample, how=how, dtype=dtype)
        pull = partial(_pull_to_image, spatial=image.shape[:-1], how=how)
        terms.append(with_transpose(push, pull, image_dot, points))
    if not isinstance(points_dot, SymbolicZero) and how.method != "nearest":
        push, pull = partial(_push_points, how=how), partial(_pull_to_points, how=how)
        terms.append(with_transpose(push, pull, points_dot, image, points).astype(dtype))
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
        pixels = [footprint.read(image, tap, points.dtype) for tap in taps]
        weights = [footprint.weight(tap)[:, None] for tap in taps]
        return reduce(lax.add, map(_masked_product, weights, pixels))

    shape = (points.shape[0], image.shape[-1])
    return footprint.sum(blend, jnp.broadcast_to(footprint.background, shape))


def _masked_product(weight: jax.Array, value: jax.Array) -> jax.Array:
    """Return `weight * value`, with 0 for zero times anything. It is linear in `value`."""
    # A test that is the same for all channels would become a branch, and stop vectorisation.
    per_channel = jnp.arange(1, value.shape[1] + 1, dtype=weight.dtype)[None]
    return jnp.where(weight * per_channel == 0, 0, weight * value)


def _tamed(value: jax.Array, weight: jax.Array) -> jax.Array:
    """Zero NaN and infinity where the weight is zero. A finite value still counts for its slope."""
    # One comparison, for the same reason as above.
    masking_weight = jnp.where(jnp.isfinite(value), value.dtype.type(np.nan), 0)
    return jnp.where(weight == masking_weight, 0, value)


def _dot(left: Iterable[jax.Array], right: Iterable[jax.Array]) -> jax.Array:
    return reduce(lax.add, map(jnp.multiply, left, right))


@partial(jax.jit, static_argnames="how")
def _push_points(move: jax.Array, image: jax.Array, points: jax.Array, how: Sampling) -> jax.Array:
    footprint = Footprint(points, image.shape[:-1], how)
    slopes, moves = footprint.slopes(), jnp.unstack(move, axis=1)

    def change(taps: Sequence[Tap]) -> jax.Array:
        pixels = [footprint.read(image, tap, points.dtype) for tap in taps]
        weights = [footprint.weight(tap)[:, None] for tap in taps]
        rates = [_dot(slopes(tap), moves)[:, None] for tap in taps]
        return _dot(rates, map(_tamed, pixels, weights))

    return footprint.sum(change, jnp.zeros_like(move, shape=(move.shape[0], image.shape[-1])))


def _pull_to_points(
    cotangent: jax.Array, image: jax.Array, points: jax.Array, how: Sampling
) -> jax.Array:
    # Or XLA would share the gathers with the forward pass, and store them all.
    image, points = lax.optimization_barrier((image, points))
    footprint = Footprint(points, image.shape[:-1], how)
    slopes, d = footprint.slopes(), points.shape[1]

    def gradient(taps: Sequence[Tap]) -> jax.Array:
        pixels = [footprint.read(image, tap, points.dtype) for tap in taps]
        weights = [footprint.weight(tap)[:, None] for tap in taps]
        sums = _channel_sums([pixel * cotangent for pixel in map(_tamed, pixels, weights)])
        sums = list(map(_tamed, sums, map(footprint.weight, taps)))  # for a NaN cotangent
        columns = [_dot(axis, sums)[:, None] for axis in zip(*map(slopes, taps), strict=True)]
        # Selected, because XLA would store each column before it concatenates them.
        return lax.select_n(*jnp.broadcast_arrays(jnp.arange(d)[None], *columns))

    return footprint.sum(gradient, jnp.zeros_like(points))


@jax.custom_jvp
def _channel_sums(arrays: list[jax.Array]) -> list[jax.Array]:
    """Sum in one reduction. XLA fuses that with the gathers, but not separate sums."""
    zeros = [np.zeros((), x.dtype) for x in arrays]
    return lax.reduce(arrays, zeros, partial(jax.tree.map, jnp.add), (1,))


@_channel_sums.defjvp
def _channel_sums_jvp(primals: Sequence, tangents: Sequence) -> Any:
    return _channel_sums(*primals), [x.sum(1) for x in tangents[0]]  # JAX's rule needs fixed sizes


def _pull_to_image(
    cotangent: jax.Array, points: jax.Array, spatial: Sequence[Dim], how: Sampling
) -> jax.Array:
    scatter = partial(_scatter, spatial=spatial, how=how)
    on_cpu = partial(scatter, chunks=CPU_CHUNKS)
    return lax.platform_dependent(cotangent, points, cpu=on_cpu, default=partial(scatter, chunks=1))


def _scatter(
    cotangent: jax.Array, points: jax.Array, spatial: Sequence[Dim], how: Sampling, chunks: int
) -> jax.Array:
    count, channels = cotangent.shape
    size = min_dim(count // chunks + 1, count)
    spare = channels % 4 // 3  # XLA adds four channels at once, but three one by one
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))

    def add_chunk(total: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
        # The last chunks are moved back to fit, and NaN takes the weight from points seen before.
        start = jnp.minimum(first, dimension_as_value(count - size))
        chunk = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        seen = start + jnp.arange(size) < first
        footprint = Footprint(jnp.where(seen[:, None], jnp.nan, chunk(points)), spatial, how)
        values = jnp.pad(chunk(cotangent).astype(points.dtype), ((0, 0), (0, spare)))

        def add_tap(total: jax.Array, tap: Tap) -> tuple[jax.Array, None]:
            weight = footprint.weight(tap)[:, None]
            terms = weight * _tamed(values, weight)
            return lax.scatter_add(total, footprint.index(tap), terms, numbers), None

        return lax.scan(add_tap, total, list(np.array(footprint.taps, np.int32).T))[0], None

    total = jnp.zeros_like(points, shape=(math.prod(spatial), channels + spare))
    total, _ = lax.scan(add_chunk, total, jnp.arange(chunks) * size)
    return total[:, :channels].astype(cotangent.dtype).reshape(*spatial, channels)
