"""Works out which axes vary, from the shapes of the calls so far."""

import itertools
import string
from collections.abc import Iterator, Sequence

from shape_poly._algebra.expression import Sizes, Tree
from shape_poly._cases.template import Template

Shapes = Sequence[tuple[int, ...]]


def match(template: Template, shapes: Shapes) -> Sizes | None:
    """The variables of a template of numbers and bare variables, if `shapes` fit it."""
    sizes: dict[str, int] = {}
    for axis, length in zip(template.axes(), itertools.chain(*shapes), strict=True):
        if length != (sizes.setdefault(axis, length) if isinstance(axis, str) else axis):
            return None
    return sizes


def generalize(template: Template, shapes: Shapes) -> Template:
    """The most specific template that takes `shapes`, and all that `template` takes.

    An axis that changes becomes a variable. Axes that have always been equal share one.
    """
    names, known = _names(), dict[tuple[Tree, int], str]()

    def axis_for(old: Tree, new: int) -> Tree:
        if old != new and (old, new) not in known:
            known[old, new] = next(names)
        return known.get((old, new), new)

    pairs = zip(template.shapes, shapes, strict=True)
    return Template(tuple(tuple(map(axis_for, old, new)) for old, new in pairs))


def _names() -> Iterator[str]:
    letters = string.ascii_lowercase
    return itertools.chain(letters, (f"{c}{n}" for n in itertools.count(1) for c in letters))
