"""A crop as one product with a band for each side, and a second one where the box is wide."""

from typing import Any

import jax
import numpy as np

from jaxdist._core.lowering import Function
from jaxdist._image.resize.casts import cast
from jaxdist._image.resize.primitives import multiply_band
from shape_poly import Dim


def crop(
    spread: Function, image: jax.Array, *tables: jax.Array, target: np.dtype, **_: Any
) -> jax.Array:
    """Take the tables by output of the rows and the columns, then those by pixel, if any.

    One of a side's two tables is zero, so adding both products needs no branch.
    """
    x = image
    for axis, by_output, by_pixel in [(-3, tables[:2], tables[4:6]), (-2, tables[2:4], tables[6:])]:
        sums = multiply_band(x, *by_output, axis=axis, size=x.shape[axis], source=x.dtype)
        x = spread(sums, x, *by_pixel, axis=axis) if by_pixel else sums
    return cast(x, target)


def crop_transposed(
    collect: Function,
    cotangent: jax.Array,
    *tables: jax.Array,
    sizes: tuple[Dim, Dim],
    source: np.dtype,
    **_: Any,
) -> jax.Array:
    y = cotangent.astype(tables[1].dtype)
    for axis, by_output, by_pixel in [(-2, tables[2:4], tables[6:]), (-3, tables[:2], tables[4:6])]:
        sums = multiply_band.transpose(
            y, *by_output, axis=axis, size=sizes[axis + 3], source=y.dtype
        )
        y = collect(sums, y, *by_pixel, axis=axis) if by_pixel else sums
    return y.astype(source)


def spread(sums: jax.Array, x: jax.Array, *table: jax.Array, axis: int) -> jax.Array:
    options = {"axis": axis, "size": sums.shape[axis], "source": sums.dtype}
    return sums + multiply_band.transpose(x.astype(sums.dtype), *table, **options)


def collect(sums: jax.Array, y: jax.Array, *table: jax.Array, axis: int) -> jax.Array:
    return sums + multiply_band(y, *table, axis=axis, size=y.shape[axis], source=y.dtype)
