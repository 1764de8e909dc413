"""Promise 2: one export serves every size and platform, in a process that has JAX alone."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import jax
import numpy as np
import pytest

import shape_poly
from tests.lowerings import PLATFORMS
from tests.promises.support import (
    MIXED,
    ODD,
    ONES,
    assert_close,
    assert_same_means,
    cotangent_like,
    draw_args,
    each_op,
    gradient_positions,
    is_random,
    jitted_with_gradients,
    with_many_keys,
)


@pytest.fixture(scope="session")
def run_with_jax_alone(pytestconfig):
    command = [sys.executable, "-I", Path(__file__).with_name("jax_alone.py")]
    environment = os.environ | {
        "JAX_DISABLE_MOST_OPTIMIZATIONS": str(pytestconfig.getoption("quick"))
    }
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment) as process:

        def run(*request):
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
            assert not isinstance(reply, str), reply
            return reply

        yield run


@pytest.mark.sampled(14)
@each_op()
def test_one_plain_export_matches_concrete_sizes(op, run_with_jax_alone, lowering):
    positions = gradient_positions(op)
    specs = jax.export.symbolic_args_specs(draw_args(op), [arg.spec or None for arg in op.args])
    platforms = PLATFORMS if lowering == "cpu" else ["cpu"]  # which then stands for the other
    exported = jax.export.export(jax.jit(op.fn), platforms=platforms)(*specs)
    serialized = exported.serialize(vjp_order=1)
    concrete = jitted_with_gradients(op)
    for sizes in (ONES, ODD, MIXED):
        args = draw_args(op, sizes)
        calls = with_many_keys(op, args) if is_random(op) else [args]
        expected = [concrete(*call) for call in calls]
        cotangent = cotangent_like(expected[0][0], np)
        actual = run_with_jax_alone(serialized, [(call, cotangent) for call in calls], positions)
        assert actual[0][0].dtype == expected[0][0].dtype
        (assert_same_means if is_random(op) else assert_close)(actual, expected)


@pytest.mark.sampled(14)
@pytest.mark.once
@each_op()
def test_proving_export_accepts_the_op(op):
    args = draw_args(op)
    specs = [arg.spec or None for arg in op.args]
    exported = shape_poly.export(op.fn, *specs, vjp_order=1)(*args)
    assert jax.eval_shape(exported.call, *args).shape == jax.eval_shape(op.fn, *args).shape
