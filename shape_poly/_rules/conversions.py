"""Converts what users pass to dimensions and shapes, and a dimension to an array."""

import contextlib
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax.export import is_symbolic_dim

from shape_poly._tracing.dims import Dim, Shape


def as_dim(value: Any) -> Dim:
    """`value` as a Python int or a symbolic dimension."""
    if type(value) is int or is_symbolic_dim(value):
        return getattr(value, "plain", value)
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise TypeError(
        f"A dimension must be an integer or a symbolic dimension, got {value!r}.{_advice(value)}"
    )


def as_shape(shape: Any) -> Shape:
    """`shape` as a tuple of Python ints and symbolic dimensions."""
    if not isinstance(shape, str | bytes | dict | set):
        with contextlib.suppress(TypeError):
            return tuple(map(as_dim, shape))
    raise TypeError(
        f"Shapes must be 1D sequences of concrete values of integer type, got {shape!r}."
        + _advice(shape)
    )


def _advice(value: object) -> str:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return " A size cannot be traced: take it from an array's shape, or make it static."
    return ""


def dimension_as_value(d: Dim) -> jax.Array:
    """Turns a dimension into a scalar array to compute with.

    Args:
        d: An integer, or a symbolic dimension inside a function that is being exported.

    Returns:
        A weakly typed integer scalar, which promotes as a Python int does.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def mean(x):
        ...     return x.sum() / shape_poly.dimension_as_value(x.shape[0])
        >>> float(mean(jnp.array([1.0, 2.0])))
        1.5
    """
    return jnp.asarray(as_dim(d))
