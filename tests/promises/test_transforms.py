"""Promise 1: every op works eagerly and under jit, vmap, scan, grad, jvp and hessian."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.promises.support import (
    assert_close,
    cotangent_like,
    draw_args,
    each_op,
    gradient_positions,
    value_positions,
    with_floats_as,
)


def two_calls(op):
    first, second = draw_args(op), draw_args(op, seed=1)
    return first, second, [np.stack(pair) for pair in zip(first, second, strict=True)]


@each_op()
def test_jit_and_scan_match_eager_calls(op):
    first, second, stacked = two_calls(op)
    expected = np.stack([op.fn(*first), op.fn(*second)])
    assert_close(jax.jit(op.fn)(*first), expected[0])
    _, scanned = jax.lax.scan(lambda _, args: (None, op.fn(*args)), None, stacked)
    assert_close(scanned, expected)


@each_op()
def test_vmap_over_each_argument_matches_a_loop(op):
    first, second, _ = two_calls(op)
    for position in value_positions(op):
        before, after = first[:position], first[position + 1 :]
        in_axes = [None] * len(before) + [-1] + [None] * len(after)
        both = np.stack([first[position], second[position]], axis=-1)
        expected = np.stack([op.fn(*first), op.fn(*before, second[position], *after)])
        assert_close(jax.vmap(op.fn, in_axes)(*before, both, *after), expected)


@each_op()
def test_nested_vmap_matches_a_loop(op):
    first, second, stacked = two_calls(op)
    inner = jax.vmap(op.fn, [0] + [None] * (len(first) - 1))
    result = jax.vmap(inner)(np.stack([stacked[0]] * 2), *stacked[1:])
    expected = [[op.fn(x, *args[1:]) for x in stacked[0]] for args in (first, second)]
    assert_close(result, np.array(expected))


@each_op()
@pytest.mark.usefixtures("x64")
def test_derivatives_match_finite_differences(op):
    positions = gradient_positions(op)
    if not positions:
        pytest.skip("no derivative")
    args = with_floats_as(np.float64, draw_args(op))
    rng = np.random.default_rng(2)
    directions = {i: rng.standard_normal((*args[i].shape, 2)) for i in positions}

    def loss(step):  # of a point in a random plane through the arguments
        moved = [x + directions[i] @ step if i in directions else x for i, x in enumerate(args)]
        result = op.fn(*moved)
        return jnp.sum(jnp.where(jnp.isneginf(result), 0, result) * cotangent_like(result))

    def differences(fn):
        return np.array([(fn(step) - fn(-step)) / 2e-6 for step in 1e-6 * np.eye(2)])

    origin = np.zeros(2)
    both = jax.jit(jax.value_and_grad(loss))
    gradient = both(origin)[1]
    assert_close(jax.jit(jax.jacfwd(loss))(origin), gradient, 1e-10)
    if op.true_derivative:
        assert_close(gradient, differences(lambda step: both(step)[0]), 1e-6)
    hessian = jax.jit(jax.hessian(loss))(origin)
    assert_close(hessian, differences(lambda step: both(step)[1]), 1e-5)
