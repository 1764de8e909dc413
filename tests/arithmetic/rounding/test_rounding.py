import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxdist import floor, floor_divide, floor_mod
from jaxdist._arithmetic.rounding.division import corrected_division

each_division = pytest.mark.parametrize(
    ("ours", "numpys"), [(floor_divide, np.floor_divide), (floor_mod, np.mod)], ids=["//", "%"]
)


def assert_identical(actual, numpys, x, y):
    with np.errstate(all="ignore"):
        expected = numpys(x, y)
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def test_floor_values_and_gradients():
    x = np.float32([-1.5, -0.0, 0.5, 2.0, np.inf, np.nan])
    for gradient, slope in (("zero", 0), ("straight_through", 1)):
        values, slopes = jax.jvp(lambda x: floor(x, gradient=gradient), (x,), (np.ones_like(x),))  # noqa: B023
        np.testing.assert_array_equal(values, np.floor(x))
        np.testing.assert_array_equal(slopes, slope)


@pytest.mark.parametrize("whole", [np.int32([1]), 3, [True]])
def test_floor_refuses_integers(whole):
    with pytest.raises(TypeError, match="floor"):
        floor(whole)


def test_zero_remainder_has_the_sign_of_the_divisor():
    assert str(float(floor_mod(-1.0, 1.0))) == "0.0"
    assert str(float(floor_mod(1.0, -1.0))) == "-0.0"


def test_quotient_is_that_of_the_floats_given():
    assert floor_divide(-4.4, 0.1) == np.float32(-4.4) // np.float32(0.1) == -45


@each_division
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_special_floats_match_numpy(ours, numpys, dtype):
    sizes = [0, 0.1, 1, 3, 4.4, np.finfo(dtype).max, np.inf, np.nan]
    values = np.array(sizes + [-float(size) for size in sizes], dtype)
    with jax.enable_x64(dtype == np.float64):
        assert_identical(ours(values[:, None], values), numpys, values[:, None], values)


@each_division
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_extreme_integers_match_numpy(ours, numpys, dtype):
    values = np.array([np.iinfo(dtype).min, -7, -1, 0, 1, 2, 7, np.iinfo(dtype).max]).astype(dtype)
    assert_identical(ours(values[:, None], values), numpys, values[:, None], values)


# Subnormal operands and remainders are left out: XLA flushes them to zero.
FLOATS = st.floats(width=32).filter(lambda x: not 0 < abs(x) < 1e-30)


@each_division
@given(x=arrays(np.float32, (8, 1), elements=FLOATS), y=arrays(np.float32, 8, elements=FLOATS))
def test_any_floats_match_numpy(ours, numpys, x, y):
    assert_identical(ours(x, y), numpys, x, y)


@each_division
@pytest.mark.parametrize("divisor", [0.1, -0.7, 3e38])
def test_a_constant_divisor_is_not_replaced_by_its_reciprocal(ours, numpys, divisor):
    x = np.float32([*np.random.default_rng(0).uniform(-3e6, 3e6, 4000), 3.2e38])
    assert_identical(jax.jit(lambda x: ours(x, divisor))(x), numpys, x, np.float32(divisor))


@pytest.mark.parametrize("ulps", [-2, 2])
def test_large_quotients_survive_the_inexact_division_of_a_gpu(ulps):
    rng = np.random.default_rng(0)
    y = np.float32(rng.uniform(-9, 9, 5000))
    x = np.float32(y * 2 ** rng.uniform(20, 23.9, 5000))
    estimate = ((x / y).view(np.int32) + ulps).view(np.float32)
    np.testing.assert_array_equal(jax.jit(corrected_division)(x, y, estimate), x / y)


def test_remainder_derivatives_use_the_floored_quotient():
    gradient = jax.grad(floor_mod, argnums=(0, 1))
    for x, y in itertools.product(np.float32([1, -1, 4.4]), np.float32([0.1, -0.1])):
        assert gradient(x, y) == (1, -(x // y))


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (np.float16([7]), 2.0, jnp.float16),
        (np.uint8([7]), 2, jnp.uint8),
        (np.int32([7]), np.float32([2]), jnp.float32),
        ([7], 2.0, jnp.float32),
    ],
)
def test_mixed_operands_promote(x, y, dtype):
    for result, expected in ((floor_divide(x, y), 3), (floor_mod(x, y), 1)):
        assert (result.dtype, result.tolist()) == (dtype, [expected])


@each_division
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("number", [256, 300, 2**16])
def test_a_traced_python_integer_need_not_fit_the_other_dtype(ours, numpys, dtype, number):
    x = np.array([0, 7, 100, 127], dtype)
    expected = numpys(x.astype(np.int64), number).astype(dtype)
    np.testing.assert_array_equal(np.asarray(jax.jit(ours)(x, number)), expected, strict=True)


def test_a_traced_python_dividend_need_not_fit_either():
    y = np.uint8([7, 100, 255])
    assert jax.jit(floor_divide)(1000, y).tolist() == [1000 // 7, 10, 3]
    assert jax.jit(floor_mod)(-1000, y).tolist() == [-1000 % 7, 0, -1000 % 255]


def test_what_a_traced_python_integer_cannot_fit_is_marked():
    assert jax.jit(floor_mod)(np.int8([-1, 5]), 200).tolist() == [-1, 5]
    assert jax.jit(floor_divide)(np.uint8([7, 0]), -2).tolist() == [255, 0]
    assert jax.jit(floor_divide)(np.uint32([7]), -2).tolist() == [2**32 - 1]
    assert jax.jit(floor_mod)(-1, np.uint32([10])).tolist() == [2**32 - 1]
    assert jax.jit(floor_divide)(np.uint32([2**32 - 2]), 2).tolist() == [2**31 - 1]
    with pytest.raises(ValueError, match=r"`y` is -2.*uint32"):
        floor_divide(np.uint32([7]), jnp.asarray(-2))


def test_large_python_integers_take_the_other_dtype():
    assert floor_mod([-1.5], 2**32).tolist() == [np.float32(2**32 - 1.5)]
    assert floor_mod(np.uint32([2**31 + 5]), 2**31).tolist() == [5]


def test_remainder_has_slope_one_where_the_quotient_overflows():
    assert jax.jvp(lambda x: floor_mod(x, 1e-10), (1e30,), (1.0,))[1] == 1
