"""Pads arguments to a bucket and cuts results back, each where it is.

JAX would compile either for each size, so on a CPU NumPy does it. An accelerator's arrays stay
there, and one small program changes all of them.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._masking.buffers import fit, is_key
from shape_poly._tracing.dispatch import weakly_typed

Shape = tuple[int, ...]


def resize_buffers(
    arrays: Sequence[Any], shapes: Mapping[int, Shape], *, for_a_call: bool = False
) -> list[Any]:
    """`arrays`, with those at some positions padded with zeros or cut to these shapes.

    Arguments `for_a_call` may come back as NumPy arrays, which `jit` transfers more quickly.
    """
    results, on_device = list(arrays), []
    for i, shape in shapes.items():
        if isinstance(array := arrays[i], jax.core.Tracer):
            results[i] = fit(array, shape)
        elif isinstance(array, jax.ShapeDtypeStruct):
            results[i] = array.update(shape=shape)
        elif not isinstance(array, jax.Array):
            results[i] = _resized(np.asarray(array), shape)
        elif not is_on_host(array):
            on_device.append(i)
        elif for_a_call and not (is_key(array.dtype) or array.committed or array.weak_type):
            results[i] = _resized(np.asarray(array), shape)
        else:
            results[i] = _through_numpy(array, shape)
    if on_device:
        targets = tuple((shapes[i], _sharding_at(arrays[i], shapes[i])) for i in on_device)
        changed = _program(targets)([arrays[i] for i in on_device])
        for i, array in zip(on_device, changed, strict=True):
            results[i] = array
    return results


def is_on_host(array: jax.Array) -> bool:
    return array.is_fully_addressable and next(iter(array.devices())).platform == "cpu"


def shards_along(array: Any) -> Shape:
    """Into how many parts each axis is divided between devices."""
    sharding = getattr(array, "sharding", None)
    if sharding is None or sharding.is_fully_replicated:
        return (1,) * np.ndim(array)
    pairs = zip(array.shape, sharding.shard_shape(array.shape), strict=True)
    return tuple(whole // part if part else 1 for whole, part in pairs)


def _resized(data: np.ndarray, shape: Shape) -> np.ndarray:
    full = (*shape, *data.shape[len(shape) :])
    result = np.zeros(full, data.dtype) if data.nbytes < 2**16 else _aligned_zeros(full, data.dtype)
    corner = tuple(slice(min(pair)) for pair in zip(shape, data.shape, strict=False))
    result[corner] = data[corner]
    return result


def _aligned_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """XLA takes an array without copying it if that starts at a multiple of 64 bytes."""
    room = np.zeros(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % 64)


def _through_numpy(array: jax.Array, shape: Shape) -> jax.Array:
    if is_key(array.dtype):
        data = _through_numpy(
            jax.random.key_data(array), (*shape, jax.random.key_data(array).shape[-1])
        )
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
    resized = _resized(np.asarray(array), shape)
    return jax.device_put(
        weakly_typed(resized) if array.weak_type else resized, _sharding_at(array, shape)
    )


def _sharding_at(array: jax.Array, shape: Shape) -> Any:
    """The array's sharding, less the axes that would no longer divide. None if it may move."""
    sharding = array.sharding
    if not isinstance(sharding, jax.NamedSharding):
        return sharding if array.committed else None

    def divides(names: Any, size: int) -> bool:
        axes = names if isinstance(names, tuple) else (names,)
        return size % math.prod(sharding.mesh.shape.get(name, 1) for name in axes) == 0

    pairs = zip(sharding.spec, shape, strict=False)
    return sharding.update(spec=jax.P(*(n if divides(n, size) else None for n, size in pairs)))


@functools.lru_cache(maxsize=1024)
def _program(targets: tuple[tuple[Shape, Any], ...]) -> Any:
    def resize(arrays: list[jax.Array]) -> list[jax.Array]:
        return [fit(array, shape) for array, (shape, _) in zip(arrays, targets, strict=True)]

    return jax.jit(resize, out_shardings=[sharding for _, sharding in targets])
