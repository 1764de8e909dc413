"""Promise 8: JAX's debugging modes raise no false alarm, and see each use of a key."""

import jax
import numpy as np
import pytest
from jax.experimental import checkify

from tests.op_table.row import KEY
from tests.promises.support import (
    assert_close,
    draw_args,
    each_op,
    gradient_positions,
    is_random,
    jitted_with_gradients,
    masked_args,
    value_and_pullback,
)


def valid_inputs(op):
    """Return ordinary arguments, and masked ones unless they hold NaN or +inf themselves."""
    candidates = [draw_args(op), *([masked_args(op)] if op.mask else [])]
    return [args for args in candidates if all(np.all(x < np.inf) for x in args)]


@pytest.mark.slow
@each_op()
def test_debug_nans_without_jit(op, lowering):
    traced = jitted_with_gradients(op).trace(*draw_args(op))
    if lowering != "cpu" and "platform_index" not in str(traced.jaxpr):
        pytest.skip("without `jit`, a primitive runs its default lowering on every platform")
    for args in valid_inputs(op):
        with jax.debug_nans(True), jax.disable_jit():
            results = value_and_pullback(op.fn, gradient_positions(op))(*args)
        if op.same_draws_everywhere:
            assert_close(results, jitted_with_gradients(op)(*args))


@pytest.mark.sampled(14)
@each_op()
def test_checkify(op):
    checked = jax.jit(checkify.checkify(jitted_with_gradients(op), checkify.all_checks))
    for args in valid_inputs(op):
        error, results = checked(*args)
        assert error.get() is None
        assert_close(results, jitted_with_gradients(op)(*args))


@pytest.mark.slow
@each_op()
def test_enable_checks(op):
    args = draw_args(op, b=6)  # a size of its own, or JAX would reuse a trace made without checks
    with jax.enable_checks(True):
        lowered = jitted_with_gradients(op).lower(*args)
    assert len(lowered.out_info) == 1 + len(gradient_positions(op))


@pytest.mark.sampled(3)
@each_op()
def test_transfer_guard(op):
    args = jax.device_put(draw_args(op))
    with jax.transfer_guard("disallow"):
        eager, (traced, *_) = op.fn(*args), jitted_with_gradients(op)(*args)
    assert_close(eager, traced)


@pytest.mark.once
@each_op(is_random)
@pytest.mark.parametrize("transform", [lambda fn: fn, jax.jit], ids=["eager", "jit"])
def test_debug_key_reuse_sees_each_use_of_a_key(op, transform):
    args = draw_args(op)

    def draw(key):
        return op.fn(*(key if arg is KEY else x for arg, x in zip(op.args, args, strict=True)))

    with jax.debug_key_reuse(True):
        transform(draw)(jax.random.key(0))
        with pytest.raises(jax.errors.KeyReuseError):
            transform(lambda key: (draw(key), draw(key)))(jax.random.key(0))
