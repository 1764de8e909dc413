"""Moving the contents of buffers. Their lengths may be symbolic, and offsets may be traced."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from shape_poly._tracing.dims import Dim


class Offset(NamedTuple):
    """A traced position, and bounds on it."""

    value: Any
    least: Dim
    most: Dim


def is_key(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)


def dtype_of(array: Any) -> Any:
    return jax.typeof(array).dtype


def scalar(value: Any, dtype: Any) -> Any:
    """A Python number as a scalar of `dtype`. Any other value is one already."""
    if type(value) not in (bool, int, float):
        return value
    return jnp.zeros((), dtype) if is_key(dtype) else np.array(value).astype(dtype)


def pad(array: Any, value: Any, config: Sequence[tuple[Dim, Dim, int]]) -> Any:
    """`lax.pad`, which crops where the padding is negative, for keys too."""
    if all(edges == (0, 0, 0) for edges in config):
        return array
    if is_key(dtype_of(array)):
        data = pad(jax.random.key_data(array), 0, [*config, (0, 0, 0)])
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
    return lax.pad(array, scalar(value, dtype_of(array)), config)


def fit(array: Any, shape: Sequence[Dim], value: Any = 0) -> Any:
    """`array`, cropped or padded at the end of each axis."""
    pairs = zip(np.shape(array), shape, strict=True)
    return pad(array, value, [(0, new - old, 0) for old, new in pairs])


def fit_axis(array: Any, axis: int, length: Dim, value: Any = 0) -> Any:
    return fit(array, replaced(np.shape(array), axis, length), value)


def replaced(items: Sequence[Any], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])


def window(array: Any, starts: Sequence[int | Offset], shape: Sequence[Dim], value: Any = 0) -> Any:
    """The part of `array` of this `shape` from `starts` on, with `value` outside the array."""
    config, positions = [], []
    for start, old, new in zip(starts, np.shape(array), shape, strict=True):
        if isinstance(start, Offset):  # XLA would move a window that does not fit, so it must.
            low = max_dim(-start.least, 0)
            needed = max_dim(start.most + low, 0) + new
            config.append((low, max_dim(needed - old - low, 0), 0))
            positions.append(start.value if low == 0 else start.value + as_int32(low))
        else:
            config.append((-start, start + new - old, 0))
            positions.append(np.int32(0))
    padded = pad(array, value, config)
    if not any(isinstance(start, Offset) for start in starts):
        return padded
    return lax.dynamic_slice(padded, positions, shape, allow_negative_indices=False)


def place(array: Any, update: Any, starts: Sequence[int | Offset]) -> Any:
    """`array` with `update` written from `starts` on. What lands past its end is dropped."""
    ends = [s.most if isinstance(s, Offset) else s for s in starts]
    sizes = zip(np.shape(array), np.shape(update), ends, strict=True)
    roomy = fit(array, [max_dim(old, max_dim(end, 0) + new) for old, new, end in sizes])
    positions = [s.value if isinstance(s, Offset) else np.int32(s) for s in starts]
    written = lax.dynamic_update_slice(roomy, update, positions, allow_negative_indices=False)
    return fit(written, np.shape(array))


def take(array: Any, indices: Any, axis: int, width: Dim | None = None) -> Any:
    """The elements at `indices` along an axis; or the runs of `width` elements that start there.

    An index that is out of range reads some element or other.
    """
    shape, count = np.shape(array), np.ndim(indices)
    rank = len(shape) + count - (width is None)
    numbers = lax.GatherDimensionNumbers(
        offset_dims=(*range(axis), *range(axis + count, rank)),
        collapsed_slice_dims=(axis,) if width is None else (),
        start_index_map=(axis,),
    )
    sizes = replaced(shape, axis, 1 if width is None else width)
    return lax.gather(array, lax.expand_dims(indices, [count]), numbers, sizes, mode="clip")


def as_int32(value: Any) -> Any:
    """A length or an array of indices in int32, without wrapping around."""
    if isinstance(value, int):
        return np.int32(value)
    array = jnp.asarray(value)
    if not np.can_cast(array.dtype, np.int32):
        low, high = max(jnp.iinfo(array.dtype).min, -(2**31)), 2**31 - 1
        array = lax.clamp(array.dtype.type(low), array, array.dtype.type(high))
    return lax.convert_element_type(array, np.int32)


def lowest(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.inexact):
        return _extreme_float(dtype, -1)
    return False if dtype == np.bool_ else int(jnp.iinfo(dtype).min)


def highest(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.inexact):
        return _extreme_float(dtype, 1)
    return True if dtype == np.bool_ else int(jnp.iinfo(dtype).max)


def _extreme_float(dtype: Any, sign: int) -> float:
    has_infinity = np.isinf(np.array(np.inf).astype(dtype))  # Some 8-bit floats have none.
    return sign * (np.inf if has_infinity else float(jnp.finfo(dtype).max))


def merge_contracted(arrays: Sequence[Any], numbers: Any) -> tuple[Any, Any]:
    """The operands and dimension numbers of a dot, with neighbouring contracted axes as one.

    XLA would merge them by a transposed copy, and compute the mask and all before it again there.
    """
    contracted, batch = ([tuple(map(int, axes)) for axes in pair] for pair in numbers)
    count = len(contracted[0])
    if count < 2 or any(axes != tuple(range(axes[0], axes[0] + count)) for axes in contracted):
        return arrays, numbers
    firsts = [axes[0] for axes in contracted]
    merged = [lax.collapse(x, i, i + count) for x, i in zip(arrays, firsts, strict=True)]
    pairs = zip(batch, firsts, strict=True)
    moved = tuple(tuple(a - (count - 1) * (a > i) for a in axes) for axes, i in pairs)
    return merged, (tuple((i,) for i in firsts), moved)
