"""Arithmetic on whole shapes."""

import math
from collections.abc import Sequence

from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.normal import normalize
from shape_poly._proof.prove import smallest
from shape_poly._rules.compare import SizeDependentError, Verdict, always, decide, failure_note
from shape_poly._rules.conversions import as_shape
from shape_poly._tracing.dims import Dim, Shape, scope_of
from shape_poly._tracing.trees import constraints_of, dim_of, tree_of


def floor_divide(a: Dim, b: Dim) -> Dim:
    """`a // b` in normal form."""
    if b == 1:
        return a  # As it is spelled, so that JAX still sees that it equals `a`.
    if scope := scope_of(a, b):
        return dim_of(normalize(("floordiv", tree_of(a), tree_of(b)), constraints_of(scope)), scope)
    return a // b


def as_array_shape(shape: Sequence[Dim]) -> Shape:
    """`shape`, checked to be one that an array can have."""
    checked = as_shape(shape)
    if any(isinstance(dim, int) and dim < 0 for dim in checked):
        raise ValueError(f"The sizes of a shape cannot be negative, got {checked}.")
    return checked


def divide_shape_sizes(s1: Sequence[Dim], s2: Sequence[Dim]) -> Dim:
    """The exact quotient of two shapes' numbers of elements. Equal numbers, zero too, give 1.

    Raises:
        InconclusiveDimensionOperation: The division leaves a remainder at some allowed sizes.

    Examples:
        >>> from shape_poly import divide_shape_sizes, parse_spec
        >>> b, h = parse_spec("b, h", (2, 3))
        >>> divide_shape_sizes((b, 4, h), (2, h))
        2*b
    """
    s1, s2 = as_shape(s1), as_shape(s2)
    scope_of(*s1, *s2)
    total, part = math.prod(s1), math.prod(s2)
    if always(total, "==", part):
        return 1
    quotient = 0 if always(part, "==", 0) else floor_divide(total, part)
    verdict = decide(quotient * part, "==", total)
    if verdict and "floordiv" in str(quotient):
        verdict = decide(part, "!=", 0)
    if not verdict:
        raise InconclusiveDimensionOperation(
            f"Cannot divide evenly the sizes of shapes {s1} and {s2}.{failure_note(verdict)}"
        )
    return quotient


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """The shape to which all `shapes` broadcast, at every allowed size.

    Raises:
        ValueError: Two sizes on one axis are not proved equal, and neither is proved to be 1.

    Examples:
        >>> from shape_poly import broadcast_shapes, parse_spec
        >>> h, w = parse_spec("h, w", (2, 3))
        >>> broadcast_shapes((h, 1), (3, 1, w))
        (3, h, w)
    """
    checked = [as_array_shape(shape) for shape in shapes]
    scope_of(*(dim for shape in checked for dim in shape))
    result: list[Dim] = [1] * max(map(len, checked), default=0)
    for shape in checked:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if always(result[axis], "==", 1):
                result[axis] = dim
            elif not (always(dim, "==", result[axis]) or always(dim, "==", 1)):
                listing = " and ".join(map(str, checked))
                raise broadcasting_error(listing, dim, result[axis], [dim, result[axis]])
    return tuple(result)


def broadcasting_error(shapes: str, a: Dim, b: Dim, stretchable: Sequence[Dim]) -> ValueError:
    """The error for unequal sizes `a` and `b`, with sizes at which no `stretchable` one is 1."""
    verdict = decide(a, "==", b)
    error = ValueError if verdict.status == "never" else SizeDependentError
    not_one = [("!=", tree_of(dim), 1) for dim in stretchable]
    given = constraints_of(scope_of(a, b))
    if sizes := smallest(("!=", tree_of(a), tree_of(b)), (*not_one, *given)):
        verdict = Verdict(verdict.status, sizes)
    return error(f"Incompatible shapes for broadcasting: {shapes}.{failure_note(verdict)}")
