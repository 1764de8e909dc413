"""Proofs about JAX's symbolic sizes, and export of a function once for every size."""

from jax.errors import InconclusiveDimensionOperation

from shape_poly._bucketing.jit import jit
from shape_poly._cases.spec import parse_spec
from shape_poly._export.export import export
from shape_poly._export.export_program import export_program
from shape_poly._export.verify import verify
from shape_poly._masking.masked import masked
from shape_poly._proof.verdict import Verdict
from shape_poly._rules.arrays import broadcast_to, reshape
from shape_poly._rules.compare import (
    decide,
    symbolic_equal_dim,
    symbolic_equal_one_of_dim,
    symbolic_equal_shape,
)
from shape_poly._rules.conv import conv_shape, conv_transpose_shape
from shape_poly._rules.conversions import dimension_as_value
from shape_poly._rules.gather import classify_gather, gather_shape
from shape_poly._rules.shapes import broadcast_shapes, divide_shape_sizes
from shape_poly._rules.window import reduce_window_shape
from shape_poly._serving.contents import Case
from shape_poly._serving.program import Program, load, load_all, save_all
from shape_poly._tracing.dims import Dim

__all__ = [
    "Case",
    "Dim",
    "InconclusiveDimensionOperation",
    "Program",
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
    "export_program",
    "gather_shape",
    "jit",
    "load",
    "load_all",
    "masked",
    "parse_spec",
    "reduce_window_shape",
    "reshape",
    "save_all",
    "symbolic_equal_dim",
    "symbolic_equal_one_of_dim",
    "symbolic_equal_shape",
    "verify",
]
