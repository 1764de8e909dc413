"""Promise 4: floats keep their dtype. conftest.py makes dtype and rank promotion strict."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.promises.support import (
    assert_close,
    draw_args,
    each_op,
    gradient_positions,
    is_float,
    is_random,
    jitted_with_gradients,
    public_name,
    value_and_pullback,
    with_floats_as,
)


@pytest.mark.sampled(7)
@each_op()
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float64])
def test_floats_keep_their_dtype_and_accuracy(op, dtype):
    rounded = with_floats_as(dtype, draw_args(op))
    expected = op.fn(*with_floats_as(np.float32, rounded))
    with jax.enable_x64(dtype == jnp.float64):
        result = op.fn(*rounded)
        _, *gradients = jitted_with_gradients(op).eval_shape(*rounded)
    kept = np.float32 if public_name(op) == "affine_grid" and dtype != jnp.float64 else dtype
    assert result.dtype == (kept if is_float(expected) else expected.dtype)
    assert [gradient.dtype for gradient in gradients] == [dtype] * len(gradient_positions(op))
    if not is_random(op):
        assert_close(result, expected, max(2 * float(jnp.finfo(dtype).eps), 2e-5))


@pytest.mark.sampled(3)
@pytest.mark.once
@each_op()
def test_float32_stays_float32_under_x64(op):
    args = draw_args(op)
    expected = jitted_with_gradients(op).eval_shape(*args)
    with jax.enable_x64():
        actual = jitted_with_gradients(op).eval_shape(*args)
    assert [x.dtype for x in actual] == [x.dtype for x in expected]


@pytest.mark.sampled(14)
@each_op()
def test_x64_may_be_enabled_inside_a_jit(op):
    def in_float64(*args):
        with jax.enable_x64():
            run = value_and_pullback(op.fn, gradient_positions(op))
            return with_floats_as(np.float32, run(*with_floats_as(np.float64, args)))

    args = draw_args(op)
    actual = jax.jit(in_float64)(*args)
    if is_random(op):  # float64 draws from more bits
        with jax.enable_x64():
            assert_close(actual, jitted_with_gradients(op)(*with_floats_as(np.float64, args)))
    else:
        assert_close(actual, jitted_with_gradients(op)(*args), 1e-4)
