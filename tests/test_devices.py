"""Whole programs on several devices. tests/promises shards each op by itself."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import jaxdist
from tests.devices import make_mesh

each_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])


def two_axis_mesh(axis_type):
    return jax.set_mesh(make_mesh((4, 2), ("batch", "model"), (axis_type,) * 2))


@each_axis_type
@pytest.mark.parametrize(("gradient", "slope"), [("zero", 0), ("straight_through", 1)])
def test_matmul_floor_matmul_with_sharded_operands(axis_type, gradient, slope):
    rng = np.random.default_rng(0)
    # Quarters multiply and add exactly, so the order of a sharded sum cannot move the floor.
    x, first, second = (np.float32(rng.integers(-8, 8, (n, 8)) / 4) for n in (16, 8, 8))
    result_sharding = P("batch") if axis_type == AxisType.Explicit else None

    def network(x, first, second):
        hidden = jaxdist.floor(x @ first, gradient=gradient)
        return jnp.matmul(hidden, second, out_sharding=result_sharding).sum()

    with two_axis_mesh(axis_type):
        args = jax.device_put((x, first, second), (P("batch"), P(None, "model"), P("model")))
        step = jax.jit(jax.value_and_grad(network, (0, 1, 2))).lower(*args).compile()
        value, gradients = step(*args)

    hidden, ones = np.floor(x @ first), np.ones((16, 8))
    in_hidden = slope * ones @ second.T
    assert "all-gather" not in step.as_text()
    assert value == (hidden @ second).sum()
    expected = in_hidden @ first.T, x.T @ in_hidden, hidden.T @ ones
    for actual, wanted in zip(gradients, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@each_axis_type
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_average_over_sharded_axes_gathers_nothing(axis_type, axis):
    a, weights = np.random.default_rng(0).uniform(1, 2, (2, 8, 6)).astype(np.float32)
    with two_axis_mesh(axis_type):
        args = jax.device_put((a, 1e38 * weights), P("batch", "model"))
        mean = jax.jit(lambda a, w: jaxdist.average(a, axis, w)).lower(*args).compile()
        np.testing.assert_allclose(mean(*args), np.average(a, axis, weights), rtol=1e-6)
    assert "all-gather" not in mean.as_text()


@pytest.mark.sampled(3)
@pytest.mark.once
def test_two_processes_reach_the_loss_of_one(tmp_path):
    script = Path(__file__).parents[1] / "examples" / "data_parallel.py"
    subprocess.run([sys.executable, script, "--out", tmp_path], check=True, timeout=300)
    one, two = (np.load(tmp_path / f"losses_of_{count}.npy") for count in (1, 2))
    assert one[0] == pytest.approx(np.log(10))
    assert one[-1] < 0.3
    np.testing.assert_allclose(two, one, atol=1e-5)
