"""Promise 5: any spelling of an array is accepted, and empty axes work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.op_table.row import KEY, SizesOnly
from tests.promises.support import (
    assert_close,
    draw_args,
    each_op,
    gradient_positions,
    is_float,
    value_and_pullback,
)


def widened(array):
    return array.astype(np.float64 if is_float(array) else np.int64)


@pytest.mark.once
@each_op()
@pytest.mark.parametrize("spell", [np.ndarray.tolist, widened, jnp.asarray])
def test_spelling_does_not_change_the_result(op, spell):
    args = draw_args(op)
    spelled = [
        x if arg is KEY or isinstance(arg, SizesOnly) else spell(x)
        for arg, x in zip(op.args, args, strict=True)
    ]
    result, expected = op.fn(*spelled), op.fn(*args)
    assert isinstance(result, jax.Array)
    assert result.dtype == expected.dtype
    assert_close(result, expected, 0)


@pytest.mark.sampled(3)
@each_op(lambda op: op.may_be_empty)
def test_empty_axes_continue_the_shapes_of_sizes_two_and_one(op):
    for variable in op.may_be_empty:
        one, two = (jax.eval_shape(op.fn, *draw_args(op, **{variable: n})) for n in (1, 2))
        result = op.fn(*draw_args(op, **{variable: 0}))
        assert result.shape == tuple(2 * a - b for a, b in zip(one.shape, two.shape, strict=True))
        assert result.dtype == one.dtype


@pytest.mark.sampled(3)
@each_op(lambda op: op.may_be_empty)
def test_empty_axes_have_gradients_under_vmap(op):
    positions = gradient_positions(op)
    for variable in op.may_be_empty:
        args = [np.stack([x, x]) for x in draw_args(op, **{variable: 0})]
        result, *gradients = jax.eval_shape(value_and_pullback(jax.vmap(op.fn), positions), *args)
        assert len(result) == 2
        assert [x.shape for x in gradients] == [args[i].shape for i in positions]
