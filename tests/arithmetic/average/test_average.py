from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxdist import average

pytestmark = pytest.mark.sampled(2)

LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("a", "weights", "expected"),
    [
        ([1, np.nan, 3], [1, 0, 1], 2),
        ([1, np.inf, 3], [1, -0.0, 1], 2),
        ([1, 3], [3e38, 3e38], 2),
        ([1, 3], [1e-44, 1e-44], 2),
        ([1e-30, 3e-30], [1e-30, 1e-30], 2e-30),
        ([1e30, 1e-30], [1e-30, 1e30], 2e-30),
        ([1e30, 1e30], [1e-38, 2e-38], 1e30),
        ([0.25, 2.0**127], [1, 2.0**-127], 1.25),
        ([3e38, 3e38], None, 3e38),
        ([LARGEST] * 3, [0.1, 0.2, 0.4], LARGEST),
        ([1, 2], [2, -1], 0),
        ([0, 0], [1, 2], 0),
        ([1, np.inf], [1, 1e-30], np.inf),
        ([1, np.nan], [1, 1], np.nan),
        ([3e38, -3e38], [2, -1], np.inf),
    ],
)
def test_edge_values(a, weights, expected):
    np.testing.assert_allclose(average(a, weights=weights), expected, rtol=3e-7)


@pytest.mark.parametrize("shape", [(2**22,), (2**11 + 5, 2**11), (1031 * 1033,)], ids=str)
def test_a_long_sum_loses_little_to_rounding(shape):
    a, weights = np.full(shape, 0.1, np.float32), np.full(shape, 0.7, np.float32)
    assert float(average(a, weights=weights)) == pytest.approx(0.1, rel=2e-5)


def test_float16_sums_do_not_overflow():
    a = np.full((300, 500), 500, np.float16)
    for weights in (None, np.ones_like(a)):
        result = average(a, weights=weights)
        assert (result.dtype, float(result)) == (np.float16, 500)


def test_weights_over_several_axes():
    result = average(np.arange(8).reshape(2, 2, 2), (0, 1), [[1, 3], [4, 2]])
    np.testing.assert_allclose(result, [3.4, 4.4], rtol=1e-6)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("axis", "weight_shape"),
    [
        (None, None),
        (None, (2, 3, 4)),
        (-1, None),
        (1, (3,)),
        ((2, 0), (4, 2)),
        ((1, 2, 0), (3, 4, 2)),
        ((), None),
    ],
)
def test_mean_and_total_match_numpy(axis, weight_shape, keepdims):
    rng = np.random.default_rng(0)
    a = rng.standard_normal((2, 3, 4))
    weights = weight_shape and rng.uniform(-0.2, 2, weight_shape)
    results = average(a, axis, weights, True, keepdims=keepdims)
    expected = np.average(a, axis, weights, True, keepdims=keepdims)
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result, wanted, atol=2e-6)


@given(
    a=arrays(np.float32, 5, elements=st.floats(0, LARGEST, width=32)),
    weights=arrays(np.float32, 5, elements=st.floats(0, LARGEST, width=32)).filter(np.any),
)
def test_any_scale_matches_exact_arithmetic(a, weights):
    terms = [(Fraction(float(x)), Fraction(float(w))) for x, w in zip(a, weights, strict=True)]
    exact = sum(x * w for x, w in terms) / sum(w for _, w in terms)
    assert float(average(a, weights=weights)) == pytest.approx(float(exact), rel=1e-6, abs=2e-38)


@pytest.mark.usefixtures("x64")
def test_float64_has_its_own_range(lowering):
    assert average([1e308, 1.5e308], weights=[1e308, 1e308]) == pytest.approx(1.25e308)
    least = 2.3e-308 if lowering == "tpu" else 5e-324  # only its bits tell a subnormal from zero
    assert average([1.0, 3.0], weights=[least, least]) == 2


@pytest.mark.parametrize("axis", [None, 1, (0, 2)])
@pytest.mark.parametrize("shapes", [((2, 3, 4), (2, 3, 1)), ((2, 1, 4), (1, 3, 4))], ids=str)
def test_weights_of_the_same_rank_broadcast(axis, shapes):
    a, weights = (np.random.default_rng(0).uniform(1, 2, shape) for shape in shapes)
    whole, all_weights = np.broadcast_arrays(a, weights)
    expected = np.average(whole, axis, all_weights, True)
    np.testing.assert_allclose(average(a, axis, weights, True), expected, rtol=1e-6)


def test_weights_in_the_order_of_the_axes_are_not_broadcast():
    assert average([[1, 2, 6]], (1, 0), [[1], [0], [1]]) == 3.5


def test_linear_transpose_gives_each_element_its_share():
    def mean(a):
        return average(a, -1, [1, 0, 3])

    [shares] = jax.linear_transpose(mean, np.zeros((2, 3), np.float32))(np.float32([4, 8]))
    assert shares.tolist() == [[1, 0, 3], [2, 0, 6]]
    [shares] = jax.linear_transpose(average, np.zeros(4, np.float32))(np.float32(2))
    assert shares.tolist() == [0.5] * 4


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_gradients_at_any_scale_of_weights(scale):
    a, weights = jnp.array([1, np.nan, 3, 7]), scale * jnp.array([1.0, 0, 3, 0])
    in_a, in_weights = jax.grad(lambda a, w: average(a, weights=w), (0, 1))(a, weights)
    np.testing.assert_allclose(in_a, [0.25, 0, 0.75, 0], rtol=1e-6)
    np.testing.assert_allclose(in_weights * scale, [-0.375, 0, 0.125, 1.125], rtol=1e-5)


def test_second_derivatives_skip_masked_values():
    def mean(pair):
        return average(pair[0], weights=pair[1])

    masked = jax.hessian(mean)(jnp.array([[1, 3, np.nan], [1, 3, 0]]))
    plain = jax.hessian(lambda x: x[0] @ x[1] / x[1].sum())(jnp.array([[1.0, 3], [1, 3]]))
    assert np.isfinite(masked).all()
    np.testing.assert_allclose(masked[:, :2, :, :2], plain, atol=1e-6)


def test_mean_of_nothing_is_a_bad_value():
    with pytest.raises(ValueError, match=r"average.*sum to zero"):
        average(np.zeros((2, 0)), axis=1)
    assert np.isnan(jax.jit(average)(np.zeros(0)))


@pytest.mark.parametrize(
    ("a", "weights", "dtype"),
    [
        (np.uint8([250, 252]), np.uint8([200, 200]), np.float32),
        (np.float16([250, 252]), [True, True], np.float16),
        (np.float16([250, 252]), np.float32([1, 1]), np.float32),
        (251, None, np.float32),
    ],
)
def test_dtypes_promote_to_a_float(a, weights, dtype):
    result = average(a, weights=weights)
    assert (result.dtype, float(result)) == (dtype, 251)


def test_a_masked_mean_without_weight_leaves_the_gradient_finite():
    def mean_of_means(a, mask):
        return average(average(a, -1, mask), weights=mask.sum(-1))

    a, mask = jnp.array([[1.0, 3], [7, 7]]), jnp.array([[1.0, 1], [0, 0]])
    value, (in_a, in_mask) = jax.jit(jax.value_and_grad(mean_of_means, (0, 1)))(a, mask)
    assert (value, in_a.tolist()) == (2, [[0.5, 0.5], [0, 0]])
    assert in_mask.tolist() == [[-0.5, 0.5], [0, 0]]
