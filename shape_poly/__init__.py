"""Proofs about JAX's symbolic sizes, and export of a function once for every size."""

from jax.errors import InconclusiveDimensionOperation

from shape_poly._compare import (
    Verdict,
    decide,
    symbolic_equal_dim,
    symbolic_equal_one_of_dim,
    symbolic_equal_shape,
)
from shape_poly._dims import Dim, dimension_as_value
from shape_poly._shapes import broadcast_shapes

__all__ = [
    "Dim",
    "InconclusiveDimensionOperation",
    "Verdict",
    "broadcast_shapes",
    "decide",
    "dimension_as_value",
    "symbolic_equal_dim",
    "symbolic_equal_one_of_dim",
    "symbolic_equal_shape",
]
