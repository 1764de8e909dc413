"""Compiles a program's cases for the sizes that it is called at, and keeps them."""

import collections
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import Sizes, evaluate
from shape_poly._serving.contents import Contents, StoredCase
from shape_poly._serving.padding import Slot
from shape_poly._serving.placement import PlacedWeights, Placement, placement_of
from shape_poly._serving.signature import Shapes
from shape_poly._serving.transforms import Flat, transformable, uncommitted

MAX_COMPILED = 64  # sets of sizes, besides those that were warmed


class Executable:
    """One case at one set of sizes, or within one bucket. Its machine code is freed with it."""

    def __init__(self, contents: Contents, weights: PlacedWeights, key: Shapes | Slot) -> None:
        arguments = contents.signature.arguments
        if isinstance(key, Slot):
            self.case, program, shapes = key.case, _padded_program(key), _buffers(contents, key)
            # After the arrays come the true sizes of the padded variables.
            extra = [jax.ShapeDtypeStruct([len(key.padded)], np.int32)]
        else:
            self.case, sizes = contents.choose(key)
            program, extra = _plain_program(self.case, sizes), []
            shapes = [tuple(evaluate(n, sizes) for n in a.shape) for a in arguments]
        self.types = [*map(jax.ShapeDtypeStruct, shapes, (a.dtype for a in arguments)), *extra]
        self._all_weights = weights
        self._weights: dict[Placement, list[jax.Array]] = {}
        self._compiled: Any = None  # for the default device
        self._lock = threading.Lock()
        donated = [1 + i for i, argument in enumerate(arguments) if argument.is_donated]
        self._jitted = jax.jit(
            lambda own, *arrays: uncommitted(program, own, arrays), donate_argnums=donated
        )
        self._transformable = jax.jit(transformable(program, contents.vjp_order))

    def __call__(self, arrays: list[Any]) -> list[Any]:
        """The results for checked arrays."""
        if any(isinstance(array, jax.core.Tracer) for array in arrays):
            return self._transformable(self._weights_at(None), arrays)
        if (placement := placement_of(arrays)) is not None:
            return self._jitted(self._weights_at(placement), *arrays)
        if self._compiled is None:
            self._compile()
        with jax.disable_jit(False):
            results = self._compiled(self._weights_at(None), *arrays)
        # One program serves committed arrays and others, so that warming either warms both.
        committed = next((x for x in arrays if getattr(x, "committed", False)), None)
        return results if committed is None else jax.device_put(results, committed.device)

    def warm(self, arrays: list[Any]) -> None:
        if (placement := placement_of(arrays)) is None:
            self._compile()
        else:
            self._jitted.lower(self._weights_at(placement), *arrays).compile()

    def _compile(self) -> None:
        # Threads that meet a new size together compile it once.
        with self._lock, jax.disable_jit(False), jax.default_device(None):
            if self._compiled is None:
                self._compiled = self._jitted.lower(self._weights_at(None), *self.types).compile()

    def _weights_at(self, placement: Placement) -> list[jax.Array]:
        if placement not in self._weights:
            self._weights[placement] = [
                self._all_weights.at(placement, i) for i in self.case.weights
            ]
        return self._weights[placement]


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
    """By the arguments' shapes or by their bucket: all that were warmed, and the latest others."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._weights = contents, PlacedWeights(contents.weights)
        self._warmed: dict[Shapes | Slot, Executable] = {}
        self._recent: collections.OrderedDict[Shapes | Slot, Executable] = collections.OrderedDict()
        self._has_evicted = False
        self._lock = threading.Lock()

    def get(self, key: Shapes | Slot, keep: bool = False) -> Executable:
        """A request that is refused raises here, before it has displaced anything."""
        with self._lock:
            found = self._warmed.get(key) or self._recent.pop(key, None)
            found = found or Executable(self._contents, self._weights, key)
            (self._warmed if keep or key in self._warmed else self._recent)[key] = found
            if len(self._recent) <= MAX_COMPILED:
                return found
            self._recent.popitem(last=False)
            is_first, self._has_evicted = not self._has_evicted, True
        if is_first:
            warnings.warn(
                f"The program has met more than {MAX_COMPILED} sets of sizes, and now drops the "
                "compiled code of the least recent. Use `padded`, or `warm` the sizes to keep.",
                stacklevel=3,
            )
        return found
