"""What IREE can do with a case. docs/serving.md reports it."""

import iree.compiler
import iree.runtime
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shape_poly
from tests.shapes.support import normal

KERNEL = normal(3, 3, 3, 2)
MATRIX = normal(3, 4)


def conv(x):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, KERNEL, (1, 1), "SAME", dimension_numbers=layout)


def dense(x):
    return jnp.tanh(x @ MATRIX)


def compile_case(fn, spec, example):
    (case,) = shape_poly.export_program(fn, spec, constraints=["b <= 8"])(example).cases
    return iree.compiler.compile_str(
        case.exported.mlir_module(),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=generic"],
    )


@pytest.mark.parametrize(
    ("fn", "weight", "shape"), [(dense, MATRIX, (3,)), (conv, KERNEL, (8, 8, 3))]
)
def test_a_symbolic_batch_runs_and_its_constraint_is_ignored(fn, weight, shape):
    compiled = compile_case(fn, "b, ...", normal(2, *shape))
    module = iree.runtime.load_vm_flatbuffer(compiled, driver="local-sync")
    for x in (normal(5, *shape), normal(9, *shape)):
        np.testing.assert_allclose(np.asarray(module["main"](weight, x)), fn(x), atol=1e-4)


@pytest.mark.parametrize("fn", [conv, lambda x: dense(x.reshape(-1, 3))])
def test_more_symbolic_sizes_do_not_compile(fn):
    with pytest.raises(iree.compiler.CompilerToolError, match="failed to legalize"):
        compile_case(fn, "b, h, w, 3", normal(2, 8, 8, 3))
