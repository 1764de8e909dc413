"""Argument checks that the ops share. Each message starts with the public function's name."""

import difflib
import functools
import numbers
import operator
import reprlib
from collections import UserList, deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from shape_poly import Dim

ArrayLike = jax.typing.ArrayLike | Sequence[Any]


def describe(value: object) -> str:
    """Return a short description of a user's value for an error message."""
    if isinstance(value, jax.core.Tracer):
        return f"a traced {value.dtype} array of shape {value.shape}"
    if isinstance(value, jax.Array | np.ndarray) and value.ndim > 0:
        return f"a {value.dtype} array of shape {value.shape}"
    if isinstance(value, jax.Array) and _is_real(value.dtype):
        return str(value)
    return reprlib.repr(value)


def as_array(function: str, name: str, value: object) -> jax.Array:
    """Return `value` as a JAX array of booleans, integers or real floats."""
    try:
        array = value if isinstance(value, jax.Array) else _convert(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f"{function}: `{name}` must be an array of numbers, got {describe(value)} ({error}). "
            "Pass a JAX or NumPy array, a number, or nested lists of equal length."
        ) from None
    if not _is_real(array.dtype):
        raise TypeError(
            f"{function}: `{name}` must hold real numbers, got dtype {array.dtype}. "
            "Pass floats, integers or booleans."
        )
    return array


@functools.cache
def _is_real(dtype: np.dtype) -> bool:
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, bool))


def _convert(value: Any) -> jax.Array:
    if isinstance(value, int | float):
        with jax.transfer_guard_host_to_device("allow"):  # a setting, such as `top_p=0.9`
            return jnp.asarray(value)
    value = jax.tree.map(_checked_if_on_host, value)
    with jax.transfer_guard_host_to_device("allow"):  # else a list would trip the transfer guard
        return jnp.asarray(value)


def _checked_if_on_host(leaf: Any) -> Any:
    """Return as a NumPy array what NumPy can read, such as a Pillow image or a PyTorch tensor."""
    if isinstance(leaf, jax.Array) or hasattr(leaf, "__jax_array__"):
        return leaf
    if hasattr(leaf, "__cuda_array_interface__"):  # on a GPU, where only JAX can read it
        return leaf
    if isinstance(leaf, int | float | complex | str | bytes):  # JAX checks these itself
        return leaf
    if isinstance(leaf, deque | UserList):  # not pytrees, but they can hold arrays
        return jax.tree.map(_checked_if_on_host, list(leaf))
    if np.ma.is_masked(leaf):
        raise ValueError("its mask would be lost: call `filled` on it")
    host = np.asarray(leaf)
    if host.dtype.kind in "iu" and host.size:
        # Without x64, JAX would wrap a large int64 around silently.
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(host.dtype))
        if limits.dtype != host.dtype and (host.min() < limits.min or host.max() > limits.max):
            raise OverflowError(f"its values do not fit {limits.dtype}: convert them to floats")
    return leaf if host.dtype == object else host  # JAX's refusal then names the object


def on_host(value: Any) -> np.ndarray | None:
    """Return what the user gave as a NumPy array, unless it is traced."""
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    return None if is_traced else np.asarray(jax.device_get(value))


def can_hold(dtype: np.dtype, given: object, array: jax.Array) -> bool:
    """Return whether a result of `dtype` can hold a fill. Of a traced one, only the dtype tells."""
    if jnp.issubdtype(dtype, jnp.floating):
        return True
    if (known := on_host(given)) is None:
        return not jnp.issubdtype(array.dtype, jnp.floating)
    with np.errstate(invalid="ignore"):
        return bool((known.astype(dtype) == known).all())


def as_key(function: str, key: object) -> jax.Array | np.ndarray:
    """Return one PRNG key as it is, typed or raw: to wrap a raw one would slow an eager call."""
    if isinstance(key, jax.Array | np.ndarray):
        is_raw = key.dtype == np.uint32 and key.shape == _raw_shape(jax.default_prng_impl.value)
        if is_raw or (jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0):
            return key
    raise TypeError(
        f"{function}: `key` must be one PRNG key, got {describe(key)}. "
        "Pass `jax.random.key(seed)`, or use `jax.vmap` for several keys."
    )


@functools.cache
def _raw_shape(generator: str) -> tuple[int, ...]:
    return jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0, impl=generator))).shape


