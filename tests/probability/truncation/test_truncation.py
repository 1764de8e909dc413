import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxdist import Categorical
from jaxdist._probability.truncation.primitives import keep_largest


def kept_by_sorting(logits, temperature, top_k, top_p, min_p, keep_ties):
    """Return the probabilities that are left of one row, by a stable sort in float64."""
    order = np.argsort(-logits, kind="stable")
    descending = logits[order]
    if temperature == 0:
        return np.eye(len(logits))[order[0]]
    weights = np.exp((descending - descending[0]) / temperature)

    def cut_after(last):
        weights[descending < descending[last] if keep_ties else slice(last + 1, None)] = 0

    cut_after(min(top_k, len(logits)) - 1)
    if top_p < 1:
        cut_after(np.searchsorted(weights.cumsum(), top_p * weights.sum()))
    weights[weights < min_p] = 0
    return (weights / weights.sum())[np.argsort(order)]


@functools.partial(jax.jit, static_argnames="keep_ties")
def decode(logits, temperature, top_k, top_p, min_p, keep_ties):
    tempered = Categorical(logits=logits).temper(temperature)
    return tempered.truncate(top_k=top_k, top_p=top_p, min_p=min_p, keep_ties=keep_ties).probs


@pytest.mark.parametrize("keep_ties", [True, False])
@pytest.mark.parametrize(("size", "dtype"), [(7, jnp.float32), (333, jnp.bfloat16)])
@given(seed=st.integers(0, 2**31), levels=st.integers(1, 200))
def test_every_mix_of_settings_matches_a_sort(size, dtype, keep_ties, seed, levels):
    rng = np.random.default_rng(seed)
    logits = rng.integers(0, levels + 1, (32, size)) * (8 / levels)
    logits[:, 1:][rng.random((32, size - 1)) < 0.2] = -np.inf
    logits = logits.astype(dtype)
    # Each of the first 16 rows has its own choice of settings that are off.
    on = (np.arange(32) >> np.arange(4)[:, None] & 1).astype(bool) | (np.arange(32) >= 16)
    temperature = np.float32(np.where(on[0], rng.uniform(0.3, 3, 32), 1) * (np.arange(32) < 30))
    top_k = np.int32(np.where(on[1], rng.integers(1, size + 2, 32), size))
    top_p = np.float32(np.where(on[2], rng.random(32), 1))
    min_p = np.float32(np.where(on[3], rng.random(32) ** 4, 0))
    settings = temperature, top_k, top_p, min_p
    rows = zip(np.float64(logits), *settings, strict=True)
    expected = np.array([kept_by_sorting(*row, keep_ties) for row in rows])
    probs = decode(logits, *settings, keep_ties)
    assert probs.dtype == dtype
    assert_array_equal(probs > 0, expected > 0)
    assert_allclose(np.float64(probs), expected, rtol=max(1e-5, float(jnp.finfo(dtype).eps)))


@pytest.mark.parametrize("keep_ties", [True, False])
@given(seed=st.integers(0, 2**31), levels=st.integers(1, 50))
def test_weights_are_cut_as_a_sort_cuts_them(keep_ties, seed, levels):
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, levels + 1, (4, 41)) ** 2 + np.eye(1, 41)
    cuts = {"top_k": rng.integers(1, 43, 4), "top_p": rng.random(4), "min_p": rng.random(4) ** 4}
    with np.errstate(divide="ignore"):
        rows = zip(np.log(weights), np.ones(4), *cuts.values(), strict=True)
    expected = [kept_by_sorting(*row, keep_ties) for row in rows]
    result = Categorical(probs=weights).truncate(**cuts, keep_ties=keep_ties)
    assert_allclose(result.probs, expected, rtol=1e-5)


@pytest.mark.parametrize("by_mass", [True, False])
def test_the_default_lowering_keeps_what_this_platforms_does(by_mass):
    values = np.random.default_rng(0).integers(0, 9, (50, 20)).astype(np.float32)
    wanted = np.arange(1, 51, dtype=np.float32 if by_mass else np.int32)[:, None]
    default, ours = (
        jax.jit(functools.partial(keep, by_mass=by_mass, keep_ties=False))(values, wanted)
        for keep in (keep_largest.lowerings.default, keep_largest)
    )
    assert_array_equal(default, ours)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, 5),
        ({"top_k": 2}, 2),
        ({"top_k": 3}, 4),
        ({"top_k": 3, "keep_ties": False}, 3),
        ({"top_k": np.array(2**32 - 1, np.uint32)}, 5),
        ({"top_p": 0.76, "keep_ties": False}, 3),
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
    assert Categorical(probs=[3, 1]).truncate(top_k=[1, 2]).probs.tolist() == [[1, 0], [0.75, 0.25]]


def test_top_k_may_be_a_symbolic_size():
    def keep_half(logits):
        return Categorical(logits=logits).truncate(top_k=logits.shape[0] // 2).probs > 0

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * n"), np.float32)
    exported = jax.export.export(jax.jit(keep_half))(spec)
    assert exported.call(np.float32([3, 0, 1, 2])).tolist() == [True, False, False, True]


def test_nothing_is_sorted():
    def truncate(logits):
        return Categorical(logits=logits).truncate(top_k=3, top_p=0.9, min_p=0.1)

    text = jax.jit(truncate).lower(np.zeros((2, 50), np.float32)).as_text()
    assert "stablehlo.sort" not in text


def test_a_top_k_of_0_or_minus_1_cuts_nothing():
    def kept(top_k):
        return Categorical(logits=[1.0, 3.0, 2.0]).truncate(top_k=top_k).probs > 0

    expected = [[True] * 3, [True] * 3, [False, True, True]]
    top_k = np.array([0, -1, 2])
    assert kept(top_k).tolist() == jax.jit(kept)(top_k).tolist() == expected
    assert [kept(k).tolist() for k in (0, -1, 2)] == expected
    assert kept(np.uint8([0, 255, 2])).tolist() == expected
