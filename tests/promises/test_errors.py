"""Promises 6 and 7: bad input is reported, and what has no weight has no effect."""

import jax
import numpy as np
import pytest

from tests.promises.support import (
    assert_close,
    cotangent_like,
    draw_args,
    each_op,
    gradient_positions,
    is_batched,
    is_float,
    jitted_with_gradients,
    masked_args,
    public_name,
    value_and_pullback,
    value_positions,
)


@pytest.mark.once
@each_op(lambda op: op.bad_calls)
def test_bad_calls_name_the_op_and_the_cause(op):
    for call, pattern in op.bad_calls:
        for run in (call, jax.jit(call)):
            with pytest.raises((ValueError, TypeError), match=pattern) as caught:
                run()
            assert public_name(op) in str(caught.value)


@pytest.mark.once
@each_op()
@pytest.mark.parametrize("bad", ["text", [[1.0], [1.0, 2.0]]], ids=["text", "ragged"])
def test_what_is_not_an_array_is_refused_by_name(op, bad):
    args = draw_args(op)
    for position in value_positions(op):
        with pytest.raises((ValueError, TypeError), match=public_name(op)):
            op.fn(*args[:position], bad, *args[position + 1 :])


@each_op(lambda op: op.bad_values)
def test_bad_value_raises_eagerly_and_marks_only_its_row_when_traced(op):
    traced = jitted_with_gradients(op)
    clean = np.asarray(traced(*draw_args(op))[0])
    for spoil in op.bad_values:
        args = draw_args(op)
        spoil(*args)
        if op.raises_eagerly:
            with pytest.raises(ValueError, match=public_name(op)):
                op.fn(*args)
        else:
            assert np.isnan(op.fn(*args)[1]).all()
        result = np.asarray(traced(*args)[0])
        assert np.all(np.isnan(result[1]) if is_float(result) else result[1] == -1)
        assert_close(np.delete(result, 1, axis=0), np.delete(clean, 1, axis=0))


@pytest.mark.sampled(2)
@each_op(lambda op: op.bad_values)
def test_a_bad_row_shows_in_the_gradient_only_if_it_is_used(op):
    if not (positions := gradient_positions(op)):
        pytest.skip("no derivative")

    @jax.jit
    def gradients(args, cotangent):
        return value_and_pullback(op.fn, positions, lambda _: cotangent)(*args)[1:]

    used = cotangent_like(jax.eval_shape(op.fn, *draw_args(op)), np)
    unused = used.copy()
    unused[1] = 0
    clean = gradients(draw_args(op), unused)
    for spoil in op.bad_values:
        args = draw_args(op)
        spoil(*args)
        assert_close(gradients(args, unused), clean)
        for position, got, wanted in zip(positions, gradients(args, used), clean, strict=True):
            if not op.args[position].shows_bad_rows:
                assert_close(got, wanted)
            elif is_batched(op.args[position]):
                assert np.isnan(got[1]).any()
                assert_close(np.delete(got, 1, axis=0), np.delete(wanted, 1, axis=0))
            else:
                assert np.isnan(got).any()


@pytest.mark.sampled(2)
@each_op(lambda op: op.mask)
def test_zero_weight_leaks_nothing_into_values_or_gradients(op):
    args = masked_args(op)
    eager = value_and_pullback(op.fn, gradient_positions(op))
    for result in (*eager(*args), *jitted_with_gradients(op)(*args)):
        assert np.isfinite(result).all()
