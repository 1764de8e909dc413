"""Who is told "not equal", and that all others get the exact answer."""

import operator
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from shape_poly import export, export_program
from shape_poly._tracing import general_paths
from tests.shapes.support import assert_as_jit, normal

pytestmark = pytest.mark.usefixtures("lenient")


def conv(x, kernel):
    return lax.conv(x[:, None], kernel[None, None], (1,), "SAME")


# For each listed function, a use at which it asks about sizes that are equal at n = 1 or at n = m.
USES = {
    "definitely_equal": lambda x: (
        x[:, :1] + x,
        x.reshape(x.shape[::-1]),
        x[1:].sum(0),
        x[:, None],
    ),
    "broadcast_in_dim": lambda x: lax.broadcast_in_dim(x[:1], x.shape, (0, 1)),
    "_solve": lambda x: jnp.linalg.solve(
        jnp.eye(2) + 0.1 * x[:, :1, None], jnp.ones((len(x), 2, 1))
    ),
    "_conv_general_dilated_batch_rule": lambda x: jax.vmap(conv, (0, None))(x[1:, None], normal(3)),
    "_conv_general_dilated_transpose_rhs": lambda x: jax.grad(lambda k: conv(x[1:], k).sum())(
        normal(3)
    ),
    "_scan_impl": lambda x: lax.scan(lambda c, _: (2 * c, None), x, length=len(x) - 1),
    "divide_shape_sizes": lambda x: x.reshape(len(x), -1),
    "det": lambda x: jnp.linalg.det(x @ x.T + jnp.eye(len(x))),
    "slogdet": lambda x: jnp.linalg.slogdet(x @ x.T + jnp.eye(len(x))),
    "_searchsorted_impl": lambda x: jnp.searchsorted(jnp.sort(x[0, 1:]), x[1:]),
    "_take": lambda x: jnp.take(x, jnp.arange(len(x) - 1), 0),
    "vectorize": lambda x: jnp.vectorize(jnp.dot, signature="(k),(k)->()")(x[:, None], x),
    "_get_sharding_for_varying_out_shape": lambda x: (
        x[:1],
        jnp.pad(x, ((0, len(x) - 1), (0, 0))),
    ),
    "_tile_abstract_eval": lambda x: jnp.tile(x, (len(x), 1)),
    "_tile_sharding_rule": lambda x: jnp.tile(x, (len(x), 1)),
}


@pytest.mark.parametrize("name", sorted(general_paths.JAX_FUNCTIONS))
def test_a_listed_functions_general_path_is_right_at_equal_sizes(name):
    export(USES[name], "n, m")(normal(3, 4))  # One program, so it takes that path.
    program = export_program(USES[name], "n, m")(normal(3, 4))  # It also traces a divisor of zero.
    assert_as_jit(program, USES[name], normal(1, 1), normal(1, 3), normal(2, 2), normal(2, 1))


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_jaxs_resize_is_one_program_and_leaves_an_axis_that_keeps_its_size(method):
    def fn(x):
        return jax.image.resize(x, (1, 4), method)

    exported = export(fn, "n, m")(normal(3, 5))
    np.testing.assert_array_equal(exported.call(NOT_FINITE), NOT_FINITE)
    assert_as_jit(exported.call, fn, normal(3, 4), normal(1, 7))


def in_jax(fn):
    """`fn`, as if a release of JAX had added it."""
    return types.FunctionType(fn.__code__, {"__name__": "jax.stand_in", "jnp": jnp})


def types_equal(x):
    a, b = (jax.ShapeDtypeStruct((size,), x.dtype) for size in x.shape)
    return jnp.asarray(a == b)


moved_array_equal = in_jax(lambda a, b: jnp.all(a == b) if a.shape == b.shape else jnp.array(False))
NOT_FINITE = np.float32([[-np.inf, 1, 2, 3]])


@pytest.mark.parametrize(
    ("fn", "at"),
    [
        (lambda x: jnp.linspace(0, 1, x.shape[0] // 2), normal(2, 1)),
        (lambda x: jnp.packbits(x[0] < 9), normal(1, 8)),
        (lambda x: jax.grad(jnp.linalg.det)(x @ x.T + 4), np.float32([[1]])),
        (types_equal, normal(3, 3)),
        (lambda x: jnp.array(jax.tree.map(operator.eq, x.shape, x.shape[::-1])), normal(3, 3)),
        (lambda x: jnp.array(jax.tree.map(operator.eq, x.shape, (3, 3))), normal(3, 3)),
        (lambda x: moved_array_equal(x, x.T), np.ones((3, 3), np.float32)),
        (lambda x: jnp.isnan(jax.image.resize(x[0], (4,), "linear")), NOT_FINITE),
    ],
    ids="linspace packbits det types tree.map tree.map-int moved resize".split(),
)
def test_any_other_function_gets_the_exact_answer(fn, at):
    assert_as_jit(export_program(fn, "n, m")(normal(5, 6)), fn, at, normal(5, 6))
