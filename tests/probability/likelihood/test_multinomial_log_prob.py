import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from jaxdist import multinomial, multinomial_log_prob
from tests.probability.sampling.support import SIGNIFICANCE, key, p_value

INF = np.inf


def one_at_a_time(draws, logits):
    """Return the log-probabilities without replacement, and the gradient of their sum."""
    left, values, gradient = np.float64(logits), [], np.zeros(len(logits))
    for drawn in draws:
        values.append(special.log_softmax(left)[drawn])
        gradient += np.eye(len(left))[drawn] - special.softmax(left)
        left[drawn] = -INF
    return values, gradient


def of_logits(draws, logits):
    return multinomial_log_prob(draws, logits, replacement=False, from_logits=True)


@jax.jit
def with_gradient(draws, logits):
    return of_logits(draws, logits), jax.grad(lambda x: of_logits(draws, x).sum())(logits)


@pytest.mark.parametrize("count", [3, 9])
@given(seed=st.integers(0, 2**31), spread=st.sampled_from([0.1, 3, 100, 1e6]))
def test_rankings_match_float64_at_any_spread(count, seed, spread):
    rng = np.random.default_rng(seed)
    logits = np.float32([*rng.normal(0, spread, 9), -INF])
    draws = np.int32(np.argsort(-logits[:9]) if seed % 2 else rng.permutation(9))[:count]
    for got, wanted in zip(with_gradient(draws, logits), one_at_a_time(draws, logits), strict=True):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


def test_equal_classes_far_below_a_heavy_one():
    expected = -np.log([1, 3, 2])
    assert_allclose(of_logits([0, 1, 2], [0, -1e9, -1e9, -1e9]), expected, atol=1e-6)
    found = multinomial_log_prob([0, 1, 2], [1e38, 1e-40, 1e-40, 1e-40], replacement=False)
    assert_allclose(found, expected, atol=1e-6)


def test_it_is_the_distribution_that_multinomial_draws_from():
    weights, triples = np.float32([3, 1, 0, 2, 5]), list(itertools.product(range(5), repeat=3))
    probs = np.exp(multinomial_log_prob(triples, weights, replacement=False).sum(-1))
    assert_allclose(probs.sum(), 1, rtol=1e-5)
    drawn = np.asarray(multinomial(key(), np.tile(weights, (4000, 1)), 3, replacement=False))
    assert p_value(drawn @ [25, 5, 1], probs) > SIGNIFICANCE


def test_a_draw_that_cannot_happen_is_minus_infinity_and_takes_nothing_away():
    draws, logits = np.int32([0, 0, -1, 2, 9, 1, 3, 3]), np.float32([0, 0, -INF, 0])
    values, gradient = with_gradient(draws, logits)
    assert_allclose(np.exp(values), [1 / 3, 0, 0, 0, 0, 1 / 2, 1, 0], rtol=1e-6)
    assert_allclose(gradient, one_at_a_time([0, 1, 3], logits)[1], atol=1e-6)


def test_with_replacement_each_draw_stands_alone():
    found = multinomial_log_prob([[1, 1, 0], [2, 0, -1]], [[1, 3, 0], [1, 1, 2]])
    assert_allclose(np.exp(found), [[0.75, 0.75, 0.25], [0.5, 0.25, 0]], rtol=1e-6)


@pytest.mark.once
@pytest.mark.parametrize("replacement", [True, False])
def test_memory_is_linear_in_draws_plus_classes(replacement):
    def total(weights, draws):
        return multinomial_log_prob(draws, weights, replacement=replacement).sum()

    lowered = jax.jit(jax.grad(total)).lower(jnp.ones(4096), jnp.arange(4096))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 100 * 4096
