"""What a program takes, and the check of a request. It uses Python's integers, and no solver."""

import contextlib
import dataclasses
import functools
import reprlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claim,
    Claims,
    Sizes,
    holds,
    show,
    show_sizes,
    variables,
)
from shape_poly._algebra.solve import solve
from shape_poly._serving import static_fields
from shape_poly._serving.arguments import Argument, as_array
from shape_poly._serving.structure import Structure, is_namedtuple, leaf_order, leaves_like

Shapes = tuple[tuple[int, ...], ...]

MAX_PYTREES = 4  # that have passed the check, and so need none


class Parameter(NamedTuple):
    name: str | None
    is_keyword_only: bool


@dataclasses.dataclass(frozen=True)
class Signature:
    """`static_fields` has, by path, the class of each custom node and a digest of those fields."""

    structure: Structure
    parameters: tuple[Parameter, ...]
    arguments: tuple[Argument, ...]
    constraints: Claims
    static_fields: dict[str, list[str]]
    _passed: list[tuple[Any, list[int]]] = dataclasses.field(default_factory=list, compare=False)

    @functools.cached_property
    def symbolic(self) -> list[int]:
        """The positions of the arrays whose sizes vary."""
        return [i for i, argument in enumerate(self.arguments) if variables(*argument.shape)]

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return variables(*(size for argument in self.arguments for size in argument.shape))

    def arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> list[Any]:
        """A request's arrays, after checking its structure, dtypes, ranks and fixed sizes."""
        if self._needs_x64 and not jax.config.read("jax_enable_x64"):
            raise ValueError(
                f"The program cannot take {self._needs_x64}, which is {self._needs_x64.dtype}. "
                "Turn on `jax_enable_x64`, with which it was exported."
            )
        return [*map(as_array, self.arguments, self._leaves(self._bind(args, kwargs)))]

    @functools.cached_property
    def _needs_x64(self) -> Argument | None:
        wide = (np.int64, np.uint64, np.float64, np.complex128)
        return next((argument for argument in self.arguments if argument.dtype in wide), None)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter."""
        count, rest = len(self.parameters), self.parameters[len(args) :]
        fits = len(args) <= count and not (args and self.parameters[len(args) - 1].is_keyword_only)
        if fits and len(rest) == len(kwargs) and all(p.name in kwargs for p in rest):
            return (*args, *(kwargs[str(parameter.name)] for parameter in rest))
        names = ", ".join(f"{p.name or '_'}{'=' * p.is_keyword_only}" for p in self.parameters)
        raise ValueError(
            f"The program takes {count} argument{'s' * (count != 1)}, got {len(args)}"
            + f" by position and {reprlib.repr([*kwargs])} by name" * bool(kwargs)
            + f". Its parameters are ({names})."
        )

    def _leaves(self, values: tuple[Any, ...]) -> list[Any]:
        for pytree, order in self._passed:
            with contextlib.suppress(TypeError, ValueError):
                leaves = pytree.flatten_up_to(values)  # It compares the static fields too.
                return [leaves[i] for i in order]
        try:
            leaves = list(leaves_like(self.structure, values, self._check_node))
        except ValueError as error:
            raise ValueError(f"The program cannot take these arguments: {error}") from None
        # JAX would walk through every number of a list.
        has_lists = any(type(leaf) in (list, tuple) for leaf in leaves)
        if not has_lists and (found := leaf_order(self.structure, values)) is not None:
            self._passed[:] = [(jax.tree.structure(values), found), *self._passed][:MAX_PYTREES]
        return leaves

    def _check_node(self, path: str, node: Any) -> None:
        """The function was traced for the example's class and static fields."""
        given = type(node).__name__
        exported, digest = self.static_fields.get(path, (None, ""))
        if given != exported and isinstance(node, OrderedDict) and [*node] != sorted(node):
            fault = "has its keys in another order than the example had"
        elif given == exported and static_fields.digest(node, like=digest) != digest:
            fault = "has other static fields than the example had"
        elif given != exported and not (
            isinstance(node, Mapping) or (is_namedtuple(node) and not exported)
        ):
            fault = f"was a {exported or 'plain container'} in the example"
        else:
            return
        raise ValueError(
            f"the {given} at `{path}` {fault}. Export again with this one; or pass a dict of its "
            "children, to run with the example's."
        )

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
