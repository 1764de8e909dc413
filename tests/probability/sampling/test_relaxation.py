import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from tests.probability.support import INF, floats, of_logits, of_probs


def test_relaxed_samples_follow_the_concrete_distribution():
    draws = of_probs([3, 0, 1]).relaxed_sample(jax.random.key(0), 0.7, 5000)
    assert_allclose(draws.sum(-1), 1, rtol=1e-6)
    assert_array_equal(draws[:, 1], 0)
    # Between two classes, the log-odds are logistic around log 3, divided by the temperature.
    log_odds = np.log(draws[:, 0] / draws[:, 2])
    assert stats.kstest(log_odds, stats.logistic(np.log(3) / 0.7, 1 / 0.7).cdf).pvalue > 1e-3


@pytest.mark.parametrize("temperature", [0.5, 1e-30])
def test_hard_samples_are_one_hot_with_the_soft_gradient(temperature):
    def draw(hard):
        def relaxed(logits, temperature):
            return of_logits(logits).relaxed_sample(jax.random.key(0), temperature, 50, hard=hard)

        values, pullback = jax.vjp(relaxed, floats(0, 1, -INF, -3e38), temperature)
        return values, pullback(np.tile(floats(1, 2, 3, 4), (50, 1)))

    (soft, soft_gradients), (hard, hard_gradients) = draw(False), draw(True)
    assert_array_equal(hard, np.eye(4)[soft.argmax(-1)])
    for got, wanted in zip(hard_gradients, soft_gradients, strict=True):
        assert_allclose(got, wanted, rtol=1e-6, equal_nan=False)
