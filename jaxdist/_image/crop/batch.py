"""Resizing a traced box of each image, by copying pixels or by blending them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.custom_derivatives import zero_from_primal

from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import is_empty
from jaxdist._core.dtypes import is_floating
from jaxdist._core.lowering import Function
from jaxdist._core.masking import masked_product, with_exact_values
from jaxdist._image.crop import boxes, primitives
from jaxdist._image.crop.boxes import Side
from jaxdist._image.crop.wide_boxes import is_wide
from jaxdist._image.resize.band import Rule, Table
from jaxdist._image.resize.casts import cast, sum_dtype
from jaxdist._image.resize.conventions.common import COPYING_METHODS
from jaxdist._image.resize.coordinates import as_value
from jaxdist._image.resize.passes import fit, take
from shape_poly import Dim, broadcast_to, symbolic_equal_dim


def crop_batch(
    image: jax.Array,
    box: jax.Array,
    fill: jax.Array | None = None,
    *,
    batch: tuple[Dim, ...],
    **options: Any,
) -> tuple[jax.Array, jax.Array]:
    """Return `_crop_one` over the `batch` that both broadcast to. A shared image is not copied."""
    if not batch:
        return _crop_one(image, box, fill, **options)
    arrays, axes = [], []
    for x, own_rank in ((image, 3), (box, 1)):
        x = lax.expand_dims(x, range(len(batch) + own_rank - x.ndim))
        is_shared = symbolic_equal_dim(x.shape[0], 1) and not symbolic_equal_dim(batch[0], 1)
        arrays.append(x[0] if is_shared else broadcast_to(x, (batch[0], *x.shape[1:])))
        axes.append(None if is_shared else 0)
    inner: Function = partial(crop_batch, batch=batch[1:], **options)
    return jax.vmap(inner, (*axes, None))(*arrays, fill)


def _crop_one(
    image: jax.Array,
    box: jax.Array,
    fill: jax.Array | None,
    shape: tuple[Dim, ...],
    method: str,
    rule: Rule,
    dtype: np.dtype,
) -> tuple[jax.Array, jax.Array]:
    """Return the resized box, and whether it was valid. A `fill` of None is zero."""
    working, full_shape = sum_dtype(image.dtype, dtype), (*shape, image.shape[2])
    edges, checks = zip(*map(boxes.checked_edges, (box[1::2], box[::2])), strict=True)
    sides = [
        boxes.side_of(edges[i], image.shape[i], max_dim(shape[i], 1), working) for i in range(2)
    ]
    fill = None if fill is None else fill.reshape(1, 1, fill.size)
    background = jnp.zeros((), dtype) if fill is None else cast(fill, dtype)
    if is_empty((*image.shape, *shape)):
        result = jnp.zeros_like(box, dtype, full_shape) + background
    elif method in COPYING_METHODS:
        exact = method == "nearest-exact"
        result = _copied(image, sides, None if exact else rule, background)
    else:
        result = _blended(image, edges, sides, rule, method == "area", fill, dtype)
    is_valid = checks[0] & checks[1]
    return marked(fit(result, full_shape), is_valid, box[None, None]), is_valid


def _copied(
    image: jax.Array, sides: Sequence[Side], rule: Rule | None, background: jax.Array
) -> jax.Array:
    pixels = [
        boxes.nearest_pixels(side, rule(side.axis, side.outputs))
        if rule
        else boxes.nearest_exact_pixels(side)
        for side in sides
    ]
    rows, columns = map(Side.in_image, sides, pixels)
    pixels = [jnp.clip(x, 0, as_value(image.shape[i] - 1, x)) for i, x in enumerate(pixels)]
    inside = rows[:, None, None] & columns[None, :, None]
    return jnp.where(inside, _copy(image, pixels, background.dtype), background)


def _blended(
    image: jax.Array,
    edges: Sequence[jax.Array],
    sides: Sequence[Side],
    rule: Rule,
    is_area: bool,
    fill: jax.Array | None,
    dtype: np.dtype,
) -> jax.Array:
    by_output: list[jax.Array] = []
    by_pixel, outside = [], []
    for own_edges, side in zip(edges, sides, strict=True):
        axis, taps = side.axis, rule(side.axis, side.outputs)
        table, beyond = boxes.table_of(side, taps, is_area)
        if is_area or taps.widened:  # the taps grow with the box
            sizes = {"n_in": axis.n_in, "n_out": axis.n_out}
            wide = is_wide(own_edges, **sizes)
            *other, wide_beyond = primitives.wide_box(
                own_edges, **sizes, filter_=taps.widened, dtype=axis.dtype, radius=taps.radius
            )
            table = Table(table.first, jnp.where(wide, 0, table.weights))
            beyond = jnp.where(wide, wide_beyond, beyond)
            by_pixel += other
        by_output += table
        outside.append(beyond)
    if fill is None:
        return _blend(image, by_output + by_pixel, dtype)
    sums = _blend(image, by_output + by_pixel, sides[0].axis.dtype)
    rows, columns = outside[0][:, None, None], outside[1][None, :, None]
    share = with_exact_values(rows + (1 - rows) * columns, columns == 1, columns)
    return cast(sums + masked_product(share, fill.astype(sums.dtype)), dtype)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _copy(image: jax.Array, pixels: list[jax.Array], dtype: np.dtype) -> jax.Array:
    return cast(take(take(image, pixels[0], 0), pixels[1], 1), dtype)


@_copy.defjvp
def _copy_jvp(dtype: np.dtype, primals: Sequence, tangents: Sequence) -> Any:
    (image, pixels), result = primals, _copy(*primals, dtype)
    if not (is_floating(image.dtype) and is_floating(dtype)):
        return result, zero_from_primal(result)
    # As a blend with one tap, the gradient is summed in at least float32.
    ones = partial(jnp.ones_like, dtype=sum_dtype(image.dtype, dtype))
    tables = [table for first in pixels for table in (first[None], ones(first[None]))]
    return result, _blend(tangents[0], tables, dtype)


def _blend(image: jax.Array, tables: list[jax.Array], dtype: np.dtype) -> jax.Array:
    if not is_floating(dtype):
        image, tables = lax.stop_gradient((image, tables))
    return primitives.resized_crop(
        image, *tables, sizes=image.shape[:2], source=image.dtype, target=dtype
    )
