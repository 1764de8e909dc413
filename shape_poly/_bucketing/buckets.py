"""The sizes to which a variable is rounded up."""

import bisect
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import MAX_SIZE


def as_buckets(caller: str, name: str, given: Any) -> tuple[int, ...]:
    """A user's sequence of sizes, in order."""
    is_array = isinstance(given, np.ndarray | jax.Array) and not isinstance(given, jax.core.Tracer)
    sizes = np.asarray(given if is_array else _listed(given))
    is_sequence = sizes.ndim == 1 and sizes.size and sizes.dtype.kind in "iu"
    if not (is_sequence and 1 <= sizes.min() <= sizes.max() <= MAX_SIZE):
        raise ValueError(
            f"{caller}: `{name}` must be a sequence of positive integers such as (16, 32, 64), "
            f"got {given!r}."
        )
    return tuple(sorted({*sizes.tolist()}))


def _listed(given: Any) -> list[Any]:
    sizes = list(given) if np.iterable(given) else []
    return sizes if all(isinstance(size, numbers.Integral) for size in sizes) else []


def bucket_for(size: int, buckets: Sequence[int] = ()) -> int:
    """The first of `buckets` that holds `size`; past those, the first of the default ones.

    These are the powers of two, and from 32 on the sizes halfway between them too.
    """
    if (index := bisect.bisect_left(buckets, size)) < len(buckets):
        return buckets[index]
    power = 1 << (size - 1).bit_length()
    return 3 * power // 4 if power > 32 and size <= 3 * power // 4 else power
