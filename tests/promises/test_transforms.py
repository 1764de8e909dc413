"""Promise 1: every op works eagerly and under jit, vmap, scan, grad, jvp and hessian."""

import itertools
from functools import partial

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
    value_and_pullback,
    value_positions,
    with_floats_as,
)


def two_of_each(op):
    return [np.stack(pair) for pair in zip(draw_args(op), draw_args(op, seed=1), strict=True)]


@pytest.mark.sampled(3)
@each_op()
def test_scan_under_jit_matches_eager_calls(op):
    def scan(*stacked):
        return jax.lax.scan(lambda _, args: (None, op.fn(*args)), None, stacked)[1]

    stacked = two_of_each(op)
    expected = np.stack([op.fn(*args) for args in zip(*stacked, strict=True)])
    assert_close(jax.jit(scan)(*stacked), expected)


@pytest.mark.sampled(5)
@each_op()
def test_nested_vmap_over_each_argument_matches_loops(op):
    stacked = two_of_each(op)
    mapped = op.fn
    for position in reversed(range(len(stacked))):  # one level for each argument alone
        mapped = jax.vmap(mapped, [-1 if i == position else None for i in range(len(stacked))])
    mapped = jax.vmap(mapped)  # and one for all together
    result = mapped(*(np.moveaxis([pair, pair[::-1]], 1, -1) for pair in stacked))
    expected = np.array([op.fn(*args) for args in itertools.product(*stacked)])
    assert_close(np.reshape(result, (2, *expected.shape)), np.stack([expected, expected[::-1]]))


@pytest.mark.sampled(34)
@each_op()
@pytest.mark.parametrize("depth", [3, 5])
def test_many_batch_axes_work_in_forward_and_reverse_mode(op, depth):
    """XLA has crashed on sums of high rank, in which one factor is broadcast."""
    args, positions = draw_args(op, b=4), gradient_positions(op)
    mapped, shapes = op.fn, [x.shape for x in args]
    for level in range(depth):  # the first maps all arguments, and each other one in turn
        chosen = value_positions(op)[level % len(value_positions(op))]
        axes = [0 if level == 0 or i == chosen else None for i in range(len(args))]
        mapped = jax.vmap(mapped, axes)
        shapes = [s if axis is None else (3, *s) for s, axis in zip(shapes, axes, strict=True)]

    def derivatives(fn, *args):
        def of_inputs(*inputs):
            replaced = dict(zip(positions, inputs, strict=True))
            return fn(*(replaced.get(i, arg) for i, arg in enumerate(args)))

        if not positions:
            return [fn(*args)], []
        inputs = [args[i] for i in positions]
        gradients = jax.grad(lambda *x: (of_inputs(*x) ** 2).sum(), tuple(range(len(inputs))))(
            *inputs
        )
        return jax.jvp(of_inputs, inputs, inputs), gradients

    results, gradients = jax.jit(partial(derivatives, mapped))(*map(np.broadcast_to, args, shapes))
    one_result, one_gradient = jax.jit(partial(derivatives, op.fn))(*args)
    for many, one in zip(results, one_result, strict=True):
        assert_close(many, np.broadcast_to(one, many.shape))
    for many, one in zip(gradients, one_gradient, strict=True):
        assert_close(np.reshape(many, (-1, *one.shape)).sum(0) / 3**depth, one, 1e-4)


@pytest.mark.sampled(3)
@pytest.mark.once
@each_op()
def test_arguments_shared_by_a_vmap_have_gradients(op):
    args, positions = draw_args(op), gradient_positions(op)
    for position in value_positions(op):
        mapped = jax.vmap(op.fn, [0 if i == position else None for i in range(len(args))])
        stacked = [np.stack([x, x]) if i == position else x for i, x in enumerate(args)]
        _, *gradients = jax.eval_shape(value_and_pullback(mapped, positions), *stacked)
        assert [x.shape for x in gradients] == [stacked[i].shape for i in positions]


@pytest.mark.sampled(10)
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

    @jax.jit
    def derivatives(step):
        return loss(step), jax.grad(loss)(step), jax.jacfwd(loss)(step), jax.hessian(loss)(step)

    def differences(order):
        ends = [(derivatives(step), derivatives(-step)) for step in 1e-6 * np.eye(2)]
        return np.array([np.subtract(high[order], low[order]) / 2e-6 for high, low in ends])

    _, reverse, forward, hessian = derivatives(np.zeros(2))
    assert_close(forward, reverse, 1e-10)
    if op.true_derivative:
        assert_close(reverse, differences(0), 1e-6)
    assert_close(hessian, differences(1), 1e-5)
