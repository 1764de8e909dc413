"""Proofs about JAX's symbolic sizes, and export of a function once for every size."""

from jax.errors import InconclusiveDimensionOperation

from shape_poly._arrays import broadcast_to, reshape
from shape_poly._compare import (
    Verdict,
    decide,
    symbolic_equal_dim,
    symbolic_equal_one_of_dim,
    symbolic_equal_shape,
)
from shape_poly._conv import conv_shape, conv_transpose_shape
from shape_poly._dims import Dim, dimension_as_value
from shape_poly._export import export
from shape_poly._gather import classify_gather, gather_shape
from shape_poly._shapes import broadcast_shapes, divide_shape_sizes
from shape_poly._spec import parse_spec
from shape_poly._verify import verify
from shape_poly._window import reduce_window_shape

__all__ = [
    "Dim",
    "InconclusiveDimensionOperation",
    "Verdict",
    "broadcast_shapes",
    "broadcast_to",
    "classify_gather",
    "conv_shape",
    "conv_transpose_shape",
    "decide",
    "dimension_as_value",
    "divide_shape_sizes",
    "export",
    "gather_shape",
    "parse_spec",
    "reduce_window_shape",
    "reshape",
    "symbolic_equal_dim",
    "symbolic_equal_one_of_dim",
    "symbolic_equal_shape",
    "verify",
]
