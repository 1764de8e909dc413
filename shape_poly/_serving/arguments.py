"""Turns one value of a request into the array that a program takes, or refuses it."""

import contextlib
import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from shape_poly._algebra.expression import Tree, show

MAX_LISTED_NUMBERS = 2**26  # in nested lists. An array may be of any size.


class Argument(NamedTuple):
    """One array among a program's arguments.

    Attributes:
        position: That of the argument which holds this array.
        is_weak: Whether it has to be weakly typed. None if the function gives the same either way.
    """

    position: int
    name: str
    dtype: Any
    shape: tuple[Tree, ...]
    is_weak: bool | None = None
    is_donated: bool = False

    def __str__(self) -> str:
        return f"argument {self.position} (`{self.name}`)"


def show_type(dtype: Any, shape: Sequence[Tree]) -> str:
    return f"{dtype}[{', '.join(map(show, shape))}]"


def as_array(argument: Argument, value: Any) -> Any:
    """`value` in the argument's dtype, after checking that, its rank and its fixed sizes."""
    array = value
    if type(value) in (list, tuple) or not hasattr(value, "dtype"):
        array = _from_numbers(argument, value)
    elif not isinstance(value, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
        _refuse_type(argument, reprlib.repr(value))
    elif value.dtype != argument.dtype:
        array = _from_64_bits(argument, value)
    if array.shape != argument.shape and not _fits(argument, array.shape):
        _refuse_type(argument, f"{array.dtype}{list(array.shape)}")
    if argument.is_weak is not None and argument.is_weak != _is_weak(value):
        wanted = (
            f"a Python {type(np.zeros((), argument.dtype).item()).__name__}"
            if argument.is_weak
            else f"an array of {argument.dtype}"
        )
        raise ValueError(
            f"The program cannot take {argument}: the example was {'not ' * (not argument.is_weak)}"
            f"weakly typed, and the function's dtypes depend on that. Pass {wanted}, or export "
            "with an example that is typed as this request is."
        )
    return array


def _is_weak(value: Any) -> bool:
    return type(value) in (int, float, complex) or getattr(value, "weak_type", False)


def _fits(argument: Argument, shape: Sequence[int]) -> bool:
    pairs = zip(argument.shape, shape, strict=False)
    fixed = (size == length for size, length in pairs if isinstance(size, int))
    return len(shape) == len(argument.shape) and all(fixed)


def _from_64_bits(argument: Argument, array: Any) -> Any:
    """As under `jit`, NumPy's 64 bits count as 32. So does any order of bytes."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iufc":
        dtype = jax.dtypes.canonicalize_dtype(dtype.newbyteorder("="))
    if dtype != argument.dtype:
        _refuse_type(argument, f"{dtype}{list(array.shape)}")
    if isinstance(array, jax.ShapeDtypeStruct):
        return array.update(dtype=dtype)
    if (converted := _converted(array, dtype)) is None:
        _refuse_type(argument, f"integers from {array.min()} to {array.max()}")
    return converted


def _converted(array: Any, dtype: np.dtype) -> Any:
    """None if an integer does not fit."""
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, copy=False)
    return converted if dtype.kind not in "iu" or (converted == array).all() else None


def _from_numbers(argument: Argument, value: Any) -> np.ndarray:
    """Python's numbers have no dtype of their own, so they take the argument's if they fit it."""
    kinds = [np.bool_, np.integer, np.floating, np.complexfloating]

    def rank(dtype: Any) -> int:
        return next(i for i, kind in enumerate(kinds) if jnp.issubdtype(dtype, kind))

    shape, first = list[int](), value
    while type(first) in (list, tuple) and len(shape) <= len(argument.shape):
        shape.append(len(first))
        first = first[0] if first else 0
    shape += getattr(first, "shape", ())
    if math.prod(shape) > MAX_LISTED_NUMBERS:
        raise ValueError(
            f"The program cannot take {argument}: lists may hold {MAX_LISTED_NUMBERS:,} numbers, "
            f"got {math.prod(shape):,}. Pass an array."
        )
    with contextlib.suppress(ValueError, TypeError, OverflowError, StopIteration):
        array = np.array(value) if _fits(argument, shape) else None
        is_narrower = array is not None and (
            not array.size or rank(array.dtype) <= rank(argument.dtype)
        )
        if is_narrower and (converted := _converted(array, argument.dtype)) is not None:
            return converted
    return _refuse_type(argument, reprlib.repr(value))


def _refuse_type(argument: Argument, given: str) -> NoReturn:
    raise ValueError(
        f"The program cannot take {argument}: it must be an array of the dtype and shape "
        f"{show_type(argument.dtype, argument.shape)}, got {given}."
    )
