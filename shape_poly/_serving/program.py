"""A function that was exported for all its sizes, ready to be called."""

import copy
import os
import reprlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from shape_poly._algebra.expression import Sizes, holds, show, show_sizes
from shape_poly._bucketing.padding import resize_buffers
from shape_poly._serving import file, padding
from shape_poly._serving.contents import Case, Contents
from shape_poly._serving.executables import Executable, Executables
from shape_poly._serving.signature import Shapes
from shape_poly._tracing.dispatch import is_debugging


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

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the case that holds at the arguments' sizes, where `jax.jit` would run it.

        The first call at a set of sizes compiles. Those that were warmed stay compiled, and so do
        the latest 64 others. It works under `jit` and `vmap`, under `grad` as often as `vjp_order`
        allows, and from several threads.

        Raises:
            ValueError: The structure, a dtype or a size is wrong. Nothing has been compiled, and
                the message names the argument and what it breaks.
        """
        signature = self._contents.signature
        arrays = signature.arrays(args, kwargs)
        if any(isinstance(array, jax.ShapeDtypeStruct) for array in arrays):
            raise ValueError(
                "A program is called with arrays. Only `accepts` and `warm` take a "
                "`ShapeDtypeStruct`."
            )
        shapes = signature.shapes(arrays)
        slot, sizes = self._slot(shapes) if self._buckets else (None, {})
        if slot is None:
            executable = self._executables.get(shapes)
            return executable.case.unflatten(executable(arrays))
        executable = self._executables.get(slot)
        results = executable(buffers := _padded_arguments(executable, arrays, slot, sizes))
        for argument, array, buffer in zip(signature.arguments, arrays, buffers, strict=False):
            is_concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
            if argument.is_donated and is_concrete and buffer is not array:
                array.delete()  # Its padded copy was donated in its place.
        return slot.case.unflatten(_resized(results, slot.case.shapes_at(sizes)))

    def accepts(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether a call would take these arrays or `jax.ShapeDtypeStruct`s. Nothing compiles."""
        signature = self._contents.signature
        try:
            shapes = signature.shapes(signature.arrays(args, kwargs))
            _, sizes = self._contents.choose(shapes)
            padding.capacities_for(self._contents, self._buckets, shapes, sizes)
        except ValueError:
            return False
        return True

    def warm(self, /, *args: Any, **kwargs: Any) -> None:
        """Compiles ahead for arrays or `jax.ShapeDtypeStruct`s. It raises what a call would.

        A padded program compiles for their whole bucket, with each case that occurs in it.
        What is warmed stays compiled for as long as the program lives.
        """
        arrays = self._contents.signature.arrays(args, kwargs)
        shapes = self._contents.signature.shapes(arrays)
        slot, sizes = self._slot(shapes) if self._buckets else (None, {})
        if slot is None:
            self._executables.get(shapes, keep=True).warm(arrays)
            return
        capacities = dict(slot.capacities)
        for case in padding.cases_within(self._contents, self._buckets, capacities):
            if other := padding.slot_for(case, self._buckets, capacities):
                executable = self._executables.get(other, keep=True)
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

        Raises:
            OSError: The file could not be written.
        """
        file.write("save", path, parts_of(self))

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

    Dicts, lists, tuples and namedtuples in its results come back as such. Any other pytree node
    comes back as a dict or a tuple of its children, and as an argument it is taken in either form.

    Raises:
        ValueError: The file is damaged, is not a program, holds several, or is too new for this
            jaxdist or this JAX. The message says which.
    """
    return _as_program(*file.read("load", path, is_several=False)[""])


def save_all(path: str | os.PathLike[str], programs: Mapping[str, Program]) -> None:
    """Writes several programs to one file, which holds each weight once.

    Args:
        path: As for `Program.save`.
        programs: By name, such as `{"prefill": ..., "decode": ...}`.
    """
    is_named = isinstance(programs, Mapping) and all(type(name) is str for name in programs)
    if not (is_named and programs and all(isinstance(p, Program) for p in programs.values())):
        raise TypeError(
            f"save_all: `programs` must be a dict of at least one `Program` by name, got "
            f"{reprlib.repr(programs)}."
        )
    file.write("save_all", path, {name: parts_of(program) for name, program in programs.items()})


def load_all(path: str | os.PathLike[str]) -> dict[str, Program]:
    """Reads the programs that `save_all` wrote, by name. They share their weights in memory.

    A file from `Program.save` gives one program, under the name of its function.

    Raises:
        ValueError: As for `load`.
    """
    stored = file.read("load_all", path, is_several=True)
    return {name: _as_program(*parts) for name, parts in stored.items()}


def _as_program(contents: Contents, buckets: padding.Buckets) -> Program:
    program = Program(contents)
    return program.padded(**buckets) if buckets else program