def require_static(function: str, name: str, value: object) -> None:
    """Refuse a traced value for an argument that decides the shape of the program."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{function}: `{name}` must be known when tracing, got {describe(value)}. "
            "Pass a Python value, or list the argument in `static_argnames` of `jax.jit`."
        )


def as_int(function: str, name: str, value: Any) -> int:
    """Return a static Python, NumPy or 0-d integer as an `int`."""
    require_static(function, name, value)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(
            f"{function}: `{name}` must be an integer, got {describe(value)}. Pass an `int`."
        ) from None


def as_size(function: str, name: str, value: Any, minimum: int = 0) -> Dim:
    """Return an integer or a symbolic dimension that is at least `minimum`."""
    if type(value) is int and value >= minimum:  # the rest would slow an eager call by a fifth
        return value
    size = value if jax.export.is_symbolic_dim(value) else as_int(function, name, value)
    verdict = shape_poly.decide(size, ">=", minimum)
    if not verdict:
        remedy = f"Constrain it with '{size} >= {minimum}'."
        raise ValueError(
            f"{function}: `{name}` must be at least {minimum}, got {size}. "
            + ("Pass a larger size." if verdict.status == "never" else remedy)
        )
    return size


def as_tuple(function: str, name: str, value: Any) -> tuple[Any, ...]:
    """Return a static sequence as a tuple, and a single value as a tuple of one."""
    require_static(function, name, value)
    is_sequence = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0
    return tuple(value) if is_sequence else (value,)


def as_shape(function: str, name: str, value: Any) -> tuple[Dim, ...]:
    """Return a size or a sequence of sizes as a shape."""
    return tuple(as_size(function, name, size) for size in as_tuple(function, name, value))


def as_axes(function: str, name: str, value: Any, shape: Sequence[Dim]) -> tuple[int, ...]:
    """Return an axis or a sequence of axes of `shape`, counted from zero and in the given order."""
    given = [as_int(function, name, axis) for axis in as_tuple(function, name, value)]
    rank = len(shape)
    if not all(-rank <= axis < rank for axis in given):
        raise ValueError(
            f"{function}: `{name}` is {value}, out of range for an array of shape {tuple(shape)}. "
            + (f"Use axes from {-rank} to {rank - 1}." if rank else "A scalar has no axes.")
        )
    axes = tuple(axis % rank for axis in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{function}: `{name}` is {value}, which repeats an axis. Name each once.")
    return axes


def as_flag(function: str, name: str, value: Any) -> bool:
    """Return a static truth value as a `bool`."""
    require_static(function, name, value)
    if isinstance(value, bool):
        return value
    if getattr(value, "ndim", 0) == 0 and value in (0, 1):
        return bool(value)
    raise TypeError(f"{function}: `{name}` is {describe(value)}. Pass True or False.")


def as_choice(function: str, name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`; otherwise suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    nearest = difflib.get_close_matches(value.lower(), choices, 1) if isinstance(value, str) else []
    raise ValueError(
        f"{function}: `{name}` is {describe(value)}. Use one of {', '.join(map(repr, choices))}."
        + "".join(f" Did you mean {choice!r}?" for choice in nearest)
    )


@functools.lru_cache(maxsize=256)  # uncached, it takes as long as the rest of an eager call
def broadcast_shape(function: str, **shapes: tuple[Dim, ...]) -> tuple[Dim, ...]:
    """Return the shape that the named shapes broadcast to."""
    try:
        return shape_poly.broadcast_shapes(*shapes.values())
    except (ValueError, shape_poly.InconclusiveDimensionOperation) as error:
        given = " and ".join(f"`{name}` of shape {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"{function}: {given} do not broadcast. "
            "Counting from the last axis, make each pair of sizes equal, or one of them 1."
        ) from error


def is_empty(shape: Sequence[Dim]) -> bool:
    """Return whether a shape has a fixed size of 0.

    Keep such arrays from `custom_jvp`: under `vmap`, `jnp.where` loses track of their batch axis.
    """
    return any(isinstance(size, int) and size == 0 for size in shape)


def known_true(flag: jax.Array) -> bool:
    """Return whether the scalar `flag` is concrete and true.

    This is how a bad value raises eagerly; a traced program can only mark it with NaN or -1.
    """
    if isinstance(flag, jax.core.Tracer):
        return False
    if jax.transfer_guard_device_to_host.value in (None, "allow"):
        # NumPy reads the buffer in place, several times faster than `bool(flag)`.
        return bool(np.asarray(flag))
    with jax.transfer_guard_device_to_host("allow"):  # this transfer is deliberate
        return bool(np.asarray(flag))


def require_values(
    function: str, name: str, given: object, array: jax.Array, holds: Callable, wanted: str
) -> None:
    """Refuse concrete values at which `holds` is false. A Python number is always concrete."""
    values = given if isinstance(given, numbers.Real) else array
    if isinstance(values, jax.core.Tracer):
        return
    with (
        jax.ensure_compile_time_eval(),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),  # the bounds go to the device, the result comes back
    ):
        if not np.all(holds(values)):
            raise ValueError(f"{function}: `{name}` is {describe(given)}. Pass values {wanted}.")
