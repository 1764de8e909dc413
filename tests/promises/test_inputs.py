"""Promise 5: any spelling of an array is accepted, and empty axes work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.op_table.row import KEY, SizesOnly
from tests.promises.support import assert_close, draw_args, each_op, is_float


def widened(array):
    return array.astype(np.float64 if is_float(array) else np.int64)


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


@each_op(lambda op: op.may_be_empty)
def test_empty_axes_continue_the_shapes_of_sizes_two_and_one(op):
    for variable in op.may_be_empty:
        one, two = (jax.eval_shape(op.fn, *draw_args(op, **{variable: n})) for n in (1, 2))
        result = op.fn(*draw_args(op, **{variable: 0}))
        assert result.shape == tuple(2 * a - b for a, b in zip(one.shape, two.shape, strict=True))
        assert result.dtype == one.dtype
