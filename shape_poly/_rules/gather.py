"""The shape rule of `lax.gather`, and the simpler ops that a gather may amount to."""

from collections.abc import Sequence

from jax.lax import GatherDimensionNumbers

from shape_poly._rules.compare import always, require, symbolic_equal_shape
from shape_poly._rules.conversions import as_shape
from shape_poly._rules.shapes import as_array_shape
from shape_poly._tracing.dims import Dim, Shape, scope_of


def gather_shape(
    operand_shape: Sequence[Dim],
    indices_shape: Sequence[Dim],
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[Dim],
) -> Shape:
    """The shape of `lax.gather`'s result. It takes its arguments, with shapes for arrays.

    Raises:
        ValueError: The arguments do not fit together, at some allowed sizes or at all of them.

    Examples:
        >>> from jax import lax
        >>> from shape_poly import gather_shape, parse_spec
        >>> n, k = parse_spec("n, k", (5, 2))
        >>> rows = lax.GatherDimensionNumbers((1,), (0,), (0,))
        >>> gather_shape((n, 3), (k, 1), rows, (1, 3))
        (k, 3)
    """
    operand, indices = as_array_shape(operand_shape), as_array_shape(indices_shape)
    sizes = as_shape(slice_sizes)
    scope_of(*operand, *indices, *sizes)
    numbers = _checked_numbers(dimension_numbers, len(operand), len(indices))
    _check_sizes(operand, indices, numbers, sizes)
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    offsets = (size for axis, size in enumerate(sizes) if axis not in dropped)
    batch = iter(indices[:-1])
    rank = len(numbers.offset_dims) + len(indices) - 1
    return tuple(next(offsets if axis in numbers.offset_dims else batch) for axis in range(rank))


def classify_gather(
    operand_shape: Sequence[Dim],
    indices_shape: Sequence[Dim],
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[Dim],
) -> str:
    """Names the simplest op that does what a gather does. The arguments are `gather_shape`'s.

    Returns:
        The first that fits of `"take"` (indexing along one axis with an array of any rank),
        `"slice"` (one dynamic slice), `"batched_slice"` (one dynamic slice for each position on
        one batch axis) and `"general"`.

    Examples:
        >>> from jax import lax
        >>> from shape_poly import classify_gather
        >>> rows = lax.GatherDimensionNumbers((1,), (0,), (0,))
        >>> classify_gather((5, 3), (2, 1), rows, (1, 3))
        'take'
    """
    rank = len(gather_shape(operand_shape, indices_shape, dimension_numbers, slice_sizes))
    operand, batch_rank = as_shape(operand_shape), len(indices_shape) - 1
    match tuple(map(as_shape, dimension_numbers)):
        case (offset_dims, (axis,), (indexed,), (), ()) if axis == indexed:
            in_place = offset_dims == (*range(axis), *range(axis + batch_rank, rank))
            whole = symbolic_equal_shape(slice_sizes, (*operand[:axis], 1, *operand[axis + 1 :]))
            if in_place and whole:
                return "take"
    return {0: "slice", 1: "batched_slice"}.get(batch_rank, "general")


def _checked_numbers(
    numbers: object, operand_rank: int, indices_rank: int
) -> GatherDimensionNumbers:
    if not isinstance(numbers, GatherDimensionNumbers):
        raise TypeError(
            f"gather: `dimension_numbers` must be a `lax.GatherDimensionNumbers`, got {numbers!r}."
        )
    if indices_rank == 0:
        raise ValueError("gather: the indices need a last axis that holds each index's components.")
    numbers = GatherDimensionNumbers(*map(as_shape, numbers))
    rules = {  # name: (how many axes there are to choose from, whether in increasing order)
        "offset_dims": (len(numbers.offset_dims) + indices_rank - 1, True),
        "collapsed_slice_dims": (operand_rank, True),
        "start_index_map": (operand_rank, False),
        "operand_batching_dims": (operand_rank, True),
        "start_indices_batching_dims": (indices_rank - 1, False),
    }
    for name, (count, increasing) in rules.items():
        axes = list(getattr(numbers, name))
        if (axes if increasing else sorted(axes)) != sorted({*axes} & {*range(count)}):
            raise ValueError(
                f"gather: `{name}` must be distinct axes in [0, {count})"
                f"{', in increasing order' if increasing else ''}, got {tuple(axes)}."
            )
    for name in ("collapsed_slice_dims", "start_index_map"):
        if shared := {*getattr(numbers, name)} & {*numbers.operand_batching_dims}:
            raise ValueError(
                f"gather: `{name}` and `operand_batching_dims` must not share an axis, but both "
                f"have {min(shared)}."
            )
    named = numbers.offset_dims + numbers.collapsed_slice_dims + numbers.operand_batching_dims
    if len(named) != operand_rank:
        raise ValueError(
            "gather: `offset_dims`, `collapsed_slice_dims` and `operand_batching_dims` must have "
            f"{operand_rank} entries in all, one for each axis of the operand, got {len(named)}."
        )
    return numbers


def _check_sizes(
    operand: Shape, indices: Shape, numbers: GatherDimensionNumbers, sizes: Shape
) -> None:
    complaint = (
        f"gather: the last axis of the indices, of shape {indices}, must have one element for each "
        f"entry of `start_index_map`, {numbers.start_index_map}."
    )
    require(indices[-1], "==", len(numbers.start_index_map), complaint)

    ours = tuple(operand[axis] for axis in numbers.operand_batching_dims)
    theirs = tuple(indices[axis] for axis in numbers.start_indices_batching_dims)
    complaint = f"gather: the batching axes of operand and indices differ: {ours} and {theirs}."
    require(len(ours), "==", len(theirs), complaint)
    for a, b in zip(ours, theirs, strict=True):
        require(a, "==", b, complaint)

    complaint = f"gather: `slice_sizes` {sizes} must"
    require(len(sizes), "==", len(operand), f"{complaint} have the rank of the operand {operand}.")
    nothing_is_read = any(always(size, "==", 0) for size in indices)
    for axis, size in enumerate(sizes):
        require(size, ">=", 0, f"{complaint} not be negative.")
        if not nothing_is_read:
            require(size, "<=", operand[axis], f"{complaint} fit into the operand {operand}.")
        if axis in numbers.collapsed_slice_dims:
            require(size, "==", 1, f"{complaint} be 1 on the collapsed axis {axis}.")
        if axis in numbers.operand_batching_dims:
            require(size, "<=", 1, f"{complaint} be 0 or 1 on the batching axis {axis}.")
