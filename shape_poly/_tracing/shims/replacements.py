"""Replacements for functions of JAX that fail on a symbolic size.

Each takes JAX's own function first, and leaves to it whatever has no size of ours.
"""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

from shape_poly._tracing.dims import Dim, is_ours
from shape_poly._tracing.general_paths import RESIZES_ONE_AXIS
from shape_poly._tracing.numbers.real import as_kind, is_symbolic
from shape_poly._tracing.patching import Original, module_beside
from shape_poly._tracing.scope import RUNNING
from shape_poly._tracing.shape_checks import any_ours, ask
from shape_poly._tracing.shims.agreement import require_agreement
from shape_poly._tracing.trees import tree_of


def conv_padding(original: Original, value: Any) -> Dim:
    return value if is_ours(value) else original(value)


def arange(
    original: Original, start: Any, stop: Any = None, step: Any = None, **options: Any
) -> Any:
    given = [bound for bound in (start, stop, step) if bound is not None]
    if not any(map(is_symbolic, given)) or jnp.issubdtype(jnp.result_type(*given), jnp.integer):
        return original(start, stop, step, **options)
    require_agreement("jax.numpy.arange")
    start, stop = (0, start) if stop is None else (start, stop)
    step, dtype = (
        1 if step is None else step,
        np.dtype(jnp.result_type(options.get("dtype") or float)),
    )
    wide = jnp.promote_types(dtype, np.float32) if jnp.issubdtype(dtype, jnp.floating) else dtype
    index = lax.iota(wide, jax.core.max_dim(math.ceil((stop - start) / step), 0))
    return (jnp.asarray(start).astype(wide) + jnp.asarray(step).astype(wide) * index).astype(dtype)


def constant(original: Original, example: Any, value: Any) -> Any:
    if not is_symbolic(value):
        return original(example, value)
    if type(example) in (int, float):
        return as_kind(value, type(example))
    return lax.full_like(example, jnp.asarray(value), shape=())


