"""Compiles a program's cases for the sizes that it is called at, and keeps the latest."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import Sizes, evaluate
from shape_poly._serving.contents import Contents, StoredCase
from shape_poly._serving.padding import Slot
from shape_poly._serving.signature import Shapes
from shape_poly._serving.transforms import Flat, transformable

MAX_COMPILED = 64  # sets of sizes


class Executable:
    """One case at one set of sizes, or within one bucket. Its machine code is freed with it."""

    def __init__(self, contents: Contents, key: Shapes | Slot) -> None:
        if isinstance(key, Slot):
            self.case, program, shapes = key.case, _padded_program(key), _buffers(contents, key)
            # After the arrays come the true sizes of the padded variables.
            extra = [jax.ShapeDtypeStruct([len(key.padded)], np.int32)]
        else:
            self.case, sizes = contents.choose(key)
            program, extra = _plain_program(self.case, sizes), []
            shapes = [
                tuple(evaluate(n, sizes) for n in a.shape) for a in contents.signature.arguments
            ]
        dtypes = (argument.dtype for argument in contents.signature.arguments)
        self.types = [*map(jax.ShapeDtypeStruct, shapes, dtypes), *extra]
        self.weights = [contents.weights[i] for i in self.case.weights]
        self.compiled: Any = None
        self._lock = threading.Lock()
        self._plain = jax.jit(program)
        self._transformable = jax.jit(transformable(program, contents.vjp_order))

    def compile(self) -> None:
        # Threads that meet a new size together compile it once.
        with self._lock, jax.disable_jit(False):
            if self.compiled is None:
                self.compiled = self._plain.lower(self.weights, self.types).compile()

    def __call__(self, arrays: list[Any]) -> list[Any]:
        """The results for checked arrays."""
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            return self._transformable(self.weights, arrays)
        if self.is_off_default_device(arrays):
            return self._plain(self.weights, arrays)
        self.compile()
        with jax.disable_jit(False):
            return self.compiled(self.weights, arrays)

    def warm(self, arrays: list[Any]) -> None:
        if self.is_off_default_device(arrays):
            self._plain.lower(self.weights, arrays).compile()
        else:
            self.compile()

    def is_off_default_device(self, arrays: list[Any]) -> bool:
        """Whether some array is sharded, or on another device than the default one."""
        default = {jax.local_devices()[0]}
        shardings = (getattr(array, "sharding", None) for array in arrays)
        return any(sharding and sharding.device_set != default for sharding in shardings)


def _plain_program(case: StoredCase, sizes: Sizes) -> Flat:
    exported = case.exported_at(sizes, case.weak_results)

    def program(weights: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
        return jax.tree.leaves(exported.call(*weights, *arrays))

    return program


def _padded_program(slot: Slot) -> Flat:
    capacities = dict(slot.capacities)
    exported = slot.form.exported_at(capacities, slot.case.weak_results)

    def program(weights: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
        *buffers, given = arrays
        # The size of a variable that is not padded is a constant, which XLA can fold.
        sizes = {name: np.int32(size) for name, size in capacities.items()}
        sizes |= dict(zip(slot.padded, given, strict=True))
        room = np.zeros((0, *capacities.values()), np.int32)
        return exported.call(*weights, room, *sizes.values(), *buffers)

    return program


def _buffers(contents: Contents, slot: Slot) -> list[tuple[int, ...]]:
    shapes = slot.form.argument_shapes[-len(contents.signature.arguments) :]
    return [tuple(evaluate(size, dict(slot.capacities)) for size in shape) for shape in shapes]


class Executables:
    """An LRU cache of executables, by the arguments' shapes or by their bucket."""

    def __init__(self, contents: Contents) -> None:
        self._get = functools.lru_cache(MAX_COMPILED)(functools.partial(Executable, contents))
        self._lock = threading.Lock()

    def __getitem__(self, key: Shapes | Slot) -> Executable:
        with self._lock:
            return self._get(key)
