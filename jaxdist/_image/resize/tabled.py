"""A resize by tables that are made at run time, as a primitive.

A table is a pair of arrays: each output's first pixel, `(1, outputs)`, and its weights, `(taps,
outputs)`. Only masking rules bind this op, so it needs no derivative.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdist._core.lowering import Lowerings, Native, Op
from jaxdist._image.resize import casts, cpu, default, native, tpu
from jaxdist._image.resize.passes import with_sizes
from shape_poly import Dim


class Route(NamedTuple):
    """The passes in the order in which they run. Each takes one table."""

    axes: tuple[int, ...]  # from the end
    sizes: tuple[Dim, ...]  # that they get
    dtype: np.dtype  # of the result
    transposed: bool
    fixed_point: bool


def _pass_by_pass(
    multiply: Callable[..., jax.Array],
    multiply_transposed: Callable[..., jax.Array],
    x: jax.Array,
    *tables: jax.Array,
    route: Route,
) -> jax.Array:
    product = multiply_transposed if route.transposed else multiply
    passes = zip(route.axes, route.sizes, tables[::2], tables[1::2], strict=True)
    for axis, size, first, weights in passes:
        x = x.astype(weights.dtype) if route.transposed else x
        x = product(x, first, weights, axis=axis, size=size, source=weights.dtype)
        x = casts.from_sums(x, route.dtype) if route.fixed_point else x
    return casts.cast(x, route.dtype)


def _natively(x: jax.Array, *tables: jax.Array, route: Route) -> jax.Array:
    pairs = [
        (f[None], w.astype(np.float32)[None])
        for f, w in zip(tables[::2], tables[1::2], strict=True)
    ]
    passes = list(zip(route.axes, route.sizes, pairs, strict=True))
    while passes:
        count = 2 if len(passes) > 1 and abs(passes[0][0] - passes[1][0]) == 1 else 1
        now, passes = passes[:count], passes[count:]
        *down, (axis, _, across) = sorted(now, key=lambda pass_: pass_[0])
        shape = with_sizes(x.shape, {axis: size for axis, size, _ in now})
        x = native.call(
            x.reshape(_as_images(x.shape, axis, count)),
            (*(down[0][2] if down else native.NO_TABLE), *across),
            _as_images(shape, axis, count),
            np.dtype(np.float32) if passes and not route.fixed_point else route.dtype,
            down_first=now[0][0] != axis,
            transposed=route.transposed,
            fixed_point=route.fixed_point,
        ).reshape(shape)
    return x


def _as_images(shape: tuple[Dim, ...], across: int, count: int) -> tuple[int, ...]:
    """Return a shape as `(images, H, W, C)`, for `count` neighbouring axes that end at `across`."""
    at = len(shape) + across
    outer = (
        (math.prod(shape[: at - 1]), shape[at - 1]) if count == 2 else (1, math.prod(shape[:at]))
    )
    return (*outer, shape[at], math.prod(shape[at + 1 :]))


def _has_kernel(x: Any, *_: Any, route: Route) -> bool:
    return x.size > 0 and native.accepts_crop(source=x.dtype, target=route.dtype)


resize_by_tables = Op(
    "resize_by_tables",
    Lowerings(
        partial(_pass_by_pass, default.multiply, default.multiply_transposed),
        cpu=partial(_pass_by_pass, cpu.multiply, default.multiply_transposed),
        tpu=partial(_pass_by_pass, tpu.multiply, tpu.multiply_transposed),
        native=Native(_natively, _has_kernel),
    ),
)
