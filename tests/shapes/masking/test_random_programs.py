"""Random chains of primitives, with their gradients."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.shapes.masking.support import assert_masks

pytestmark = pytest.mark.usefixtures("lenient")
PROGRAMS = 300 if os.environ.get("JAXDIST_THOROUGH") else 12
KERNEL = np.float32([[[0.5, -1.0, 0.25]]])


def pooled(x, initial, combine):
    return lax.reduce_window(x, initial, combine, (1, 2), (1, 2), "SAME")


# Each takes a matrix and gives one, and none leaves an axis empty.
STEPS = [
    jnp.tanh,
    jnp.transpose,
    jax.nn.softmax,
    lambda x: x / (1 + jnp.abs(x).max(0)),
    lambda x: x - x.mean(),
    lambda x: jnp.sqrt(x * x + 1) * jax.nn.relu(x),
    lambda x: jnp.tanh(x @ x.T / x.shape[1]),
    lambda x: x[::-1],
    lambda x: x[::2],
    lambda x: x[x.shape[0] // 2 :],
    lambda x: x + x[-1],
    lambda x: jnp.roll(x, 1, 1),
    lambda x: jnp.pad(x, ((1, 0), (0, 2))),
    lambda x: jnp.pad(x, ((0, x.shape[0] % 2), (0, 0)), constant_values=0.5),
    lambda x: jnp.concatenate([x, x[:1] * 2]),
    lambda x: jnp.concatenate([x[:, ::-1], x], 1),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x.reshape(1, -1),
    lambda x: lax.cumsum(x, 0, reverse=True) / 2,
    lambda x: jnp.sort(x + 1e-2 * jnp.arange(x.shape[1]), 1),
    lambda x: x[(3 * jnp.arange(x.shape[0])) % x.shape[0]],
    lambda x: x.at[jnp.arange(x.shape[0]) // 2].add(x),
    lambda x: x.at[1:].set(x[:-1]),
    lambda x: lax.conv(x[:, None], KERNEL, (2,), "SAME")[:, 0],
    lambda x: pooled(x, 0.0, lax.add),
    lambda x: pooled(x + 1e-2 * jnp.arange(x.shape[1]), -np.inf, lax.max),
    lambda x: lax.scan(lambda c, row: (jnp.sin(c + row),) * 2, x[0], x, reverse=True)[1],
    lambda x: x + jax.random.normal(jax.random.key(1), x.shape),
    lambda x: lax.cond(x.shape[0] > 2 * jnp.asarray(x.shape[1]), jnp.cos, jnp.flip, x),
]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("number", range(PROGRAMS))
def test_a_random_program_and_its_gradient(number):
    rng = np.random.default_rng(number)
    chosen = rng.integers(len(STEPS), size=5)

    def program(x):
        for index in chosen:
            x = STEPS[index](x)
        return x

    capacities = {name: int(rng.integers(4, 8)) for name in "nm"}
    assert_masks(program, ["n, m"], capacities, number, gradient=True)
