"""A function that was exported for all its sizes, ready to be called."""

import contextlib
import copy
import os
from collections.abc import Sequence
from typing import Any

import jax

from shape_poly._algebra.expression import show
from shape_poly._serving import file, padding
from shape_poly._serving.contents import Case, Contents
from shape_poly._serving.executables import Executables
from shape_poly._serving.structure import leaf_order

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
        if not self._buckets:
            executable = self._executables[shapes]
            self._remember_order(args)
            return executable.case.unflatten(executable(arrays))
        larger, wanted = padding.plan(self._contents, self._buckets, shapes)
        for position, shape in zip(signature.symbolic, larger, strict=True):
            arrays[position] = padding.pad(arrays[position], shape)
        executable = self._executables[larger]
        return executable.case.unflatten([*map(padding.cut, executable(arrays), wanted)])

    def accepts(self, *args: Any) -> bool:
        """Whether a call would take these arrays or `jax.ShapeDtypeStruct`s. Nothing compiles."""
        try:
            self._contents.choose(self._shapes_to_compile(self._contents.signature.arrays(args)))
        except ValueError:
            return False
        return True

    def warm(self, *args: Any) -> None:
        """Compiles ahead for arrays or `jax.ShapeDtypeStruct`s. It raises what a call would."""
        arrays = self._contents.signature.arrays(args)
        executable = self._executables[self._shapes_to_compile(arrays)]
        executable.compile() if self._buckets else executable.warm(arrays)

    def padded(self, **buckets: Sequence[int]) -> "Program":
        """A program that compiles once for each bucket, and not once for each size.

        It appends zeros to each axis whose spec is exactly the variable, up to the next bucket, and
        cuts each result back. That is right for causal models and for those that take a mask;
        `verify` tells. A size past the last bucket is a `ValueError`.

        Args:
            **buckets: The sizes to pad to, by variable: `t=(16, 32, 64)`.
        """
        result = copy.copy(self)  # It shares the weights and what is compiled.
        result._buckets = {**self._buckets, **padding.check_buckets(self._contents, buckets)}
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, with its weights and buckets, as one safetensors file.

        An earlier file of that name stays whole until the new one is complete.
        """
        file.write(path, self._contents, self._buckets)

    def __str__(self) -> str:
        return self._contents.describe(self._buckets)

    def __repr__(self) -> str:
        count = len(self.cases)
        return f"<Program {self._contents.name} of {count} case{'s' * (count != 1)}>"

    def _shapes_to_compile(self, arrays: list[Any]) -> Any:
        shapes = self._contents.signature.shapes(arrays)
        return padding.plan(self._contents, self._buckets, shapes)[0] if self._buckets else shapes

    def _remember_order(self, args: tuple[Any, ...]) -> None:
        structure = jax.tree.structure(args)
        is_new = structure not in self._orders and len(self._orders) < MAX_STRUCTURES
        if is_new and (order := leaf_order(self._contents.signature.structure, args)) is not None:
            self._orders[structure] = order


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
