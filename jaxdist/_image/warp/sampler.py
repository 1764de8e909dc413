"""The samples of one image, their derivatives, and the fill outside the image."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._core.dtypes import is_floating
from jaxdist._core.masking import masked_product, with_exact_values
from jaxdist._image.warp import primitives
from jaxdist._image.warp.taps import Sampling, lengths_of, taps
from shape_poly import Dim


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def sample(image: jax.Array, points: jax.Array, how: Sampling, dtype: np.dtype) -> jax.Array:
    """Return the `(*out, C)` samples as `dtype`. Sums are computed in the dtype of `points`."""
    return primitives.grid_sample(image, points, spatial=image.shape[:-1], how=how, dtype=dtype)


def _sample_jvp(how: Sampling, dtype: np.dtype, primals: Sequence, tangents: Sequence) -> Any:
    (image, points), (image_dot, points_dot) = primals, tangents
    result, terms = sample(image, points, how, dtype), []
    if not isinstance(image_dot, SymbolicZero):
        terms.append(sample(image_dot.astype(dtype), points, how, dtype))
    if not isinstance(points_dot, SymbolicZero) and is_floating(dtype):
        terms.append(
            primitives.grid_sample_change(points_dot, image, points, how=how).astype(dtype)
        )
    return result, reduce(jnp.add, terms) if terms else zero_from_primal(result, True)


sample.defjvp(_sample_jvp, symbolic_zeros=True)


def with_fill(
    samples: jax.Array, fill: jax.Array, points: jax.Array, spatial: Sequence[Dim], how: Sampling
) -> jax.Array:
    """Turn samples with zero padding into those with `fill`, `(C,)` or `(1,)`, outside."""
    lengths, fill = (
        jnp.expand_dims(x, range(points.ndim - 1)) for x in (lengths_of(spatial), fill)
    )
    by_axis = taps(points, lengths, how).weight_outside
    outside = reduce(lambda a, b: a + (1 - a) * b, jnp.split(by_axis, len(spatial), -1))
    fill = fill.astype(samples.dtype)
    if not is_floating(samples.dtype):
        return jnp.where(outside == 0, samples, fill)
    filled = samples + masked_product(outside.astype(samples.dtype), fill)
    return with_exact_values(filled, outside == 0, samples)
