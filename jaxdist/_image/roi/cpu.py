"""ROI align on a CPU: a few taps of every bin at a time, for as long as the boxes need."""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.parts import ceil_divide
from jaxdist._image.roi.bins import Bins, Pooling, footprint, pixels_at
from jaxdist._image.warp.cpu import vectorised_masked_product
from jaxdist._image.warp.cpu_splat import NO_ROW
from jaxdist._image.warp.default import add_at

Step = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def pool(
    image: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling, box_by_box: bool
) -> jax.Array:
    def add(total: jax.Array, indices: jax.Array, weights: jax.Array) -> jax.Array:
        pixels = (pixels_at(image, tap, pooling, total.dtype) for tap in indices)
        return reduce(lax.add, map(vectorised_masked_product, weights, pixels), total)

    def of_boxes(spans: jax.Array, index: jax.Array, side: int) -> jax.Array:
        zeros = jnp.zeros_like(spans, shape=(spans.shape[0], *pooling.shape, image.shape[-1]))
        return _over_taps(add, zeros, spans, index, pooling, side).astype(pooling.dtype)

    # With all boxes at once, each takes as many steps as the largest, and for a derivative XLA
    # stores the gathered pixels.
    if box_by_box and (pooling.ratio is None or pooling.slope):
        return lax.map(lambda box: of_boxes(box[0], box[1], 4)[0], (spans[:, None], index[:, None]))
    return of_boxes(spans, index, side=2)  # XLA may store every tap of a step, for all boxes.


def pool_transposed(
    values: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling, box_by_box: bool
) -> jax.Array:
    def add_boxes(total: jax.Array, boxes: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        values, spans, index = boxes

        def add(total: jax.Array, indices: jax.Array, weights: jax.Array) -> jax.Array:
            terms = weights * values.astype(total.dtype)[None]
            return add_at(total, jnp.where(weights == 0, NO_ROW, indices), terms)

        # A scatter's terms are stored, so all the boxes together take fewer taps at a time.
        return _over_taps(add, total, spans, index, pooling, side=4 if box_by_box else 2), None

    total = jnp.zeros_like(spans, shape=(math.prod(pooling.images), values.shape[-1]))
    if box_by_box:
        total, _ = lax.scan(add_boxes, total, (values[:, None], spans[:, None], index[:, None]))
    else:
        total, _ = add_boxes(total, (values, spans, index))
    return total.astype(pooling.dtype).reshape(*pooling.images, values.shape[-1])


def sequential_vmap(fn: Callable[..., jax.Array], axes: tuple[int | None, ...]) -> Callable:
    """Return `jax.vmap(fn, axes)` as a loop. `vmap` would copy an inner loop's state each step."""

    def run(*args: jax.Array) -> jax.Array:
        def on(mapped: dict[int, jax.Array]) -> jax.Array:
            return fn(*(mapped.get(i, x) for i, x in enumerate(args)))

        return lax.map(on, {i: args[i] for i, axis in enumerate(axes) if axis is not None})

    return run


def _over_taps(
    add: Step, total: jax.Array, spans: jax.Array, index: jax.Array, pooling: Pooling, side: int
) -> jax.Array:
    """Fold `add(total, indices, weights)` over squares of `side` by `side` taps."""
    side = min(side, 2 * pooling.ratio) if pooling.ratio else side
    rows, columns = Bins(spans, pooling, 0), Bins(spans, pooling, 1)

    def take_rows(i: jax.Array, total: jax.Array) -> jax.Array:
        of_rows = partial(footprint, index, rows.taps(side * i, side), pooling=pooling)

        def take_columns(j: jax.Array, total: jax.Array) -> jax.Array:
            return add(total, *of_rows(columns.taps(side * j, side)))

        return lax.fori_loop(jnp.int32(0), column_steps, take_columns, total)

    row_steps, column_steps = (jnp.int32(ceil_divide(x.tap_count(), side)) for x in (rows, columns))
    return lax.fori_loop(jnp.int32(0), row_steps, take_rows, total)
