"""The C++ kernels: linear and cubic sampling of 2-D float32 images, unless they wrap."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native
from jaxdist._image.warp.default import with_whole_pixels_copied
from jaxdist._image.warp.taps import Location, Sampling, has_position, lengths_of, locate

PADDINGS = ("zeros", "border", "reflection")  # in the order of the kernels' `Padding`
LONGEST_AXIS = 2**23  # a float32 must hold twice that exactly
MOST_ELEMENTS = 2**31 - 1


def _has_kernel(arrays: tuple[Any, ...], image_shape: tuple[int, ...], how: Sampling) -> bool:
    return (
        how.method != "nearest"
        and how.padding_mode in PADDINGS
        and all(x.dtype == np.float32 for x in arrays)
        and arrays[-1].shape[-1] == 2
        and max(image_shape[-3:-1]) <= LONGEST_AXIS
        and 0 < math.prod(image_shape[-3:]) <= MOST_ELEMENTS
    )


def _call(kernel: str, shape: tuple[int, ...], how: Sampling, *arrays: jax.Array) -> jax.Array:
    return _native.call(
        kernel,
        jax.ShapeDtypeStruct(shape, np.float32),
        *arrays,
        padding=np.int32(PADDINGS.index(how.padding_mode)),
        align_corners=how.align_corners,
        normalized=how.units == "normalized",
    )


def _located(points: jax.Array, spatial: tuple[int, ...], how: Sampling) -> Location:
    """The cubic kernels leave this to XLA, since it costs little beside their 16 taps."""
    return locate(points, lengths_of(spatial)[None], how)


def _sample(image: jax.Array, points: jax.Array, *, how: Sampling, **_: Any) -> jax.Array:
    shape = (len(points), image.shape[-1])
    if how.method == "linear":
        return _call("grid_sample", shape, how, image, points)
    samples = _call("cubic_sample", shape, how, *_located(points, image.shape[:-1], how), image)
    return with_whole_pixels_copied(samples, image, points, how)


def _splat(
    values: jax.Array, points: jax.Array, *, spatial: tuple[int, ...], how: Sampling, **_: Any
) -> jax.Array:
    shape = (*spatial, values.shape[-1])
    if how.method == "linear":
        return _call("grid_splat", shape, how, values, points)
    return _call("cubic_splat", shape, how, *_located(points, spatial, how), values)


def _points_gradient(
    cotangent: jax.Array, image: jax.Array, points: jax.Array, *, how: Sampling
) -> jax.Array:
    if how.method == "linear":
        return _call("grid_gradient", points.shape, how, cotangent, image, points)
    spatial = image.shape[:-1]
    location = _located(points, spatial, how)
    in_fractions = _call("cubic_gradient", points.shape, how, *location, cotangent, image)
    _, pullback = jax.vjp(lambda points: _located(points, spatial, how).fraction, points)
    # The kernel has marked a NaN point, and the pullback would drop that mark.
    return jnp.where(has_position(points, how), pullback(in_fractions)[0], in_fractions)


def _takes_values(x: Any, points: Any, *, spatial: tuple, how: Sampling, dtype: np.dtype) -> bool:
    return dtype == np.float32 and _has_kernel((x, points), (*spatial, x.shape[-1]), how)


sample = Native(_sample, _takes_values)
splat = Native(_splat, _takes_values)
points_gradient = Native(
    _points_gradient,
    lambda *arrays, how: _has_kernel(arrays, arrays[1].shape, how),
)
