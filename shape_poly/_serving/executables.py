"""Compiles a program's cases for the sizes that it is called at, and keeps the latest."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import jax

from shape_poly._algebra.expression import evaluate
from shape_poly._serving.contents import Contents
from shape_poly._serving.signature import Shapes
from shape_poly._serving.transforms import transformable

MAX_COMPILED = 64  # sets of sizes


class Executable:
    """One case at one set of sizes. Its machine code is freed with it."""

    def __init__(self, contents: Contents, shapes: Shapes) -> None:
        self.case, self.sizes = case, sizes = contents.choose(shapes)
        self.weights = [contents.weights[i] for i in case.weights]
        self.compiled: Any = None
        self._lock = threading.Lock()
        self._types = [
            jax.ShapeDtypeStruct([evaluate(size, sizes) for size in a.shape], a.dtype)
            for a in contents.signature.arguments
        ]

        exported = case.exported_at(sizes)

        def program(weights: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
            return jax.tree.leaves(exported.call(*weights, *arrays))

        self._plain = jax.jit(program)
        self._transformable = jax.jit(transformable(program, contents.vjp_order))

    def compile(self) -> None:
        # Threads that meet a new size together compile it once.
        with self._lock, jax.disable_jit(False):
            if self.compiled is None:
                self.compiled = self._plain.lower(self.weights, self._types).compile()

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


class Executables:
    """An LRU cache of executables, by the arguments' shapes."""

    def __init__(self, contents: Contents) -> None:
        self._get = functools.lru_cache(MAX_COMPILED)(functools.partial(Executable, contents))
        self._lock = threading.Lock()

    def __getitem__(self, shapes: Shapes) -> Executable:
        with self._lock:
            return self._get(shapes)
