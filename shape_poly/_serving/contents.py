"""What a program consists of, whether it was just exported or loaded from a file."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.export import Exported

from shape_poly._algebra.expression import Claims, Sizes, Tree, evaluate, holds, show
from shape_poly._serving.arguments import show_type
from shape_poly._serving.signature import Shapes, Signature
from shape_poly._serving.structure import Structure, rebuild
from shape_poly._tracing.trees import tree_of

MAX_LISTED = 24  # arrays in a description


@dataclasses.dataclass(frozen=True)
class Case:
    """What a `Program` does at some of its sizes.

    Attributes:
        conditions: Comparisons of the specs' variables, such as `"mod(h, 2) == 1"`. The case holds
            where all of them do, and no other case holds there.
        exported: Takes the weights that the case uses, and then the arguments' arrays. It returns
            the result if that is one array, and else a list of the result's arrays.
    """

    conditions: tuple[str, ...]
    exported: Exported


@dataclasses.dataclass(frozen=True, eq=False)
class StoredExport:
    """An export, with what it takes to choose and call it.

    Attributes:
        limits: The bounds under which no size overflows.
    """

    conditions: Claims
    limits: Claims
    serialized: bytes

    @functools.cached_property
    def exported(self) -> Exported:
        return jax.export.deserialize(bytearray(self.serialized))

    @functools.cached_property
    def result_shapes(self) -> list[tuple[Tree, ...]]:
        return [tuple(map(tree_of, aval.shape)) for aval in self.exported.out_avals]

    def exported_at(self, sizes: Sizes, weak_results: Sequence[int]) -> Exported:
        """The export with its results' types filled in. JAX would work them out in int32."""
        is_concrete = not any(map(jax.export.is_symbolic_dim, sizes.values()))
        shapes = (
            self.shapes_at(sizes) if is_concrete else [a.shape for a in self.exported.out_avals]
        )
        pairs = enumerate(zip(self.exported.out_avals, shapes, strict=True))
        avals = [a.update(shape=shape, weak_type=i in weak_results) for i, (a, shape) in pairs]
        return dataclasses.replace(self.exported, out_avals=tuple(avals))

    def shapes_at(self, sizes: Sizes) -> list[tuple[int, ...]]:
        return [tuple(evaluate(size, sizes) for size in shape) for shape in self.result_shapes]


class PaddedForm(StoredExport):
    """A case that takes padded arrays. Its variables are the capacities, not the true sizes.

    It takes the case's weights, an empty array of the shape `(0, *capacities)`, each true size as
    an int32 scalar, and then the padded arrays. It returns a list of padded results.
    """

    @functools.cached_property
    def argument_shapes(self) -> list[tuple[Tree, ...]]:
        return [tuple(map(tree_of, aval.shape)) for aval in self.exported.in_avals]


class Masking(NamedTuple):
    """How a case runs on padded arrays.

    Attributes:
        forms: Usually one, for all buckets.
        limits: The bounds on the true sizes under which none overflows in a form.
        refusal: Why there is no form.
    """

    forms: tuple[PaddedForm, ...] = ()
    limits: Claims = ()
    refusal: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class StoredCase(StoredExport):
    """A `Case`, with what it takes to call, pad and save it.

    Attributes:
        weights: Positions among the program's weights.
        namedtuples: The name of the class of each one in the results, by its path.
        weak_results: The positions of the weakly typed results, which JAX does not serialize.
        mask: Makes its `masking`, which takes longer than the export did.
        classes: The result's own pytree classes, which a file does not keep.
    """

    weights: tuple[int, ...]
    results: Structure
    namedtuples: Mapping[str, str]
    weak_results: tuple[int, ...]
    mask: Callable[[], Masking]
    classes: Any = None

    @functools.cached_property
    def masking(self) -> Masking:
        return self.mask()

    @functools.cached_property
    def unflatten(self) -> Callable[[Sequence[Any]], Any]:
        if self.classes is not None:
            return self.classes.unflatten
        structure: Any
        order, structure = jax.tree.flatten(
            rebuild(self.results, itertools.count(), self.namedtuples)
        )
        return lambda leaves: structure.unflatten([leaves[i] for i in order])


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    name: str
    signature: Signature
    cases: tuple[StoredCase, ...]
    weights: tuple[jax.Array, ...]
    vjp_order: int
    jax_version: str

    def choose(self, shapes: Shapes) -> tuple[StoredCase, Sizes]:
        """The case for a request of these shapes, and its variables."""
        sizes = self.signature.sizes(shapes)
        broken = [[c for c in case.conditions if not holds(c, sizes)] for case in self.cases]
        if nearest := min(broken, key=len):
            why = (
                "it needs" if len(broken) == 1 else f"the nearest of its {len(broken)} cases needs"
            )
            self.signature.refuse(shapes, sizes, nearest, why)
        case = self.cases[broken.index(nearest)]
        if overflows := [claim for claim in case.limits if not holds(claim, sizes)]:
            self.signature.refuse(shapes, sizes, overflows[:1], "a size would overflow unless")
        return case, sizes

    def describe(self, buckets: Mapping[str, Sequence[int]]) -> str:
        first = self.cases[0]
        arguments = [
            f"{a.name}: {show_type(a.dtype, a.shape)}" + ", donated" * a.is_donated
            for a in self.signature.arguments
        ]
        places = jax.tree.leaves_with_path(rebuild(first.results, itertools.count()))
        results = [
            f"result{jax.tree_util.keystr(path)}: "
            + show_type(first.exported.out_avals[i].dtype, first.result_shapes[i])
            for path, i in places
        ]
        cases = [
            f"{i}: {' and '.join(map(show, case.conditions)) or 'every size'}"
            for i, case in enumerate(self.cases)
        ]
        size = sum(weight.size * weight.dtype.itemsize for weight in self.weights)
        count = len(self.weights)
        sections = {
            "Arguments": _abridged(arguments),
            "Results" if len(cases) == 1 else "Results of case 0": _abridged(results),
            "Constraints": [*map(show, self.signature.constraints)],
            "Cases": cases,
            "Padded": [f"{name}: {', '.join(map(str, sizes))}" for name, sizes in buckets.items()],
        }
        lines = [f"Program {self.name}"]
        for title, items in sections.items():
            lines += [f"{title}:", *(f"  {item}" for item in items)] if items else []
        lines += [
            f"Platforms: {', '.join(first.exported.platforms)}",
            f"Weights: {count} array{'s' * (count != 1)}, {size / 1e6:.1f} MB ({size:,} bytes)",
            f"Orders of gradient: {self.vjp_order}",
            f"Written by JAX {self.jax_version}",
        ]
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _abridged(lines: list[str]) -> list[str]:
    """The last lines stay, since a training step's batch comes after its long state."""
    if len(lines) <= MAX_LISTED:
        return lines
    half = MAX_LISTED // 2
    return [*lines[:half], f"... and {len(lines) - 2 * half} more", *lines[-half:]]
