"""The C++ kernels: linear sampling of float32 images with two spatial axes, unless they wrap."""

import math
from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._core.lowering import Native
from jaxdist._warp.taps import Sampling

PADDINGS = ("zeros", "border", "reflection")  # in the order of the kernels' `Padding`
LONGEST_AXIS = 2**23  # a float32 must hold twice that exactly
MOST_ELEMENTS = 2**31 - 1


def _has_kernel(arrays: tuple[Any, ...], image_shape: tuple[int, ...], how: Sampling) -> bool:
    return (
        how.method == "linear"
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


def _sample(image: jax.Array, points: jax.Array, *, how: Sampling, **_: Any) -> jax.Array:
    return _call("grid_sample", (len(points), image.shape[-1]), how, image, points)


def _splat(
    values: jax.Array, points: jax.Array, *, spatial: tuple[int, ...], how: Sampling, **_: Any
) -> jax.Array:
    return _call("grid_splat", (*spatial, values.shape[-1]), how, values, points)


def _takes_values(x: Any, points: Any, *, spatial: tuple, how: Sampling, dtype: np.dtype) -> bool:
    return dtype == np.float32 and _has_kernel((x, points), (*spatial, x.shape[-1]), how)


sample = Native(_sample, _takes_values)
splat = Native(_splat, _takes_values)
points_gradient = Native(
    lambda *arrays, how: _call("grid_gradient", arrays[-1].shape, how, *arrays),
    lambda *arrays, how: _has_kernel(arrays, arrays[1].shape, how),
)
