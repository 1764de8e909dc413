"""The kernel that draws, against the XLA form and against exact integer arithmetic."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxdist import Categorical, multinomial
from jaxdist._probability.sampling.native import pick_by_counts
from tests.native.support import compiled_with

pytestmark = pytest.mark.sampled(2)

HOSTILE = np.float32([np.nan, np.inf, -np.inf, 3e38, -1, 1e-45, 0, -0.0])


def assert_same_draws(instruction_set, fn, *args):
    ours, xlas = (compiled_with(name, fn, *args)(*args) for name in (instruction_set, None))
    assert_array_equal(ours, xlas)


@pytest.mark.parametrize("size", [1, 2, 3, 17, 64, 1000])
def test_picks_match_integer_arithmetic(instruction_set, size):
    rng = np.random.default_rng(size)
    counts = rng.integers(1, 2**32 // size, (40, size), np.uint32)
    counts[:, :-1] *= rng.random((40, size - 1)) < 0.5
    counts = rng.permuted(counts, axis=-1)
    bits = rng.integers(0, 2**32, (40, 37), np.uint32)
    bits[:, :2] = 0, 2**32 - 1
    cumulative = counts.cumsum(-1, np.uint64)
    targets = bits * cumulative[:, -1:] >> np.uint64(32)
    expected = (cumulative[:, None] <= targets[..., None]).sum(-1)
    picks = compiled_with(instruction_set, pick_by_counts, counts, bits)(counts, bits)
    assert_array_equal(picks, expected)


@pytest.mark.parametrize(
    ("shape", "num_draws"), [((17,), 1), ((300, 50), 33), ((2, 9, 9000), 5), ((3, 500), 20_001)]
)
def test_a_seed_gives_the_draws_of_xla(instruction_set, shape, num_draws):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, shape).astype(np.float32)
    spoiled = rng.random(shape) < 0.5 / shape[-1]
    logits[spoiled] = rng.choice(HOSTILE, spoiled.sum())

    def draw(key, logits):
        return Categorical(logits=logits).sample(key, (num_draws,))

    assert_same_draws(instruction_set, draw, jax.random.key(1), logits)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_may_share_the_key_or_the_weights(instruction_set, in_axes):
    keys = jax.random.split(jax.random.key(2), 5)
    weights = np.random.default_rng(0).random((5, 3, 70), np.float32)
    args = [x[0] if axis is None else x for x, axis in zip((keys, weights), in_axes, strict=True)]
    draw = jax.vmap(lambda key, weights: multinomial(key, weights, 20), in_axes)
    assert_same_draws(instruction_set, draw, *args)
