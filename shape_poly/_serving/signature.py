"""What a program takes, and the check of a request. It uses Python's integers, and no solver."""

import contextlib
import dataclasses
import functools
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claim,
    Claims,
    Sizes,
    Tree,
    holds,
    show,
    show_sizes,
    variables,
)
from shape_poly._algebra.solve import solve
from shape_poly._serving.structure import Structure, is_list_of_numbers, leaves_like, static_fields

Shapes = tuple[tuple[int, ...], ...]


class Argument(NamedTuple):
    """One array among a program's arguments."""

    position: int  # of the positional argument that holds this array
    name: str
    dtype: Any
    shape: tuple[Tree, ...]

    def __str__(self) -> str:
        return f"argument {self.position} (`{self.name}`)"


def show_type(dtype: Any, shape: Sequence[Tree]) -> str:
    return f"{dtype}[{', '.join(map(show, shape))}]"


@dataclasses.dataclass(frozen=True)
class Signature:
    structure: Structure
    arguments: tuple[Argument, ...]
    constraints: Claims
    static_fields: dict[str, list[str]]

    @functools.cached_property
    def symbolic(self) -> list[int]:
        """The positions of the arrays whose sizes vary."""
        return [i for i, argument in enumerate(self.arguments) if variables(*argument.shape)]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return variables(*(size for argument in self.arguments for size in argument.shape))

    def arrays(self, args: tuple[Any, ...]) -> list[Any]:
        """A request's arrays, after checking its structure, dtypes, ranks and fixed sizes."""
        assert isinstance(self.structure, dict)
        if len(args) != (count := len(self.structure["tuple"])):
            raise ValueError(
                f"The program takes {count} argument{'s' * (count != 1)}, got {len(args)}."
            )
        try:
            leaves = list(leaves_like(self.structure, args))
        except ValueError as error:
            raise ValueError(f"The program cannot take these arguments: {error}") from None
        arrays = [_checked(*pair) for pair in zip(self.arguments, leaves, strict=True)]
        for path, (kind, digest) in static_fields(args).items() if self.static_fields else ():
            exported_kind, exported_digest = self.static_fields.get(path, (None, None))
            if kind == exported_kind and digest != exported_digest:
                raise ValueError(
                    f"The program cannot take these arguments: the {kind} at `{path}` has other "
                    "static fields than the example had. Export again with these; or pass a dict "
                    "of its children, to run with the example's."
                )
        return arrays

    def shapes(self, arrays: Sequence[Any]) -> Shapes:
        return tuple([arrays[i].shape for i in self.symbolic])

    def sizes(self, shapes: Shapes) -> Sizes:
        """The values of the variables that give `shapes`, checked against the constraints."""
        axes = [
            (size, length)
            for i, shape in zip(self.symbolic, shapes, strict=True)
            for size, length in zip(self.arguments[i].shape, shape, strict=True)
        ]
        sizes = solve(axes, self.constraints)
        for name, value in sizes.items():
            if isinstance(value, int) and value > MAX_SIZE:
                self.refuse(shapes, sizes, [("<=", name, MAX_SIZE)], "the program needs")
            if not value >= 1:
                self.refuse(shapes, sizes, [(">=", name, 1)], "the specs need")
        if not sizes.keys() >= {*self.names, *variables(*self.constraints)}:
            self.refuse(shapes, sizes, [("==", *axis) for axis in axes], "no sizes were found with")
        for size, length in axes:
            if not holds(("==", size, length), sizes):
                self.refuse(shapes, sizes, [("==", size, length)], "the specs also need")
        if broken := [claim for claim in self.constraints if not holds(claim, sizes)]:
            self.refuse(shapes, sizes, broken, "the constraints need")
        return sizes

    def refuse(self, shapes: Shapes, sizes: Sizes, broken: Sequence[Claim], why: str) -> NoReturn:
        names = {*variables(*broken)}
        pairs = [(self.arguments[i], s) for i, s in zip(self.symbolic, shapes, strict=True)]
        guilty = [pair for pair in pairs if names & {*variables(*pair[0].shape)}] or pairs
        listing = "; ".join(
            f"{argument} has the shape {shape} for '{', '.join(map(show, argument.shape))}'"
            for argument, shape in guilty[:4]
        )
        values = show_sizes({name: size for name, size in sizes.items() if name in names})
        raise ValueError(
            f"The program cannot take these sizes: {listing}. That gives {values or 'no sizes'}, "
            f"but {why} {' and '.join(map(show, broken))}."
        )


def _checked(argument: Argument, value: Any) -> Any:
    array = value
    if isinstance(value, int | float | complex) or is_list_of_numbers(value):
        array = _from_numbers(argument, value)
    if not isinstance(array, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
        _refuse_type(argument, reprlib.repr(value))
    dtype = array.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "iufc":  # NumPy's 64 bits are taken as 32.
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    pairs = zip(argument.shape, array.shape, strict=False)
    fits = all(size == length for size, length in pairs if isinstance(size, int))
    if dtype != argument.dtype or len(array.shape) != len(argument.shape) or not fits:
        _refuse_type(
            argument, f"{dtype}{list(array.shape)}", array.dtype == argument.dtype != dtype
        )
    return array


def _from_numbers(argument: Argument, value: Any) -> np.ndarray:
    """Python's numbers have no dtype of their own, so they take the argument's if they fit it."""
    kinds = [np.bool_, np.integer, np.floating, np.complexfloating]

    def rank(dtype: Any) -> int:
        return next(i for i, kind in enumerate(kinds) if jnp.issubdtype(dtype, kind))

    with contextlib.suppress(ValueError, OverflowError, StopIteration):
        array = np.array(value)
        if not array.size or rank(array.dtype) <= rank(argument.dtype):
            return np.array(value, argument.dtype)
    return _refuse_type(argument, reprlib.repr(value))


def _refuse_type(argument: Argument, given: str, needs_x64: bool = False) -> NoReturn:
    raise ValueError(
        f"The program cannot take {argument}: it must be an array of the dtype and shape "
        f"{show_type(argument.dtype, argument.shape)}, got {given}."
        + " Turn on `jax_enable_x64`, with which it was exported."
        * needs_x64
    )
