"""The shapes of a call's arrays as formulas, from their specs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from shape_poly._algebra.expression import (
    Claims,
    Sizes,
    Tree,
    evaluate,
    holds,
    show,
    substitute,
    variables,
)
from shape_poly._algebra.parser import parse_list
from shape_poly._algebra.solve import solve
from shape_poly._cases.constraints import reading
from shape_poly._cases.request import map_spec, require_a_spec_each
from shape_poly._cases.spec import spec_sizes


class Template(NamedTuple):
    """A formula for each axis of each array."""

    shapes: tuple[tuple[Tree, ...], ...]

    def axes(self) -> list[Tree]:
        return [size for shape in self.shapes for size in shape]

    def substituted(self, sizes: Mapping[str, int]) -> "Template":
        def size_of(tree: Tree) -> Tree:
            tree = substitute(tree, sizes)
            return tree if variables(tree) else evaluate(tree, {})

        return Template(tuple(tuple(map(size_of, shape)) for shape in self.shapes))

    def sizes(self, caller: str, types: Sequence[Any], constraints: Claims) -> Sizes:
        """The values of the variables that give arrays of these types."""
        axes = list(zip(self.axes(), (n for each in types for n in each.shape), strict=True))
        sizes = solve([*dict.fromkeys(axes)], constraints)
        if unknown := sorted({*variables(*self.axes(), *constraints)} - {*sizes}):
            raise ValueError(
                f"{caller}: `{unknown[0]}` cannot be worked out from the arguments' sizes. It "
                "needs an axis in which it is the only new one, and is neither divided nor squared."
            )
        for shape, each in zip(self.shapes, types, strict=True):
            if not all(holds(("==", *axis), sizes) for axis in zip(shape, each.shape, strict=True)):
                known = ", ".join(f"{name} = {sizes[name]}" for name in variables(*shape))
                raise ValueError(
                    f"{caller}: an argument has the shape {each.shape}, which does not fit its "
                    f"spec '{', '.join(map(show, shape))}'{f' at {known}' * bool(known)}. Write "
                    "`_` for a fixed size, and a variable of its own for an independent one."
                )
        return sizes


def read_template(caller: str, texts: Sequence[str | None], types: Sequence[Any]) -> Template:
    shapes = []
    for text, each in zip(texts, types, strict=True):
        with _naming(caller), reading("spec", text := "..." if text is None else text):
            shapes.append(spec_sizes(text, each.shape))
    return Template(tuple(shapes)).substituted({})


def check_specs(caller: str, specs: Any, constraints: Claims) -> tuple[str, ...]:
    """The variables of some specs, after checking their text and the constraints."""
    trees = []
    for text in jax.tree.leaves(specs):
        with _naming(caller), reading("spec", text):
            trees += [tree for tree in parse_list(text) if tree not in ("_", "...")]
    names = variables(*trees)
    if unknown := sorted({*variables(*constraints)} - {*names}):
        raise ValueError(
            f"{caller}: the constraints mention {', '.join(unknown)}, which no spec does. "
            f"The specs' variables are: {', '.join(names) or 'none'}."
        )
    return names


def spec_of_each_leaf(
    caller: str, specs: Sequence[Any], arguments: Sequence[Any], labels: Sequence[int | str] = ()
) -> list[str | None]:
    """The text for each leaf of `arguments`. Messages call the arguments by `labels`."""
    require_a_spec_each(caller, specs, arguments)
    texts: list[str | None] = []

    def repeat(text: str | None, subtree: Any) -> Any:
        texts.extend([text] * len(jax.tree.leaves(subtree)))
        return subtree

    for spec, argument, label in zip(specs, arguments, labels or range(len(specs)), strict=True):
        if spec is None:
            repeat(None, argument)
        else:
            map_spec(caller, repeat, spec, argument, label)
    return texts


@contextlib.contextmanager
def _naming(caller: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{caller}: {error}") from None
