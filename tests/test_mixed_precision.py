"""Training in float16: the optimiser must see a step that overflows, and skip it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdist

LOSS_SCALE = 128
OVERFLOWS = 3  # the step whose batch is too large for float16


def by_log_prob(hidden, kernel, labels):
    return -jaxdist.Categorical(logits=hidden @ kernel).log_prob(labels).astype(np.float32)


@pytest.mark.parametrize("losses", [by_log_prob, jaxdist.linear_cross_entropy])
def test_a_step_that_overflows_is_skipped(losses):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=32, dtype=np.int32)
    inputs = np.float32(np.eye(4)[labels] + rng.normal(0, 0.1, (32, 4)))
    optimizer = optax.apply_if_finite(optax.adam(0.1), max_consecutive_errors=5)

    def scaled_loss(params, inputs):
        first, second = (x.astype(jnp.float16) for x in params)
        return LOSS_SCALE * losses(inputs.astype(jnp.float16) @ first, second, labels).mean()

    @jax.jit
    def step(params, state, inputs):
        loss, gradients = jax.value_and_grad(scaled_loss)(params, inputs)
        with jax.numpy_dtype_promotion("standard"):  # which optax needs
            updates, state = optimizer.update([x / LOSS_SCALE for x in gradients], state)
        return optax.apply_updates(params, updates), state, loss / LOSS_SCALE

    params = [2 * jnp.eye(4), jnp.full((4, 4), 0.5)]
    state, history = optimizer.init(params), []
    for number in range(20):
        batch = inputs.copy()
        batch[0, 0] += 6e4 * (number == OVERFLOWS)  # finite itself, but not after the first layer
        before = jax.tree.leaves((params, state.inner_state))
        params, state, loss = step(params, state, batch)
        after = jax.tree.leaves((params, state.inner_state))
        assert all(map(np.array_equal, before, after)) == (number == OVERFLOWS)
        history.append(loss)
    assert state.total_notfinite == 1
    assert np.flatnonzero(np.isnan(history)).tolist() == [OVERFLOWS]
    assert history[-1] < history[0] / 10


def test_an_infinite_logit_has_a_nan_gradient():
    gradient = jax.jit(jax.grad(lambda x: jaxdist.Categorical(logits=x).log_prob(1)))
    assert np.isnan(gradient(np.float32([np.inf, 0]))).all()
