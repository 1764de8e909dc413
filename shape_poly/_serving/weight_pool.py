"""Holds each weight once, also where several traces or programs have their own copy of it."""

import hashlib
from typing import Any

import jax
import numpy as np

from shape_poly._masking.buffers import is_key


class WeightPool:
    def __init__(self) -> None:
        self.arrays: list[jax.Array] = []
        self._by_identity: dict[int, int] = {}
        self._digests: dict[int, str] = {}

    def position(self, constant: Any, may_be_a_copy: bool) -> int:
        """Reading weights back from a device is slow, so only some are compared by value."""
        if id(constant) in self._by_identity:
            return self._by_identity[id(constant)]
        is_jax_array = isinstance(constant, jax.Array)
        if may_be_a_copy or not is_jax_array:
            kind = (constant.shape, constant.dtype)
            alike = [i for i, array in enumerate(self.arrays) if (array.shape, array.dtype) == kind]
            wanted = digest(constant) if alike else None
            for i in alike:
                if i not in self._digests:
                    self._digests[i] = digest(self.arrays[i])
                if self._digests[i] == wanted:
                    return i
        with jax.ensure_compile_time_eval():
            # A NumPy array is copied, so that changing it later does not change the program.
            self.arrays.append(constant if is_jax_array else jax.device_put(np.array(constant)))
        self._by_identity[id(self.arrays[-1])] = len(self.arrays) - 1
        return len(self.arrays) - 1


def digest(data: Any) -> str:
    """The SHA-256 of bytes, or of an array's elements in row-major order."""
    if not isinstance(data, bytes):
        data = np.asarray(data_of(data), order="C").reshape(-1).view(np.uint8).data
    return hashlib.sha256(data).hexdigest()


def data_of(weight: jax.Array) -> jax.Array:
    return jax.random.key_data(weight) if is_key(weight.dtype) else weight
