"""Arithmetic on whole shapes."""

from collections.abc import Sequence

from shape_poly._compare import always
from shape_poly._dims import Dim, Shape, as_shape, scope_of


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """The shape to which all `shapes` broadcast, at every allowed size."""
    checked = [as_shape(shape) for shape in shapes]
    scope_of(*(dim for shape in checked for dim in shape))
    result: list[Dim] = [1] * max(map(len, checked), default=0)
    for shape in checked:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if always(result[axis], "==", 1):
                result[axis] = dim
            elif not (always(dim, "==", result[axis]) or always(dim, "==", 1)):
                raise ValueError(
                    f"Incompatible shapes for broadcasting: {', '.join(map(str, checked))}."
                )
    return tuple(result)
