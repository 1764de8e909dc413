"""The primitives of `resize`, each with its lowerings and its masking rule.

JAX would transpose the gathers into scatters, which XLA runs an element at a time. The transpose
of a banded matrix is banded too, so here the gradient is the same kind of program as the value.
"""

from functools import partial

import jax
import jax.numpy as jnp

from jaxdist._core.lowering import LinearOp, Lowerings, Native, Op
from jaxdist._image.resize import cpu, default, native, padded, tpu
from jaxdist._image.resize.passes import Plan, by_tables, with_sizes


def _shape_rule(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    if transposed:
        sizes, dtype = {axis.position: axis.n_in for axis in reversed(plan.axes)}, plan.source
    else:
        sizes, dtype = {axis.position: axis.n_out for axis in plan.axes}, plan.target
    return jnp.zeros_like(x, dtype, with_sizes(x.shape, sizes))


def _lowerings(transposed: bool) -> Lowerings:
    return Lowerings(
        partial(default.resample, transposed=transposed),
        cpu=partial(cpu.resample, transposed=transposed),
        tpu=partial(tpu.resample, transposed=transposed),
        native=Native(
            partial(native.resample, transposed=transposed),
            partial(native.accepts_resample, transposed=transposed),
        ),
        shape_rule=partial(_shape_rule, transposed=transposed),
    )


# Takes an array, then the two arrays of a `Table` for each of `axes`, in the order of the passes.
# Only the masking rule of `resample` binds it, so it needs no derivative.
_resize_by_tables = Op(
    "resize_by_tables",
    Lowerings(
        partial(by_tables, default.multiply, default.multiply_transposed),
        cpu=partial(by_tables, cpu.multiply, default.multiply_transposed),
        tpu=partial(by_tables, tpu.multiply, tpu.multiply_transposed),
        native=Native(native.by_tables, native.accepts_tables),
    ),
)

resample = LinearOp("resample", _lowerings(False), _lowerings(True), takes_batch=True)
resample.when_padded(partial(padded.resample, _resize_by_tables, transposed=False))
resample.transpose.when_padded(partial(padded.resample, _resize_by_tables, transposed=True))

# The product with one `Table`, from which a crop is built.
multiply_band = LinearOp(
    "multiply_band",
    Lowerings(default.multiply, cpu=cpu.multiply, tpu=tpu.multiply),
    Lowerings(default.multiply_transposed, tpu=tpu.multiply_transposed),
)
multiply_band.when_padded(padded.multiply)
multiply_band.transpose.when_padded(padded.multiply)
