"""The primitives that sample one image, `(*spatial, C)`, at points, `(*out, d)`.

Left to itself, JAX would keep an `(N, C)` array per tap for the backward pass. These keep nothing
but the arguments.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxdist._core.dtypes import is_floating
from jaxdist._core.lowering import Function, LinearOp, Lowerings, Native
from jaxdist._core.masking import masked_product, with_exact_values
from jaxdist._core.parts import vmap_in_groups
from jaxdist._image.warp import cpu, cpu_splat, default, native, padded
from jaxdist._image.warp.taps import Sampling, lengths_of, taps
from shape_poly import Dim


def _on_a_list(lowerings: Lowerings, image_at: int | None) -> Lowerings:
    """Let lowerings for a list of points, `(N, d)`, take any array of them, which comes last.

    All arrays run along the points but the image: the argument at `image_at`, or else the result.
    """

    def listed(fn: Function) -> Function:
        def run(*arrays: jax.Array, **options: Any) -> jax.Array:
            out = arrays[-1].shape[:-1]
            lists = (
                x if i == image_at else x.reshape(math.prod(out), x.shape[-1])
                for i, x in enumerate(arrays)
            )
            result = fn(*lists, **options)
            return result if image_at is None else result.reshape(*out, result.shape[-1])

        return run

    default, cpu, one_cpu, kernel = (
        lowerings.default,
        lowerings.cpu,
        lowerings.one_cpu,
        lowerings.native,
    )
    return lowerings._replace(
        default=listed(default),
        cpu=cpu and listed(cpu),
        one_cpu=one_cpu and listed(one_cpu),
        native=kernel and Native(listed(kernel.run), kernel.accepts),
    )


_linear_in_image = LinearOp(
    "grid_sample",
    _on_a_list(Lowerings(default.sample, cpu=cpu.sample, native=native.sample), image_at=0),
    _on_a_list(
        Lowerings(
            default.splat,
            cpu=partial(cpu_splat.splat, one_device=False),
            one_cpu=partial(cpu_splat.splat, one_device=True),
            one_cpu_vmap=vmap_in_groups,
            native=native.splat,
        ),
        image_at=None,
    ),
    shares_first=(True, True),
)
_linear_in_points = LinearOp(
    "grid_sample_change",
    _on_a_list(Lowerings(default.points_jvp), image_at=1),
    _on_a_list(
        Lowerings(default.points_gradient, cpu=cpu.points_gradient, native=native.points_gradient),
        image_at=1,
    ),
)
_linear_in_image.when_padded(padded.sample)
_linear_in_image.transpose.when_padded(padded.splat)
_linear_in_points.transpose.when_padded(padded.points_gradient)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def sample(image: jax.Array, points: jax.Array, how: Sampling, dtype: np.dtype) -> jax.Array:
    """Return the `(*out, C)` samples as `dtype`. Sums are computed in the dtype of `points`."""
    return _linear_in_image(image, points, spatial=image.shape[:-1], how=how, dtype=dtype)


def _sample_jvp(how: Sampling, dtype: np.dtype, primals: Sequence, tangents: Sequence) -> Any:
    (image, points), (image_dot, points_dot) = primals, tangents
    result, terms = sample(image, points, how, dtype), []
    if not isinstance(image_dot, SymbolicZero):
        terms.append(sample(image_dot.astype(dtype), points, how, dtype))
    if not isinstance(points_dot, SymbolicZero) and is_floating(dtype):
        terms.append(_linear_in_points(points_dot, image, points, how=how).astype(dtype))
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
