import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxdist import multinomial
from tests.probability.sampling.support import SIGNIFICANCE, key, p_value

SCHEMES = ["stratified", "systematic"]
WEIGHTS = np.float32([3, 0, 1, 7, 2, 5, 0])


def counts_of(drawn, size):
    return np.array([np.bincount(row, minlength=size) for row in np.atleast_2d(drawn)])


def draw_threes(scheme):
    return np.asarray(multinomial(key(), np.tile(WEIGHTS, (8000, 1)), 3, scheme=scheme))


def triple_probs(scheme):
    """Return the probability of each triple. Each third of the weight of 18 has 6 whole units."""
    units = np.repeat(np.arange(7), WEIGHTS.astype(int)).reshape(3, 6)
    triples = units if scheme == "systematic" else np.reshape(np.meshgrid(*units), (3, -1))
    return np.bincount([49, 7, 1] @ triples, minlength=7**3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_whole_sets_of_draws_follow_the_scheme(scheme):
    assert p_value(draw_threes(scheme) @ [49, 7, 1], triple_probs(scheme)) > SIGNIFICANCE


def test_that_test_tells_the_schemes_apart():
    triples = draw_threes("systematic") @ [49, 7, 1]
    assert p_value(triples, triple_probs("stratified")) < SIGNIFICANCE


@pytest.mark.parametrize(("size", "draws"), [(7, 1000), (3000, 37), (500, 500)])
@given(seed=st.integers(0, 2**31), spread=st.floats(0, 8), scale=st.integers(-25, 15))
def test_systematic_counts_lie_between_floor_and_ceiling(size, draws, seed, spread, scale):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, spread, (4, size)) * (rng.random((4, size)) < 0.7) + np.eye(1, size)
    weights = np.float32(weights * 10.0**scale)
    expected = draws * (weights / weights.sum(-1, np.float64, keepdims=True))
    drawn = np.asarray(multinomial(key(seed), weights, draws, scheme="systematic"))
    counts = counts_of(drawn, size)
    assert np.all(
        (np.floor(expected + 1e-9) <= counts)
        & (counts <= np.ceil(expected - 1e-9 * (expected > 0.5)))
    )
    assert np.all(np.diff(drawn) >= 0)


@pytest.mark.usefixtures("optimized")
def test_the_bounds_hold_for_a_million_particles():
    size = 10**6 + 3
    assert_array_equal(
        multinomial(key(), np.full(size, 0.1), size, scheme="systematic"), range(size)
    )
    weights = np.random.default_rng(0).lognormal(0, 2, size).astype(np.float32)
    counts = counts_of(multinomial(key(), weights, size, scheme="systematic"), size)
    assert np.abs(counts - size * (weights / weights.sum(dtype=np.float64))).max() < 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equal_logits_give_each_class_once_when_stratified(dtype):
    with jax.enable_x64(dtype == np.float64):
        logits = np.full(999, -1e4, dtype)
        drawn = multinomial(key(), logits, 999, from_logits=True, scheme="stratified")
    assert_array_equal(drawn, range(999))
