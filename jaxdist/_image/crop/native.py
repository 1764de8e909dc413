"""The lowering that calls the C++ kernels, which resize both sides of a box in one sweep."""

from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._image.resize.native import call, has_dtypes


def accepts(*_: Any, source: np.dtype, target: np.dtype, **__: Any) -> bool:
    return has_dtypes(source, target)


def crop(image: jax.Array, *tables: jax.Array, target: np.dtype, **_: Any) -> jax.Array:
    shape = (tables[0].shape[1], tables[2].shape[1], image.shape[2])
    return _crop(image, tables, shape, target, transposed=False)


def crop_transposed(
    cotangent: jax.Array, *tables: jax.Array, sizes: tuple[int, int], source: np.dtype, **_: Any
) -> jax.Array:
    shape = (*sizes, cotangent.shape[2])
    return _crop(cotangent, tables, shape, source, transposed=True)


def _crop(
    x: jax.Array, tables: Any, shape: tuple[int, ...], dtype: np.dtype, transposed: bool
) -> jax.Array:
    if len(tables) == 4:
        return call(x, tables, shape, dtype, down_first=True, transposed=transposed)
    result = jax.ShapeDtypeStruct(shape, dtype)
    return _native.call("crop", result, x, *tables, transposed=transposed)
