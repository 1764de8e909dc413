"""The sizes at which `verify` compares: those that tend to expose trouble."""

import itertools
import math
from collections.abc import Iterable, Iterator

from shape_poly._algebra.expression import MAX_SIZE, Claim, Claims, Sizes, Tree, evaluate, variables
from shape_poly._proof.prove import ANY, smallest, some_sizes

MAX_GROWTH = 16  # in elements, over the larger of the examples and the smallest allowed arguments
MAX_ELEMENTS = 2**26  # in a later case's smallest arguments. Larger ones are compared by shape.
MAX_PAIRS = 6  # of variables that are tried equal to each other
LARGE = (2**16, 2**19, 2**24, MAX_SIZE)


class TrialSizes:
    """Sizes for arguments of symbolic `shapes`: many in the first region, and a few in others.

    A region is the claims of one case, or of one case within one bucket.
    """

    def __init__(
        self, shapes: list[tuple[Tree, ...]], examples: list[tuple[int, ...]], regions: list[Claims]
    ) -> None:
        dims = [dim for shape in shapes for dim in shape]
        self.shapes, self.names = shapes, variables(*dims)
        valid = dict.fromkeys((">=", dim, 0) for dim in dims if not isinstance(dim, int))
        self.regions = [(*region, *valid) for region in regions]
        pairs = zip(dims, itertools.chain(*examples), strict=True)
        self.equations = [("==", dim, size) for dim, size in pairs if not isinstance(dim, int)]

    def small(self) -> list[Sizes]:
        found: list[Sizes] = []
        for index, region in enumerate(self.regions):
            example = self._solve(self.equations, region)
            anchors = [sizes for sizes in (self._solve([], region), example) if sizes is not None]
            anchors = [s for s in anchors if index == 0 or self._elements(s) <= MAX_ELEMENTS]
            budget = MAX_GROWTH * max([4096, *map(self._elements, anchors)])
            patterns = itertools.islice(self._patterns(example or {}), None if index == 0 else 2)
            others = (self._solve(pattern, region) for pattern in patterns)
            found += anchors + [s for s in others if s is not None and self._elements(s) <= budget]
        return _distinct(found)

    def large(self) -> list[Sizes]:
        """Each variable large in turn, all of them at once, and each region's smallest sizes."""
        found = []
        for region in self.regions:
            found.append(self._solve([], region))
            groups = [*([name] for name in self.names), self.names]
            for names, size in itertools.product(groups, LARGE):
                near = [c for n in names for c in ((">", n, size - 4096), ("<=", n, size))]
                found.append(some_sizes(("and", ANY, *near), region))
        return _distinct({name: s[name] for name in self.names} for s in found if s is not None)

    def _solve(self, claims: list[Claim], region: Claims) -> Sizes | None:
        sizes = smallest(("and", ANY, *claims), region)
        return None if sizes is None else {name: sizes[name] for name in self.names}

    def _elements(self, sizes: Sizes) -> int:
        return sum(math.prod(evaluate(dim, sizes) for dim in shape) for shape in self.shapes)

    def _patterns(self, example: Sizes) -> Iterator[list[Claim]]:
        """Kinds of sizes to try. One that the constraints rule out is skipped."""
        names = self.names
        above_one: list[Claim] = [(">", name, 1) for name in names]
        for parity in (0, 1):
            yield [*above_one, *(("==", ("mod", name, 2), parity) for name in names)]
        for relation in ("<", ">"):
            yield [*above_one, *((relation, a, b) for a, b in itertools.pairwise(names))]
        for a, b in list(itertools.combinations(names, 2))[-MAX_PAIRS:]:
            yield [*above_one, ("==", a, b)]
        for name in example:  # One at a time, since constraints may pin the others.
            yield [(">" if other == name else ">=", other, size) for other, size in example.items()]


def _distinct(found: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sizes.values()): sizes for sizes in found}.values())
