"""Simplifies `max` and `min` by proof. JAX's own bounds can be wrong, or take minutes."""

from shape_poly._algebra.expression import Claims, Tree, nodes
from shape_poly._algebra.normal import normalize
from shape_poly._proof.prove import proves


def extremum(operation: str, a: Tree, b: Tree, given: Claims) -> Tree:
    """The `"max"` or `"min"` of two sizes, which is one of them if that one always wins."""
    relation = ">=" if operation == "max" else "<="
    for winner, loser in [(a, b), (b, a)]:
        if proves((relation, winner, loser), given):
            return winner
    return (operation, a, b)


def without_idle_clamps(operation: str, size: Tree, limit: Tree, given: Claims) -> Tree:
    """`size` less the clamps in it that clamping it to `limit` makes idle.

    So `max(max(n, 1) // 2, 1)` becomes `max(n // 2, 1)`. JAX's reasoning about nested clamps takes
    half a minute at four strided windows in a row.
    """
    for part in nodes(size):
        for kept in part[1:] if part[0] == operation else ():
            shorter = _replace(size, part, kept)
            if proves(("==", (operation, shorter, limit), (operation, size, limit)), given):
                return without_idle_clamps(operation, normalize(shorter, given), limit, given)
    return size


def _replace(tree: Tree, old: Tree, new: Tree) -> Tree:
    if tree == old:
        return new
    if isinstance(tree, tuple):
        return (tree[0], *(_replace(operand, old, new) for operand in tree[1:]))
    return tree
