"""A function that was exported for all its sizes, ready to be called."""

import contextlib
import copy
import os
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import Sizes, holds, show, show_sizes
from shape_poly._bucketing.padding import resize_buffers
from shape_poly._serving import file, padding
from shape_poly._serving.contents import Case, Contents
from shape_poly._serving.executables import Executable, Executables
from shape_poly._serving.signature import Shapes
from shape_poly._serving.structure import leaf_order
from shape_poly._tracing.dispatch import is_debugging

MAX_STRUCTURES = 16  # pytree structures of the arguments whose leaf order is cached


class Program:
    """An exported function with its weights, from `export_program` or `load`.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def pairs(x):
        ...     return x.reshape(-1, 2).sum(1)
        >>> program = shape_poly.export_program(pairs, "n")(jnp.ones(4))
        >>> program(jnp.arange(6.0))
        Array([1., 5., 9.], dtype=float32)
        >>> program.accepts(jnp.ones(5))
        False
    """

    cases: tuple[Case, ...]
    """One for each path that the function can take, with the example's first."""

    def __init__(self, contents: Contents) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("A `Program` is made by `export_program` or by `load`.")
        self.cases = tuple(Case(tuple(map(show, c.conditions)), c.exported) for c in contents.cases)
        self._contents: Contents = contents
        self._buckets: padding.Buckets = {}
        self._has_warned = False
        self._executables = Executables(contents)
        self._orders: dict[Any, list[int]] = {}

    def __call__(self, *args: Any) -> Any:
        """Runs the case that holds at the arguments' sizes.

        The first call at a set of sizes compiles. The latest 64 sets stay compiled. It works under
        `jit` and `vmap`, under `grad` as often as `vjp_order` allows, and from several threads.

        Raises:
            ValueError: The structure, a dtype or a size is wrong. Nothing has been compiled, and
                the message names the argument and what it breaks.
        """
        if not self._buckets:
            # A compiled function checks its own arguments, far quicker than Python can.
            with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
                leaves, structure = jax.tree.flatten(args)
                arrays = [leaves[i] for i in self._orders[structure]]
                known = self._executables[self._contents.signature.shapes(arrays)]
                return known.case.unflatten(known.compiled(known.weights, arrays))
        signature = self._contents.signature
        arrays = signature.arrays(args)
        if any(isinstance(array, jax.ShapeDtypeStruct) for array in arrays):
            raise ValueError(
                "A program is called with arrays. Only `accepts` and `warm` take a "
                "`ShapeDtypeStruct`."
            )
        shapes = signature.shapes(arrays)
        slot, sizes = self._slot(shapes) if self._buckets else (None, {})
        if slot is None:
            executable = self._executables[shapes]
            self._remember_order(args)
            return executable.case.unflatten(executable(arrays))
        executable = self._executables[slot]
        results = executable(_padded_arguments(executable, arrays, slot, sizes))
        return slot.case.unflatten(_resized(results, slot.case.shapes_at(sizes)))

    def accepts(self, *args: Any) -> bool:
        """Whether a call would take these arrays or `jax.ShapeDtypeStruct`s. Nothing compiles."""
        signature = self._contents.signature
        try:
            _, sizes = self._contents.choose(shapes := signature.shapes(signature.arrays(args)))
            padding.capacities_for(self._contents, self._buckets, shapes, sizes)
        except ValueError:
            return False
        return True

    def warm(self, *args: Any) -> None:
        """Compiles ahead for arrays or `jax.ShapeDtypeStruct`s. It raises what a call would.

        A padded program compiles for their whole bucket, with each case that occurs in it.
        """
        arrays = self._contents.signature.arrays(args)
        shapes = self._contents.signature.shapes(arrays)
        slot, sizes = self._slot(shapes) if self._buckets else (None, {})
        if slot is None:
            self._executables[shapes].warm(arrays)
            return
        capacities = dict(slot.capacities)
        for case in padding.cases_within(self._contents, self._buckets, capacities):
            if other := padding.slot_for(case, self._buckets, capacities):
                executable = self._executables[other]
                executable.warm(_padded_arguments(executable, arrays, other, sizes))

    def padded(self, **buckets: Sequence[int]) -> "Program":
        """A program with the same results that compiles once for each bucket, not for each size.

        It pads the arguments up to the next bucket, runs the function so that the padding changes
        nothing, and cuts the results back. A size past the last bucket is a `ValueError`.

        Args:
            **buckets: The sizes to pad to, by variable: `t=(16, 32, 64)`.

        Warns:
            UserWarning: Once, at a call that has to run at its true sizes. That is so where a
                primitive has no masking rule, and for a file of format version 1.
        """
        result = copy.copy(self)  # It shares the weights and what is compiled.
        result._buckets = {**self._buckets, **padding.check_buckets(self._contents, buckets)}
        result._has_warned = False
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, with its weights and buckets, as one safetensors file.

        It holds each case twice, the second time for padded arrays, so that buckets can also be
        chosen after `load`. An earlier file of that name stays whole until the new one is
        complete.
        """
        file.write(path, self._contents, self._buckets)

    def __str__(self) -> str:
        return self._contents.describe(self._buckets)

    def __repr__(self) -> str:
        count = len(self.cases)
        return f"<Program {self._contents.name} of {count} case{'s' * (count != 1)}>"

    def _slot(self, shapes: Shapes) -> tuple[padding.Slot | None, Sizes]:
        """Where a request of these shapes runs padded, and its true sizes."""
        case, sizes = self._contents.choose(shapes)
        capacities = padding.capacities_for(self._contents, self._buckets, shapes, sizes)
        if is_debugging() or any(map(jax.export.is_symbolic_dim, sizes.values())):
            return None, sizes
        slot = padding.slot_for(case, self._buckets, capacities)
        if slot and all(holds(claim, sizes) for claim in case.masking.limits):
            return slot, sizes
        if not self._has_warned:
            self._has_warned = True
            reason = case.masking.refusal or f"The bucket {show_sizes(capacities)} is too large."
            warnings.warn(
                f"padded: the program runs at the true sizes, and will compile for each. {reason}",
                stacklevel=3,
            )
        return None, sizes

    def _remember_order(self, args: tuple[Any, ...]) -> None:
        structure = jax.tree.structure(args)
        is_new = structure not in self._orders and len(self._orders) < MAX_STRUCTURES
        if is_new and (order := leaf_order(self._contents.signature.structure, args)) is not None:
            self._orders[structure] = order


def _padded_arguments(
    executable: Executable, arrays: list[Any], slot: padding.Slot, sizes: Sizes
) -> list[Any]:
    buffers = _resized(arrays, [each.shape for each in executable.types[:-1]])
    return [*buffers, np.array([sizes[name] for name in slot.padded], np.int32)]


def _resized(arrays: list[Any], shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    changed = {i: shape for i, shape in enumerate(shapes) if arrays[i].shape != shape}
    return resize_buffers(arrays, changed)


def parts_of(program: Program) -> tuple[Contents, padding.Buckets]:
    return program._contents, program._buckets


def load(path: str | os.PathLike[str]) -> Program:
    """Reads a program that `Program.save` wrote. It needs neither the model's library nor z3.

    Dicts, lists and tuples in its results come back as they were. Any other pytree node comes back
    as a dict or a tuple of its children, and as an argument it is taken in either form.

    Raises:
        ValueError: The file is damaged, is not a program, or is too new for this jaxdist or this
            JAX. The message says which.
    """
    contents, buckets = file.read(path)
    program = Program(contents)
    return program.padded(**buckets) if buckets else program
