"""ROI align as two matrix products, with a weight for every row and column of every image.

The work does not depend on the boxes, so there is no loop on data, and nothing is gathered.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import min_dim

from jaxdist._roi.bins import Bins, Pooling
from shape_poly import Dim, dimension_as_value

STRIP_IN_RESULTS = 4  # the image is taken in strips, whose first product is this many results large


def pool(image: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling) -> jax.Array:
    """Return the `(N, P, Q, C)` means of the bins."""

    def add(total: jax.Array, left: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
        strip = lax.dynamic_slice_in_dim(image, left, columns.shape[0], axis=2)
        return total + _masked_products("bhnp,bhwc->npwc", "wnq,npwc->npqc", rows, columns, strip)

    zeros = jnp.zeros_like(spans, shape=(spans.shape[0], *pooling.shape, image.shape[-1]))
    return _over_strips(add, zeros, spans, index, pooling).astype(pooling.dtype)


def spread(values: jax.Array, spans: jax.Array, index: jax.Array, *, pooling: Pooling) -> jax.Array:
    """Return the transpose of `pool`: each bin's value, added to the pixels that it reads."""

    def add(total: jax.Array, left: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
        strip = _masked_products("wnq,npqc->npwc", "bhnp,npwc->bhwc", columns, rows, values)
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
    strip_width = min_dim(STRIP_IN_RESULTS * pooling.shape[1], width)
    own_image = _range(batch)[..., None] == index[None, None, :, None]
    rows = jnp.where(own_image, Bins(spans, pooling, 0).weights_at(_range(height))[None], 0)
    stride, last = (dimension_as_value(x).astype(jnp.int32) for x in (strip_width, width))

    def step(total: jax.Array, number: jax.Array) -> tuple[jax.Array, None]:
        left = jnp.minimum(number * stride, last - stride)  # the last strip moves back to fit
        pixels = left + _range(strip_width)
        columns = jnp.where(pixels < number * stride, 0, Bins(spans, pooling, 1).weights_at(pixels))
        return add(total, left, rows, columns), None

    strips = (width - 1) // (STRIP_IN_RESULTS * pooling.shape[1]) + 1
    return lax.scan(step, total, jnp.arange(strips, dtype=jnp.int32))[0]


def _range(size: Dim) -> jax.Array:
    return jnp.arange(size, dtype=jnp.int32)[:, None, None]


def _masked_products(
    inner: str, outer: str, first: jax.Array, second: jax.Array, x: jax.Array
) -> jax.Array:
    """Return two einsums with weights that are not negative, where zero hides NaN and infinity."""

    def products(first: jax.Array, second: jax.Array, x: jax.Array, precision: str) -> jax.Array:
        x = jnp.einsum(inner, first, x, precision=precision)
        return jnp.einsum(outer, second, x, precision=precision)

    def reaches(marked: jax.Array) -> jax.Array:  # a count, so the cheapest type will do
        return (
            products(
                *(z.astype(jnp.bfloat16) for z in (first != 0, second != 0, marked)), "default"
            )
            > 0
        )

    x = x.astype(first.dtype)
    sums = products(first, second, jnp.where(jnp.isfinite(x), x, 0), "highest")
    # A NaN counts as both infinities, whose sum it is.
    sums += jnp.where(reaches(~(x < jnp.inf)), jnp.inf, 0)
    return sums - jnp.where(reaches(~(x > -jnp.inf)), jnp.inf, 0)
