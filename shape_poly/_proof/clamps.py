"""Simplifies clamps (`max` and `min`) by proof. JAX's bounds can be wrong, or take minutes."""

from shape_poly._algebra.expression import Claims, Tree, nodes, substitute
from shape_poly._algebra.normal import normalize
from shape_poly._proof.prove import proves


def extremum(operation: str, a: Tree, b: Tree, given: Claims) -> Tree:
    """The `"max"` or `"min"` of two sizes, which is one of them if that one always wins."""
    relation = ">=" if operation == "max" else "<="
    for winner, loser in [(a, b), (b, a)]:
        if proves((relation, winner, loser), given):
            return winner
    return (operation, a, b)


def without_redundant_clamps(operation: str, size: Tree, limit: Tree, given: Claims) -> Tree:
    """`size` without the inner clamps that an outer clamp to `limit` makes redundant.

    So `max(max(n, 1) // 2, 1)` becomes `max(n // 2, 1)`. JAX's reasoning about nested clamps takes
    half a minute at four strided windows in a row.
    """
    for part in nodes(size):
        for kept in part[1:] if part[0] == operation else ():
            shorter = substitute(size, {part: kept})
            if proves(("==", (operation, shorter, limit), (operation, size, limit)), given):
                return without_redundant_clamps(operation, normalize(shorter, given), limit, given)
    return size


def without_settled_clamps(size: Tree, given: Claims) -> Tree:
    """`size` with each `max` and `min` in which one side always wins replaced by that side."""
    if not isinstance(size, tuple):
        return size
    operator, *operands = size[0], *(without_settled_clamps(part, given) for part in size[1:])
    if operator in ("max", "min"):
        return extremum(str(operator), operands[0], operands[1], given)
    return (operator, *operands)
