import jax
import numpy as np
from scipy import stats

SIGNIFICANCE = 1e-4


def key(seed=0):
    return jax.random.key(seed)


def p_value(outcomes, probs):
    """Return the chi-square test's p-value, having checked that nothing impossible was drawn."""
    counts = np.bincount(np.ravel(outcomes), minlength=len(probs))
    expected = np.asarray(probs, np.float64) / np.sum(probs) * counts.sum()
    assert counts.shape == expected.shape
    assert not counts[expected == 0].any()
    return stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue
