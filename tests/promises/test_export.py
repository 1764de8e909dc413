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
from tests.op_table.row import KEY
from tests.promises.support import (
    MIXED,
    ODD,
    ONES,
    assert_close,
    cotangent_like,
    draw_args,
    each_op,
    gradient_positions,
    is_random,
    jitted_with_gradients,
)

KEYS = 200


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


def with_many_keys(op, args):
    rng = np.random.default_rng(3)
    return [
        [KEY.draw(rng, ()) if arg is KEY else x for arg, x in zip(op.args, args, strict=True)]
        for _ in range(KEYS)
    ]


def assert_same_means(actual, expected):
    for got, wanted in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        got, wanted = np.array(got, np.float64), np.array(wanted, np.float64)
        assert got.shape == wanted.shape
        standard_error = np.sqrt((got.var(0) + wanted.var(0)) / KEYS)
        assert np.all(np.abs(got.mean(0) - wanted.mean(0)) <= 5 * standard_error + 1e-5)


@each_op()
def test_one_plain_export_matches_concrete_sizes(op, run_with_jax_alone):
    positions = gradient_positions(op)
    specs = jax.export.symbolic_args_specs(draw_args(op), [arg.spec or None for arg in op.args])
    exported = jax.export.export(jax.jit(op.fn), platforms=PLATFORMS)(*specs)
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


@pytest.mark.once
@each_op()
def test_proving_export_accepts_the_op(op):
    args = draw_args(op)
    specs = [arg.spec or None for arg in op.args]
    exported = shape_poly.export(op.fn, *specs, vjp_order=1)(*args)
    assert jax.eval_shape(exported.call, *args).shape == jax.eval_shape(op.fn, *args).shape
