"""Promise 9: all platforms give the same values. `--lowering` holds each to the other promises."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tests.lowerings import PLATFORMS, exported_for, jit_on_cpu
from tests.promises.support import (
    assert_close,
    assert_same_means,
    draw_args,
    each_op,
    is_random,
    jitted_with_gradients,
    masked_args,
    public_name,
    with_floats_as,
    with_many_keys,
)

FOLLOW_THE_CALLERS_PRECISION = {"conv", "conv_transpose", "linear_cross_entropy"}


def rounding_products(module):
    """Return the products that an accelerator would round to fewer bits than a CPU does."""
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", module)
    return [x for x in products if re.search(r": \(tensor<\w*f32>", x) and "HIGHEST" not in x]


@pytest.mark.sampled(5)
@pytest.mark.once
@each_op()
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_give_the_values_and_gradients_of_the_cpu(op, platform):
    on_cpu = jitted_with_gradients(op)
    exported = exported_for(platform, on_cpu, *draw_args(op))
    assert "custom_call" not in exported.mlir_module()
    if public_name(op) not in FOLLOW_THE_CALLERS_PRECISION:
        assert not rounding_products(exported.mlir_module())
    elsewhere = jit_on_cpu(exported)
    for args in [draw_args(op), *([masked_args(op)] if op.mask else [])]:
        calls = [args] if op.same_draws_everywhere else with_many_keys(op, args)
        compare = assert_close if op.same_draws_everywhere else assert_same_means
        compare([elsewhere(*call) for call in calls], [on_cpu(*call) for call in calls])


@pytest.mark.sampled(3)
@pytest.mark.once
@each_op()
@pytest.mark.usefixtures("x64")
def test_no_64_bit_bitcast_on_a_tpu(op):
    traced = jitted_with_gradients(op).trace(*with_floats_as(np.float64, draw_args(op)))
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    bitcasts = re.findall(r"bitcast_convert.*: \((.*)\) -> (.*)", text)
    # `jax.random` makes its own floats from bits.
    types = [source if is_random(op) else source + result for source, result in bitcasts]
    assert not [names for names in types if "64>" in names]


def test_the_lowering_option_picks_a_branch(lowering):
    branches = {name: lambda i=i: i for i, name in enumerate(PLATFORMS[:2])}
    picked = jax.jit(lambda: jax.lax.platform_dependent(**branches, default=lambda: 2))()
    assert PLATFORMS[picked] == lowering


def test_the_lowering_option_picks_a_primitives_rule(lowering):
    primitive = Primitive("platform_number")
    primitive.def_abstract_eval(lambda x: x)
    for number, platform in enumerate(["cpu", None, "tpu"]):
        rule = mlir.lower_fun(lambda x, n=number: x + n, multiple_results=False)
        mlir.register_lowering(primitive, rule, platform=platform)
    assert PLATFORMS[jax.jit(primitive.bind)(jnp.int32(0))] == lowering
