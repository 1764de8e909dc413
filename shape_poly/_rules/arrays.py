"""Changes of an array's shape that accept whatever can be proved."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shape_poly._rules.compare import always, require
from shape_poly._rules.conversions import as_shape
from shape_poly._rules.shapes import broadcasting_error, divide_shape_sizes, floor_divide
from shape_poly._tracing.dims import Dim, Shape, scope_of


def broadcast_to(x: jax.typing.ArrayLike | Sequence[Any], shape: Dim | Sequence[Dim]) -> jax.Array:
    """Broadcasts `x` to `shape`, whose sizes may be spelled differently from those of `x`.

    Args:
        x: An array.
        shape: The result's shape. One dimension stands for a 1-D shape.

    Raises:
        ValueError: A size of `x` is proved neither to be 1 nor to equal the one wanted.

    Examples:
        >>> import shape_poly
        >>> shape_poly.broadcast_to([1, 2], (3, 2)).shape
        (3, 2)
    """
    x, target = _as_array(x), _as_target(shape)
    scope_of(*x.shape, *target)
    shapes = f"{x.shape} to {target}"
    complaint = f"Incompatible shapes for broadcasting: {shapes}."
    require(x.ndim, "<=", len(target), complaint)
    target = _non_negative(target, complaint)
    respelled = []
    for have, want in zip(x.shape, target[len(target) - x.ndim :], strict=True):
        if always(have, "==", 1):
            respelled.append(1)
        elif always(have, "==", want):
            respelled.append(want)
        else:
            raise broadcasting_error(shapes, have, want, [have])
    return jnp.broadcast_to(lax.reshape(x, respelled), target)


def reshape(x: jax.typing.ArrayLike | Sequence[Any], shape: Dim | Sequence[Dim]) -> jax.Array:
    """Reshapes `x`, once it is proved that the number of elements stays the same.

    JAX's own reshape does not check symbolic sizes, so a wrong one fails only when it is called.

    Args:
        x: An array.
        shape: The result's shape. One size may be -1, which stands for what is left.

    Raises:
        ValueError: The numbers of elements differ. If they differ at some sizes only, it is also
            an `InconclusiveDimensionOperation`.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> shape_poly.reshape(jnp.zeros((2, 6)), (-1, 4)).shape
        (3, 4)
    """
    x, target = _as_array(x), _as_target(shape)
    scope_of(*x.shape, *target)
    complaint = f"Cannot reshape an array of shape {x.shape} to {target}."
    free = [axis for axis, dim in enumerate(target) if isinstance(dim, int) and dim == -1]
    if len(free) > 1:
        raise ValueError(f"{complaint} At most one size may be -1.")
    for axis in free:
        before, after = target[:axis], target[axis + 1 :]
        others = math.prod(_non_negative(before + after, complaint))
        if always(others, "==", 0):
            raise ValueError(f"{complaint} Beside a size of 0, -1 could be anything.")
        require(floor_divide(x.size, others) * others, "==", x.size, complaint)
        target = (*before, divide_shape_sizes(x.shape, before + after), *after)
    target = _non_negative(target, complaint)
    require(x.size, "==", math.prod(target), complaint)
    return lax.reshape(x, target)


def _as_array(x: Any) -> jax.Array:
    try:
        return jnp.asarray(x)
    except (TypeError, ValueError) as error:
        raise TypeError(f"`x` must be an array of numbers, got {reprlib.repr(x)}.") from error


def _as_target(shape: Any) -> Shape:
    is_one_size = jax.export.is_symbolic_dim(shape) or (
        hasattr(shape, "__index__") and not getattr(shape, "ndim", 0)
    )
    return as_shape((shape,) if is_one_size else shape)


def _non_negative(shape: Shape, complaint: str) -> Shape:
    for dim in shape:
        require(dim, ">=", 0, f"{complaint} The size {dim} must not be negative.")
    # This changes nothing where JAX can see the bound, and shows it to JAX where it cannot.
    return tuple(jax.core.max_dim(dim, 0) for dim in shape)
