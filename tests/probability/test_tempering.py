import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxdist import Categorical, multinomial

KEY = np.uint32([0, 1])


@pytest.mark.parametrize(("size", "dtype"), [(100, jnp.float32), (2100, jnp.bfloat16)])
@pytest.mark.usefixtures("optimized")
def test_logits_that_the_caller_scales_under_jit(size, dtype):
    """XLA may fuse the caller's product into `logit - peak`, or skip its rounding in one place."""
    z = np.random.default_rng(0).normal(0, 5, (64, size)).clip(max=15)
    best = np.arange(64, dtype=np.int32)
    z[best, best] = np.linspace(16, 20, 64)

    @jax.jit
    def results(z, t):
        d = Categorical(logits=z / t)
        certain = d.prob(best), d.probs.max(-1), jnp.exp(d.log_prob(best)), jnp.exp(d.entropy())
        first = multinomial(KEY, z / t, 2, replacement=False, from_logits=True)[:, 0]
        return certain, (d.sample(KEY), d.truncate(top_p=0.9, min_p=1).mode(), first)

    for t in (1e-6, 1e-10):
        certain, classes = results(z.astype(dtype), dtype(t))
        assert_array_equal(np.float32(certain), 1)
        assert_array_equal(classes, [best] * 3)


@pytest.mark.usefixtures("optimized")
def test_a_draw_from_three_logits_over_a_tiny_temperature():
    draw = jax.jit(lambda z, t: Categorical(logits=z / t).sample(KEY))
    assert draw(np.float32([1.3, 7.7, 2.9]), np.float32(1e-10)) == 1


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_temper_raises_the_probabilities_to_a_power(kind):
    weights, t = np.array([3, 0, 5, 5, 1.0]), np.array([1e-30, 0.1, 1, 7, np.inf])
    with np.errstate(divide="ignore"):
        given = np.log(weights) if kind == "logits" else weights
    expected = (weights / 5) ** (1 / t[:, None]) * (weights > 0)
    tempered = Categorical(**{kind: given}).temper(np.append(t, 0))
    assert_allclose(tempered.probs[:-1], expected / expected.sum(-1, keepdims=True), rtol=1e-5)
    assert tempered.probs[-1].tolist() == [0, 0, 1, 0, 0]


def test_a_narrow_dtype_is_kept_for_results_and_makes_no_new_ties():
    logits = jnp.array([12, 5, 5.03125, 5.0625, 5.09375], jnp.bfloat16)
    tempered = jax.jit(lambda d: d.temper(0.35).temper(2))(Categorical(logits=logits))
    kept = tempered.truncate(top_k=4)
    assert kept.logits.dtype == kept.log_prob(0).dtype == kept.entropy().dtype == jnp.bfloat16
    assert jnp.isfinite(kept.logits).tolist() == [True, False, True, True, True]


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("differentiate", [jax.jacrev, jax.jacfwd])
def test_the_gradient_in_the_temperature_is_finite_beside_masked_classes(mask, differentiate):
    z, t = np.array([0.5, -1, 2]), np.float32([0.5, 1, 3, 1e-30, 0])

    def log_prob(t):
        return Categorical(logits=np.append(z, mask)).temper(t).log_prob(2).sum()

    means = special.softmax(z / t[:3, None], -1) @ z
    expected = [*((means - z[2]) / t[:3] ** 2), 0, 0]
    assert_allclose(differentiate(log_prob)(t), expected, rtol=1e-5)
