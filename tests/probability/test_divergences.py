import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from jaxdist import Categorical
from tests.probability.support import INF, floats, of_logits


def test_entropy_with_a_masked_class():
    value, gradient = jax.value_and_grad(lambda x: of_logits(x).entropy())(floats(0, 0, -INF))
    assert_allclose(value, np.log(2), rtol=1e-6)
    assert_allclose(gradient, 0, atol=1e-7)


def test_kl_divergence_with_masked_and_unlikely_classes():
    kl = jax.value_and_grad(lambda p, q: of_logits(p).kl_divergence(of_logits(q)))
    value, gradient = kl(floats(0, 0, -INF), floats(0, 1, -INF))
    assert_allclose(value, 0.1201145, rtol=1e-5)
    assert_allclose(gradient, [0.25, -0.25, 0], atol=1e-6)
    assert_allclose(kl(floats(0, 0), floats(0, -200))[0], 99.30685, rtol=1e-6)
    value, gradient = kl(floats(0, -200), floats(0, -INF))
    assert value == INF
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("p", "q"), [([0, 2], [0, 1.9999]), ([3, 0], [3, 1e-3]), ([0, 2], [0.2, 2])]
)
def test_kl_divergence_of_close_distributions(p, q):
    p, q = floats(*p), floats(*q)
    exact = special.rel_entr(special.softmax(np.float64(p)), special.softmax(np.float64(q))).sum()
    assert_allclose(of_logits(p).kl_divergence(of_logits(q)), exact, rtol=0.01)


@given(seed=st.integers(0, 2**31), digits=st.floats(0, 9))
def test_kl_divergence_is_never_negative(seed, digits):
    p, noise = np.random.default_rng(seed).normal(0, 3, (2, 64, 5)).astype(np.float32)
    assert (of_logits(p).kl_divergence(of_logits(p + noise * 10**-digits)) >= 0).all()


def test_where_keeps_a_padded_row_from_a_later_weight():
    rows, real = floats([0, 0], [-INF, -INF], [np.nan, INF]), np.array([True, False, False])
    other = Categorical(probs=[1, 3])

    def loss(weights, logits):
        p = Categorical(logits=logits)
        terms = [method(other, where=real) for method in (p.cross_entropy, p.kl_divergence)]
        return (weights[:, None] * jnp.stack([p.entropy(where=real), *terms])).sum()

    in_weights, in_logits = jax.jit(jax.grad(loss, (0, 1)))(np.ones(3, np.float32), rows)
    cross = -np.log([0.25, 0.75]).mean()
    assert_allclose(in_weights, [np.log(2), cross, cross - np.log(2)], rtol=1e-5)
    assert_allclose(in_logits, [[np.log(3) / 2, -np.log(3) / 2], [0, 0], [0, 0]], rtol=1e-5)
