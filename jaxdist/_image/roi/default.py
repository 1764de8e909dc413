"""ROI align as two matrix products, with a weight for every row and column of every image.

The work does not depend on the boxes, so there is no loop on data, and nothing is gathered.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import min_dim

from jaxdist._image.roi.bins import Bins, Pooling
from shape_poly import Dim, dimension_as_value

# The image is taken in strips of columns, so that the intermediate array is at most this many
# times the size of the result.
STRIP_FACTOR = 4


def pool(image: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling) -> jax.Array:
    """Return the `(N, P, Q, C)` means of the bins."""

    def add(total: jax.Array, left: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
        strip = lax.dynamic_slice_in_dim(image, left, columns.shape[0], axis=2)
        return total + _product("bhnp,bhwc->npwc", "wnq,npwc->npqc", rows, columns, strip, pooling)

    zeros = jnp.zeros_like(spans, shape=(spans.shape[0], *pooling.shape, image.shape[-1]))
    return _over_strips(add, zeros, spans, index, pooling).astype(pooling.dtype)


def pool_transposed(
    values: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling
) -> jax.Array:
    """Return the transpose of `pool`: each bin's value, added to the pixels that it reads."""

    def add(total: jax.Array, left: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
        strip = _product("wnq,npqc->npwc", "bhnp,npwc->bhwc", columns, rows, values, pooling)
        strip += lax.dynamic_slice_in_dim(total, left, columns.shape[0], axis=2)
        return lax.dynamic_update_slice_in_dim(total, strip, left, axis=2)

    zeros = jnp.zeros_like(spans, shape=(*pooling.images, values.shape[-1]))
    return _over_strips(add, zeros, spans, index, pooling).astype(pooling.dtype)


def _over_strips(
    add: Callable[..., jax.Array],
    total: jax.Array,
    spans: jax.Array,
    index: jax.Array,
    pooling: Pooling,
) -> jax.Array:
    """Fold `add(total, left, (B, H, N, P) weights, (w, N, Q) weights)` over strips of columns."""
    batch, height, width = pooling.images
    strip_width = min_dim(STRIP_FACTOR * pooling.shape[1], width)
    own_image = _range(batch)[..., None] == index[None, None, :, None]
    rows = jnp.where(own_image, Bins(spans, pooling, 0).weights_at(_range(height))[None], 0)
    stride, last = (dimension_as_value(x).astype(jnp.int32) for x in (strip_width, width))

    def step(total: jax.Array, number: jax.Array) -> tuple[jax.Array, None]:
        left = jnp.minimum(number * stride, last - stride)  # the last strip moves back to fit
        pixels = left + _range(strip_width)
        columns = jnp.where(pixels < number * stride, 0, Bins(spans, pooling, 1).weights_at(pixels))
        return add(total, left, rows, columns), None

    strips = (width - 1) // (STRIP_FACTOR * pooling.shape[1]) + 1
    return lax.scan(step, total, jnp.arange(strips, dtype=jnp.int32))[0]


def _range(size: Dim) -> jax.Array:
    return jnp.arange(size, dtype=jnp.int32)[:, None, None]


def _product(
    inner: str, outer: str, first: jax.Array, second: jax.Array, x: jax.Array, pooling: Pooling
) -> jax.Array:
    """Return two einsums, one with each array of weights, in which zero hides NaN and infinity."""

    def product(first: jax.Array, second: jax.Array, x: jax.Array, precision: str) -> jax.Array:
        x = jnp.einsum(inner, first, x, precision=precision)
        return jnp.einsum(outer, second, x, precision=precision)

    def infinity_from(marked: jax.Array) -> jax.Array:
        a, b, c = (z.astype(jnp.bfloat16) for z in (first != 0, second != 0, marked))
        return jnp.where(product(a, b, c, "default") > 0, jnp.inf, 0)

    x = x.astype(first.dtype)
    sums = product(first, second, jnp.where(jnp.isfinite(x), x, 0), "highest")
    if pooling.slope:
        return sums
    # No weight is negative, so an infinity keeps its sign. A NaN counts as both: inf - inf.
    return sums + infinity_from(~(x < jnp.inf)) - infinity_from(~(x > -jnp.inf))
