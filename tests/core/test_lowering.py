"""The choice of a lowering. Here each one gives another value, so that the choice shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

from jaxdist._core.lowering import LinearOp, Lowerings, Op
from tests.devices import make_mesh


def adding(number):
    return lambda x, *, times: (times * x + number, jnp.argmax(x))


MARKS = {"default": 0, "cpu": 1, "cuda": 2, "tpu": 3, "one_cpu": 4}
marked = Op("marked", Lowerings(**{k: adding(v) for k, v in MARKS.items()}), multiple_results=True)
# The transpose is wrong by a factor of ten, which shows where it runs.
product = LinearOp("product", Lowerings(jnp.multiply), Lowerings(lambda y, a: 10 * y * a))

X = np.float32([[0, 1], [3, 2]])


def doubled(x):
    return jax.vmap(lambda row: marked(row, times=2)[0])(x)


@pytest.mark.parametrize("platform", ["cuda", "tpu", "rocm"])
def test_another_platforms_export_runs_its_own_program(platform):
    unchecked = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(doubled), platforms=[platform], disabled_checks=unchecked)
    assert_array_equal(export(X).call(X), 2 * X + MARKS.get(platform, 0))


@pytest.mark.cpu
def test_only_one_device_outside_an_export_runs_the_program_for_one_cpu():
    assert_array_equal(jax.jit(doubled)(X), 2 * X + MARKS["one_cpu"])
    sharded = jax.device_put(X, jax.NamedSharding(make_mesh((2,), ("b",)), P("b")))
    assert_array_equal(jax.jit(doubled)(sharded), 2 * X + MARKS["cpu"])
    for platforms in (["cpu"], ["tpu", "cpu", "cuda"]):
        exported = jax.export.export(jax.jit(doubled), platforms=platforms)(X)
        assert_array_equal(exported.call(X), 2 * X + MARKS["cpu"])


def test_derivatives_are_those_of_the_default():
    assert_array_equal(jax.grad(lambda x: doubled(x).sum())(X), np.full_like(X, 2))


def test_the_written_transpose_serves_the_first_array_unless_vmap_shares_it():
    in_x, in_a = jax.grad(lambda x, a: jax.vmap(product)(x, a).sum(), (0, 1))(X, X + 1)
    assert_array_equal(in_x, 10 * (X + 1))
    assert_array_equal(in_a, X)
    shared = jax.grad(lambda x: jax.vmap(product, (None, 0))(x, X).sum())(X[0])
    assert_array_equal(shared, X.sum(0))