def bitcast(original: Original, x: Any, *, new_dtype: Any) -> Any:
    old, new = (jax.dtypes.itemsize_bits(dtype) for dtype in (x.dtype, new_dtype))
    if old == new or not any_ours(x.shape):
        return original(x, new_dtype=new_dtype)
    require_agreement("jax.lax.bitcast_convert_type")
    wide, narrow = (jnp.dtype(f"uint{bits}") for bits in (max(old, new), min(old, new)))
    parts = original(x, new_dtype=wide if old > new else narrow).astype(wide)
    parts = (
        lax.broadcast_in_dim(parts, (*x.shape, old // new), range(x.ndim)) if old > new else parts
    )
    shifts = lax.broadcasted_iota(wide, parts.shape, parts.ndim - 1) * wide.type(min(old, new))
    bits = (
        (parts >> shifts).astype(narrow)
        if old > new
        else lax.reduce_or(parts << shifts, [x.ndim - 1])
    )
    return original(bits, new_dtype=new_dtype)


def composite(original: Original, *operands: Any, **params: Any) -> Any:
    if not RUNNING.get():
        return original(*operands, **params)
    (decomposition,) = (value for name, value in params.items() if name.endswith("jaxpr"))
    return jaxpr_as_fun(decomposition)(*operands)


def lower_scan(original: Original, *args: Any, **params: Any) -> Any:
    return original(*args, **params | ({"unroll": 1} if is_ours(params["length"]) else {}))


def shuffle(original: Original, key: Any, x: Any, axis: int, **options: Any) -> Any:
    if not is_ours(x.size) or any(options.values()):
        return original(key, x, axis, **options)
    require_agreement("jax.random.permutation")  # JAX does not promise which one a key gives.
    for limit in (1, 1625, 2_642_245):  # Each round of sorting adds 32 bits, up to size ** 3.
        if x.size > limit:
            key, own = jax.random.split(key)
            x = lax.sort_key_val(jax.random.bits(own, x.shape, np.uint32), x, axis)[1]
    return x


def sizes_as_tuple(original: Original, shape: Any) -> Any:
    sizes = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not any_ours(sizes):
        return original(shape)
    return tuple(getattr(n, "plain", n) if is_ours(n) else operator.index(n) for n in sizes)


def resize_image(original: Original, image: Any, shape: Any, method: Any, *options: Any) -> Any:
    is_nearest = method in ("nearest", jax.image.ResizeMethod.NEAREST)
    if is_nearest or len(shape) != np.ndim(image) or not any_ours(np.shape(image), shape):
        return original(image, shape, method, *options)
    require_agreement("jax.image.resize")
    image = original(image, np.shape(image), method, *options)  # This promotes it.
    for axis, new in enumerate(shape):
        old, target = image.shape[axis], (*shape[: axis + 1], *image.shape[axis + 1 :])
        token = RESIZES_ONE_AXIS.set(True)
        try:
            resized = original(image, target, method, *options)
        finally:
            RESIZES_ONE_AXIS.reset(token)
        if is_ours(new - old):
            padding = [(0, (new - old) * (i == axis), 0) for i in range(image.ndim)]
            kept = lax.pad(image, np.zeros((), image.dtype), padding)
            resized = lax.select(jnp.asarray(new - old) == 0, kept, resized)
        image = resized
    return image


def positions(original: Original, *bounds: Any) -> Any:
    return jnp.arange(*bounds) if any_ours(bounds) else original(*bounds)


def index_tuple(original: Original, index: Any) -> Any:
    parts = original(index)
    return tuple(jnp.asarray(p) if is_ours(p) else p for p in parts) if any_ours(parts) else parts


def take(original: Original, array: Any, idx: Any, **options: Any) -> Any:
    if not any_ours(array.shape):
        return original(array, idx, **options)
    parts = list(idx) if isinstance(idx, tuple) else [idx]
    if all(part is None or part is ... or isinstance(part, int | slice) for part in parts):
        axis, named = 0, sum(type(part) in (int, slice) for part in parts)
        for position, part in enumerate(parts):
            if (
                isinstance(part, slice)
                and axis < array.ndim
                and _strides_possibly_empty_axis(array, axis, part)
            ):
                require_agreement("a slice with a step")
                size = array.shape[axis]
                start, step, count = module_beside(jax.typeof).canonicalize_slice(part, size)
                padding = [(0, int(other == axis), 0) for other in range(array.ndim)]
                padded = lax.pad(array, jnp.zeros((), array.dtype), padding)
                array = original(
                    padded, (slice(None),) * axis + (start + step * jnp.arange(count),)
                )
                parts[position] = slice(None)
                idx = tuple(parts)
            axis += array.ndim - named if part is ... else type(part) in (int, slice)
    return original(array, idx, **options)


def _strides_possibly_empty_axis(array: Any, axis: int, part: slice) -> bool:
    size = array.shape[axis]
    is_strided = isinstance(part.step, int) and part.step not in (0, 1)
    return is_strided and is_ours(size) and not size.scope.proves((">=", tree_of(size), 1))


def length(original: Original, value: Any) -> Dim:
    is_symbolic = isinstance(value, jax.core.Tracer) and any_ours(np.shape(value)[:1])
    return value.shape[0] if is_symbolic else original(value)


def scan_length(original: Original, leaves: Any, avals: Any, length: Any) -> Dim:
    if not is_ours(length):
        return original(leaves, avals, length)
    if leaves and original(leaves, avals, None) != length:
        raise ValueError(
            f"scan got `length` argument of {length} which disagrees with leading axis sizes "
            f"{[leaf.shape[0] for leaf in leaves]}."
        )
    return length


def pad_wrap(original: Original, array: Any, widths: Any) -> Any:
    is_symbolic = any_ours(array.shape, *widths)
    return _pad_by_index(array, widths, "wrap") if is_symbolic else original(array, widths)


def pad_mirror(original: Original, array: Any, widths: Any, mode: str, reflect_type: str) -> Any:
    if reflect_type == "even" and any_ours(array.shape, *widths):
        return _pad_by_index(array, widths, mode)
    return original(array, widths, mode, reflect_type)


def _pad_by_index(array: Any, widths: Any, mode: str) -> Any:
    require_agreement("jax.numpy.pad")
    for axis, (before, after) in enumerate(widths):
        size = array.shape[axis]
        if before == 0 and after == 0:
            continue
        if not ask(size, ">=", 1):
            if ask(before + after, ">=", 1):
                raise ValueError(f"Cannot apply '{mode}' padding to empty axis")
            continue
        borders = []
        for start, count in [(-before, before), (size, after)]:
            positions = _repeated_index(jnp.arange(count) + jnp.asarray(start, int), size, mode)
            borders.append(jnp.take(array, positions, axis, mode="clip"))
        array = lax.concatenate([borders[0], array, borders[1]], axis)
    return array


def _repeated_index(positions: jax.Array, size: Dim, mode: str) -> jax.Array:
    """The index that each position outside an axis repeats."""
    n = jnp.asarray(size)
    if mode == "wrap":
        return positions % n
    if mode == "symmetric":
        return jnp.minimum(positions % (2 * n), (-1 - positions) % (2 * n))
    cycle = jnp.maximum(2 * n - 2, 1)
    return jnp.minimum(positions % cycle, -positions % cycle)


def split(original: Original, op: str, array: Any, sections: Any, axis: Any = 0) -> Any:
    if op == "array_split" and isinstance(sections, int | np.integer) and sections > 0:
        shape, count = np.shape(array), operator.index(sections)
        if any_ours(shape) and is_ours(size := shape[axis]):
            require_agreement("jax.numpy.array_split")
            return list(lax.split(array, [(size - 1 - i) // count + 1 for i in range(count)], axis))
    return original(op, array, sections, axis=axis)


def squeeze(original: Original, array: Any, axis: Any) -> Any:
    if axis is None and any_ours(array.shape):
        reason = "`squeeze` without an axis drops each axis whose size is 1."
        axis = tuple(i for i, size in enumerate(array.shape) if ask(size, "==", 1, reason))
    return original(array, axis)


def binary_search(original: Original, table: Any, query: Any, **options: Any) -> Any:
    if not any_ours(table.shape):
        return original(table, query, **options)
    require_agreement("jax.numpy.searchsorted")
    size = jnp.asarray(table.shape[0], options["dtype"])
    padded = jnp.pad(table, (0, 1))  # An empty table has nothing to read.

    def search(value: jax.Array) -> jax.Array:
        def halve(_: int, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = ends
            middle = low + (high - low) // 2
            # JAX's own search of one element knows where NaN and -0.0 sort.
            is_past = jnp.searchsorted(
                padded[middle][None], value, options["side"], method="compare_all"
            )
            is_past = (is_past == 1) & (low < high)
            return jnp.where(is_past, middle + 1, low), jnp.where(is_past, high, middle)

        return lax.fori_loop(0, 32 - lax.clz(size.astype(np.int32)), halve, (0 * size, size))[0]

    return jax.vmap(search)(lax.stop_gradient(query).ravel()).reshape(query.shape)
