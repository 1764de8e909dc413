"""Correlation on a TPU: a window sum where the weights are equal, and else a convolution."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.second_pass import redo_unless
from jaxdist._image.normalization import default
from jaxdist._image.normalization.default import Axes


def correlate(plane: jax.Array, kernel: jax.Array, *, axes: Axes, uniform: bool) -> jax.Array:
    batch = plane.shape[:-2]
    window = jnp.expand_dims(kernel, [axis for axis in (-2, -1) if axis not in axes])
    if uniform:
        return lax.reduce_window(
            plane * window[0, 0], 0.0, lax.add, (1,) * len(batch) + window.shape
        )
    planes = plane.reshape(math.prod(batch), 1, *plane.shape[-2:])
    sums = lax.conv(planes, window[None, None], (1, 1), "VALID", precision=lax.Precision.HIGHEST)
    sums = sums.reshape(*batch, *sums.shape[-2:])
    # A convolution lets NaN and infinity through a weight of zero.
    masked = partial(default.correlate, axes=axes, uniform=uniform)
    return redo_unless(jnp.isfinite(sums), sums, masked, plane, kernel)
