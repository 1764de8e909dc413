"""Spellings of a size whose intermediate values stay within int32.

Sums and products may wrap around on the way to a result that fits. The operands of a division, a
`max` or a `min` may not, so a rewrite must not make those larger than the user wrote them.
"""

from shape_poly._algebra.expression import FUNCTIONS, MAX_SIZE, Claims, Tree, nodes, variables
from shape_poly._algebra.normal import normalize, primitive_part


def divide(operation: str, a: Tree, b: Tree, given: Claims = ()) -> Tree:
    """`a // b` or `a % b`, in normal form unless that would divide larger numbers.

    The normal form of `(n + n // 16000) // 2` is `16001*n // 32000`, which overflows at 134,210.
    """
    literal = (operation, a, b)
    normal = normalize(literal, given)
    if isinstance(normal, int):
        return normal
    if operation == "mod":
        return literal  # It also reads better than `a - b*floordiv(a, b)`.
    known = [primitive_part(size, given) for size in (*_operands(literal), *variables(literal))]
    for size in _operands(normal):
        k, part = primitive_part(size, given)
        is_known = any(part == other and k <= most for most, other in known)
        if not (abs(size) <= MAX_SIZE if isinstance(size, int) else is_known):
            return literal
    return normal


def _operands(tree: Tree) -> set[Tree]:
    return {operand for node in nodes(tree) if node[0] in FUNCTIONS for operand in node[1:]}


def without_positive_offsets(size: Tree) -> Tree:
    """`size` with `(n + 1) // 2` written as `(n - 1) // 2 + 1`, which is right up to 2^31 - 1."""
    if not isinstance(size, tuple):
        return size
    size = (size[0], *map(without_positive_offsets, size[1:]))
    match size:
        case ("floordiv" | "mod" as operation, ("+", *_) as dividend, int(k)) if k > 0:
            if (steps := -(-_offset(dividend) // k)) > 0:
                lowered = (operation, ("+", dividend, -steps * k), k)
                return lowered if operation == "mod" else ("+", lowered, steps)
    return size


def _offset(size: Tree) -> int:
    match size:
        case ("+", *terms):
            return sum(map(_offset, terms))
        case ("*", int(k), factor):
            return k * _offset(factor)
    return size if isinstance(size, int) else 0
