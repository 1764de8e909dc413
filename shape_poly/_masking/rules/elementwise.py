"""Primitives that treat each element apart, so that junk stays where it is."""

from typing import Any

from jax import lax

from shape_poly._masking.batch_sums import unless_inactive
from shape_poly._masking.interpreter import Step, rule
from shape_poly._masking.padded import Padded
from shape_poly._masking.sizes import Extent

# Where all operands are +0, so is the result.
_KEEP_ZERO = """
    abs add add_any and convert_element_type copy max min mul or real sub square
    stop_gradient name
""".split()
_OTHERS = """
    acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp clz complex conj cos cosh cospi digamma div eq eq_to erf
    erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt imag integer_pow is_finite le le_to
    lgamma log log1p log2 log2p1 logistic lt lt_to mulhi ne neg nextafter not one_minus_square
    polygamma polynomial population_count pow reduce_precision rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt tan tanh tanpi xor zeta
    stage optimization_barrier dce_sink tie xla_metadata_value
    threefry2x32 threefry4x32 philox2x32 philox4x32 random_seed random_fold_in random_wrap
    random_unwrap random_clone
""".split()
_OPTIONS = """
    accuracy out_dtype new_dtype weak_type y rounding_method exponent_bits mantissa_bits unroll
    input_dtype name impl prevent_mlir_dce xla_metadata_kvs
""".split()


@rule(*_OTHERS, keeps=_OPTIONS)
def _elementwise(step: Step, *operands: Padded) -> Any:
    return step.bind(*(x.array for x in operands))


@rule(*_KEEP_ZERO, keeps=_OPTIONS)
def _keeps_zero(step: Step, *operands: Padded) -> Padded:
    result = step.frame.hold(_elementwise(step, *operands), step.shape)
    result.junk = {a: 0 for a in result.varying() if all(x.junk.get(a) == 0 for x in operands)}
    return result


@rule("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta", "random_gamma_grad")
def _iterates(step: Step, *operands: Padded) -> Any:
    """These loop until every element has converged, which junk might take very long to do."""
    return step.bind(*(unless_inactive(step.frame, x.filled(1), 1) for x in operands))


@rule(
    *("device_put", "sharding_constraint", "layout_constraint", "with_memory_space_constraint"),
    keeps="devices srcs copy_semantics layout context_mesh unconstrained_dims memory_space".split(),
)
def _placement(step: Step, *operands: Padded) -> Any:
    return list(operands) if step.frame.erases_mesh else _elementwise(step, *operands)


@rule(
    *("reshard", "pvary", "psum_invariant"),
    keeps=["dst_sharding", "concrete_mesh", "axes", "reduction_order"],
)
def _changes_type_only(step: Step, *operands: Padded) -> list[Padded]:
    """The buffers' types leave out the mesh.

    `masked` refuses a function's own `psum`. One in a derivative is the transpose of `pvary`, and
    the transpose of the `pcast` around the masked call does that sum instead.
    """
    return list(operands)


@rule("dim_as_value")
def _size_as_value(step: Step, *, dim: Extent) -> Any:
    return lax.convert_element_type(step.frame.number(dim), step.eqn.outvars[0].aval.dtype)


@rule("iota", "empty", keeps=["dtype", "dimension"])
def _creates(step: Step, *, shape: Any) -> Any:
    return step.bind(shape=step.buffer)


@rule("empty2", keeps=["dtype", "memory_space"])
def _uninitialized_scalar(step: Step) -> Any:
    return step.bind()
