"""Sorts the arguments of a call as `jax.jit` does: static or traced, donated or not."""

import inspect
import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from shape_poly._cases.template import spec_of_each_leaf

Label = int | str  # an argument's position or its keyword


class Layout(NamedTuple):
    """All about a call but its arrays.

    Attributes:
        structure: The pytree of `(args, kwargs)`, with None for each static argument.
        static: The label, the type and the value of each of those. As for `jit`, 1 is not True.
    """

    structure: Any
    static: tuple[tuple[Label, type, Hashable], ...]

    def unflatten(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = self.structure.unflatten(leaves)
        for label, _, value in self.static:
            (args if isinstance(label, int) else kwargs)[label] = value
        return args, kwargs

    def arguments(self) -> dict[Label, Any]:
        """The traced arguments, with the position of each array in the place of that array."""
        args, kwargs = self.structure.unflatten(range(self.structure.num_leaves))
        static = {label for label, _, _ in self.static}
        pairs = (*enumerate(args), *sorted(kwargs.items()))
        return {label: value for label, value in pairs if label not in static}


class Parameters:
    """What was said about a function's parameters, each by position or by name."""

    def __init__(
        self,
        fn: Callable[..., Any],
        specs: Mapping[Label, Any],
        static: Sequence[Label],
        donated: Sequence[Label],
    ) -> None:
        self._aliases: dict[Label, Label] = {}
        for position, name in names_by_position(fn).items():
            self._aliases |= {position: name, name: position}
        self._specs = {self._aliases.get(k, k): v for k, v in specs.items()} | dict(specs)
        self._static, self._donated = (self._with_aliases(labels) for labels in (static, donated))

    def options_of_jit(self) -> dict[str, Any]:
        return {
            f"{option}_{suffix}": [label for label in labels if isinstance(label, kind)]
            for option, labels in [("static", self._static), ("donate", self._donated)]
            for suffix, kind in [("argnums", int), ("argnames", str)]
        }

    def flatten(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Layout]:
        args, static = list(args), []
        if self._static:
            kwargs = dict(kwargs)
            for label in _chosen(self._static, len(args), kwargs):
                source: Any = args if isinstance(label, int) else kwargs
                static.append((label, type(source[label]), source[label]))
                source[label] = None
        leaves, structure = jax.tree.flatten((args, kwargs))
        return leaves, Layout(structure, tuple(static))

    def donated(self, layout: Layout) -> list[int]:
        """The positions of the donated arrays."""
        args, kwargs = layout.structure.unflatten(range(layout.structure.num_leaves))
        chosen = _chosen(self._donated, len(args), kwargs)
        return jax.tree.leaves([(args if isinstance(k, int) else kwargs)[k] for k in chosen])

    def specs(self, layout: Layout) -> list[str | None]:
        """The spec of each array. An argument that was given none has fixed sizes."""
        arguments = layout.arguments()
        specs = [*map(self._specs.get, arguments)]
        return spec_of_each_leaf("jit", specs, [*arguments.values()], [*arguments])

    def names(self, layout: Layout) -> list[str]:
        """What to call each array."""
        return [
            (label if isinstance(label, str) else str(self._aliases.get(label, f"args[{label}]")))
            + jax.tree_util.keystr(path)
            for label, argument in layout.arguments().items()
            for path, _ in jax.tree.leaves_with_path(argument)
        ]

    def _with_aliases(self, labels: Sequence[Label]) -> list[Label]:
        return [*dict.fromkeys([*labels, *(self._aliases.get(label, label) for label in labels)])]


def labels_of(positions: Any, names: Any) -> list[Label]:
    """The labels in options such as `static_argnums` and `static_argnames`."""
    numbers = (
        () if positions is None else positions if hasattr(positions, "__len__") else [positions]
    )
    keywords = [] if names is None else [names] if isinstance(names, str) else [*names]
    if not all(isinstance(name, str) for name in keywords):
        raise TypeError("A keyword is a string.")
    return [*map(operator.index, numbers), *keywords]


def _chosen(labels: Sequence[Label], count: int, kwargs: Mapping[str, Any]) -> list[Label]:
    """Those of `labels` that a call of so many positional arguments has."""
    positions = {k % count for k in labels if isinstance(k, int) and -count <= k < count}
    return [*sorted(positions), *(k for k in labels if k in kwargs)]


def names_by_position(fn: Callable[..., Any]) -> dict[int, str]:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):  # Some builtins have no signature.
        return {}
    numbered = zip(itertools.count(), parameters)
    return {i: p.name for i, p in numbered if p.kind is p.POSITIONAL_OR_KEYWORD}
