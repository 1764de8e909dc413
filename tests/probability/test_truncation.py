import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxdist import Categorical


def kept_by_sorting(weights, top_k, top_p, min_p):
    descending = np.sort(weights)[::-1]
    descending = descending[descending >= descending[:top_k][-1]]
    cut = descending[np.searchsorted(descending.cumsum(), top_p * descending.sum())]
    return (weights >= max(cut, min_p * descending[0])) & (weights > 0)


@pytest.mark.parametrize("size", [7, 333])
@given(seed=st.integers(0, 2**31), levels=st.integers(1, 500), top_k=st.integers(1, 400))
def test_matches_a_sort_with_ties_and_masked_classes(size, seed, levels, top_k):
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, levels + 1, (4, size)).astype(np.float64) ** 2
    weights[:, 0] += 1
    top_k, top_p, min_p = 1 + top_k % (size + 2), rng.random(4), rng.random(4) ** 4
    kept = [
        kept_by_sorting(w, top_k, *cuts) for w, *cuts in zip(weights, top_p, min_p, strict=True)
    ]
    expected = weights * kept / (weights * kept).sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        logits = np.log(weights) - 5
    for distribution in (Categorical(probs=weights), Categorical(logits=logits)):
        result = distribution.truncate(top_k=top_k, top_p=top_p, min_p=min_p)
        assert_allclose(result.probs, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, 5),
        ({"top_k": 2}, 2),
        ({"top_k": 3}, 4),
        ({"top_k": 10**10}, 5),
        ({"top_p": 0}, 1),
        ({"top_p": 0.75}, 2),
        ({"top_p": 0.76}, 4),
        ({"top_p": 1}, 5),
        ({"min_p": 0}, 5),
        ({"min_p": 0.5}, 2),
        ({"min_p": 1}, 1),
        ({"top_k": 2, "top_p": 0.6}, 1),
    ],
)
def test_cuts_at_exact_boundaries(options, kept):
    truncated = Categorical(probs=[4, 2, 1, 1, 1e-30]).truncate(**options)
    assert_array_equal(np.isfinite(truncated.logits), np.arange(5) < kept)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32])
def test_top_k_orders_logits_whose_probabilities_underflow(dtype):
    logits = np.array([-300, 0.0, -200, -0.0, -np.inf, -400], dtype)
    for top_k, kept in [(1, [1, 3]), (3, [1, 2, 3]), (6, [0, 1, 2, 3, 5])]:
        truncated = Categorical(logits=logits).truncate(top_k=top_k)
        assert np.flatnonzero(jnp.isfinite(truncated.logits)).tolist() == kept


def test_one_row_against_several_cuts():
    truncated = Categorical(probs=[3, 1]).truncate(top_p=[0.5, 0.9])
    assert truncated.probs.tolist() == [[1, 0], [0.75, 0.25]]


def test_nothing_is_sorted():
    def truncate(logits):
        return Categorical(logits=logits).truncate(top_k=3, top_p=0.9, min_p=0.1)

    text = jax.jit(truncate).lower(np.zeros((2, 50), np.float32)).as_text()
    assert "while" in text
    assert "stablehlo.sort" not in text
