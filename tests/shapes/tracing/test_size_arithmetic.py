"""Sizes that meet arrays, floats, divisions and clamps under `export`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.core import max_dim

from shape_poly import export, verify
from tests.shapes.support import at, normal, refusal, reloaded, suggested

TABLE = jnp.array([3, 4, 5])


@pytest.mark.parametrize(
    "compare",
    [lambda n: np.arange(8) == n - 1, lambda n: n == TABLE, lambda n: n != np.arange(8.0)],
)
def test_a_size_is_compared_with_each_element(compare):
    exported = export(lambda x: compare(x.shape[0]), "n")(normal(4))
    for n in (3, 4):
        assert exported.call(normal(n)).tolist() == compare(n).tolist()


@pytest.mark.parametrize(
    ("fn", "constraints"),
    [
        (lambda x, y: x if x.shape[0] == np.float32(8) else y, ["a == 8"]),
        (lambda x, y: x if x.shape[0] == np.array(8.0) else y, ["a == 8"]),
        pytest.param(
            lambda x, y: jnp.fft.rfftfreq(x.shape[0]),
            ["mod(a, 2) == 0"],
            marks=pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="it has no branch"),
        ),
        (jnp.array_equal, ["a == b"]),
        (lambda x, y: x / (x.shape[0] // (x.shape[0] // 4)), ["a >= 4"]),
        (lambda x, y: x * (7 % (x.shape[0] // 4)), ["a >= 4"]),
        (lambda x, y: x.reshape(y.shape[0], -1), ["mod(a, b) == 0"]),
        (lambda x, y: jnp.outer(x, y).ravel() + jnp.ones(99)[: x.size * y.size], ["a*b <= 99"]),
        (lambda x, y: lax.scan(lambda c, _: (c, c), 0, (x, y)), ["a == b"]),
    ],
)
def test_repairs(fn, constraints):
    assert suggested(refusal(fn, ["a", "b"], [normal(8), normal(8)])) == constraints


def test_reshape_by_a_symbolic_divisor():
    def fn(x, y):
        return x.reshape(y.shape[0], -1)

    exported = reloaded(export(fn, "a", "b", constraints=["a % b == 0"])(normal(8), normal(2)))
    np.testing.assert_array_equal(exported.call(normal(15), normal(3)), normal(15).reshape(3, 5))


def test_repeated_clamps_stay_flat():
    def fn(x):
        for _ in range(5):
            x = jax.image.resize(x, (max_dim(x.shape[0] // 2, 1),), "nearest")
        return x

    exported = export(fn, "n")(normal(64))
    assert str(exported.out_avals[0].shape).count("max") == 1
    shape = reloaded(exported).out_avals[0].shape
    assert [at(shape, n=n) for n in (1, 63, 64, 100)] == [(1,), (1,), (2,), (3,)]


def test_clamps_too_deep_to_load_are_refused():
    def fn(x):
        n, *floors = x.shape
        for floor in floors:
            n = max_dim(n // 2, floor)
        return jnp.ones(n)

    assert "nested" in refusal(fn, ["n, a, b, c, d"], [normal(4, 1, 1, 1, 1)])


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda h, w: 1 if h * np.float32(0.5) > 1 else 2, "Python's floats"),
        (lambda h, w: {4: 1.0}[h], "in a dict"),
    ],
)
def test_python_wants_a_sizes_value(use, advice):
    message = refusal(lambda x: x * use(*x.shape), ["h, w"], [normal(4, 4)])
    assert __file__ in message
    assert advice in message


def test_a_branch_on_data_keeps_its_own_error():
    with pytest.raises(jax.errors.TracerBoolConversionError):
        export(lambda x: x if x.sum() / x.shape[0] > 0 else -x, "n")(normal(4))


@pytest.mark.parametrize(
    "constraints", [["h == 2*w", "h % 4 == 0"], ["h >= 8", "h == 2*w"], ["h % 4 == 0"]]
)
def test_verify_knows_a_loaded_programs_constraints(constraints):
    exported = export(jnp.sum, "h, w", constraints=constraints)(normal(8, 4))
    verify(reloaded(exported), jnp.sum, normal(8, 4))
