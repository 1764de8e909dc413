import doctest

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxdist import Categorical
from tests.probability.support import INF, floats, of_logits, of_probs

pytestmark = pytest.mark.sampled(2)


@jax.jit
def all_results(p, q):
    classes = jnp.arange(p.num_categories)[:, None]
    lookups = [method(classes).T for method in (p.log_prob, p.prob)]
    summaries = p.entropy(), p.cross_entropy(q), p.kl_divergence(q), p.mean(), p.variance()
    return p.logits, p.probs, *lookups, *summaries, p.mode()


@pytest.mark.parametrize(
    ("size", "dtype", "rtol"), [(6, np.float64, 1e-12), (2061, np.float32, 2e-5)]
)
@given(seed=st.integers(0, 2**31), spread=st.floats(0.1, 8))
def test_values_match_scipy(size, dtype, rtol, seed, spread):
    rng = np.random.default_rng(seed)
    logits, weights = rng.normal(50, spread, (3, size)), rng.lognormal(0, spread, (3, size))
    logits[:, 1], weights[:2, 1], weights[0, 2] = -INF, 0, 0
    logits, weights = logits.astype(dtype), weights.astype(dtype)
    from_logits = special.softmax(logits.astype(np.float64), -1)
    from_weights = weights / weights.sum(-1, np.float64, keepdims=True)
    with jax.enable_x64(dtype == np.float64), np.errstate(divide="ignore"):
        pairs = [(of_logits(logits), from_logits), (of_probs(weights), from_weights)]
        for (ours, p), (other, q) in (pairs, pairs[::-1]):
            mean = p @ np.arange(size)
            variance = (p * (np.arange(size) - mean[:, None]) ** 2).sum(-1)
            entropies = special.entr(p), -special.xlogy(p, q), special.rel_entr(p, q)
            expected = np.log(p), p, np.log(p), p, *(x.sum(-1) for x in entropies), mean, variance
            for got, wanted in zip(
                all_results(ours, other), [*expected, p.argmax(-1)], strict=True
            ):
                assert_allclose(got, wanted, rtol=rtol, atol=rtol / 10)


def exact_probs(x, from_logits):
    weights = [mpmath.exp(entry) if from_logits else entry for entry in x]
    return [weight / sum(weights) for weight in weights]


OTHER = [0.1, 0.2, 0.3, 0.4]
FORMULAS = {
    "log_prob": (lambda d: d.log_prob(1), lambda p: mpmath.log(p[1])),
    "prob": (lambda d: d.prob(2), lambda p: p[2]),
    "cdf": (lambda d: d.cdf(2), lambda p: sum(p[:3])),
    "variance": (
        lambda d: d.variance(),
        lambda p: mpmath.fdot(p, [0, 1, 4, 9]) - mpmath.fdot(p, range(4)) ** 2,
    ),
    "cross_entropy": (
        lambda d: d.cross_entropy(of_probs(OTHER)),
        lambda p: -mpmath.fdot(p, map(mpmath.log, OTHER)),
    ),
    "kl_divergence": (
        lambda d: of_probs([1, 1, 0, 0]).kl_divergence(d),
        lambda p: -mpmath.log(4 * p[0] * p[1]) / 2,
    ),
    "entropy": (lambda d: d.entropy(), lambda p: -sum(x * mpmath.log(x) for x in p if x)),
}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("from_logits", [True, False])
def test_two_derivatives_match_mpmath_beside_a_masked_class(from_logits):
    point = [0.3, 1.7, -INF if from_logits else 0.0, 0.9]

    def results(x):
        distribution = of_logits(x) if from_logits else of_probs(x)
        return jnp.stack([ours(distribution) for ours, _ in FORMULAS.values()])

    derivatives = jax.jit(lambda x: (jax.jacrev(results)(x), jax.hessian(results)(x)))
    gradients, hessians = jax.device_get(derivatives(np.array(point)))
    assert np.isfinite(hessians).all()
    for (name, (_, formula)), gradient, hessian in zip(
        FORMULAS.items(), gradients, hessians, strict=True
    ):

        def exact(*axes, formula=formula):
            orders = np.bincount(axes, minlength=4).tolist()
            return float(
                mpmath.diff(lambda *x: formula(exact_probs(x, from_logits)), point, orders)
            )

        # The entropy's slope at a probability of zero is infinite.
        axes = [0, 1, 3] if name == "entropy" and not from_logits else [0, 1, 2, 3]
        for i in axes:
            assert_allclose(gradient[i], exact(i), atol=1e-10, err_msg=name)
            assert_allclose(hessian[i][axes], [exact(i, j) for j in axes], atol=1e-9, err_msg=name)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
def test_probs_at_the_ends_of_their_dtype(dtype):
    info = jnp.finfo(dtype)
    least, most = float(info.smallest_subnormal), float(info.max)
    probs = np.array([[least, 3 * least], [most, most], [least, most]])
    distribution = of_probs(probs.astype(dtype))
    expected = np.log(probs / probs.sum(-1, keepdims=True))
    assert_allclose(np.float64(distribution.logits), expected, rtol=4 * float(info.eps), atol=1e-6)
    assert distribution.mode().tolist() == [1, 0, 1]
    assert distribution.truncate(top_k=1).probs.tolist() == [[0, 1], [0.5, 0.5], [0, 1]]


def test_the_most_negative_float_masks_like_minus_infinity():
    def loss(logits):
        distribution = of_logits(logits)
        return 100 * (distribution.entropy() + distribution.kl_divergence(of_logits(logits[::-1])))

    lowest = np.finfo(np.float32).min
    results = jax.jit(jax.vmap(jax.value_and_grad(loss)))(floats([0, lowest, 1], [0, -INF, 1]))
    for huge, infinite in results:
        assert_allclose(huge, infinite, equal_nan=False)


def test_a_bad_row_that_is_left_out_of_the_loss_leaves_the_gradient_finite():
    def loss(logits):
        distribution = of_logits(logits)
        per_row = distribution.log_prob(0) + distribution.entropy()
        return per_row[0]

    gradient = jax.jit(jax.grad(loss))(floats([0, 0], [-INF, -INF], [np.nan, 0]))
    assert_allclose(gradient, [[0.5, -0.5], [0, 0], [0, 0]], atol=1e-7)


@pytest.mark.parametrize(
    ("sample_shape", "shape"), [(None, ()), ([4, 5], (4, 5)), (np.int64(0), (0,))]
)
def test_sample_shape_comes_before_the_batch(sample_shape, shape):
    classes = np.arange(6).reshape(2, 3)
    drawn, log_prob = of_probs(np.eye(6)[classes]).sample_and_log_prob(
        jax.random.key(0), sample_shape
    )
    assert_array_equal(
        drawn, np.broadcast_to(classes, (*shape, 2, 3)).astype(np.int32), strict=True
    )
    assert_array_equal(log_prob, np.zeros((*shape, 2, 3), np.float32), strict=True)


@pytest.mark.parametrize("make", [of_logits, of_probs])
def test_passes_through_transformations(make):
    distribution = make(floats([1, 2, 3], [3, 2, 1]))
    rows = jax.vmap(lambda row: row)(distribution)
    carried, modes = jax.lax.scan(lambda c, row: (c.truncate(top_k=1), row.mode()), rows, rows)
    assert modes.tolist() == [2, 0]
    assert carried.probs.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert jax.eval_shape(lambda d: d, distribution).batch_shape == (2,)
    assert jax.tree.leaves(jax.tree.map(lambda _: "anything", distribution)) == ["anything"]


def test_is_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        of_probs([1, 3]).probs = [1, 1]


def test_the_examples_in_its_docstrings():
    """pytest misses them, because the class names `jaxdist` as its module."""
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(Categorical, module=False, globs={}):
        runner.run(example)
    assert runner.tries > 5
    assert not runner.failures


def test_repr():
    distribution = of_logits(np.zeros((2, 3), np.float16))
    assert (
        repr(distribution)
        == "Categorical(logits=float16[2, 3], batch_shape=(2,), num_categories=3)"
    )
    assert repr(jax.tree.map(lambda _: 0, distribution)) == "Categorical(logits=0)"


def test_debug_nans_raises_no_false_alarm_without_jit():
    with jax.debug_nans(True), jax.disable_jit():
        assert_allclose(of_logits(jnp.ones(4)).entropy(), np.log(4), rtol=1e-6)
        padded = Categorical(logits=floats([0, 0], [-INF, -INF]), validate=False)
        assert_allclose(padded.log_prob(0, where=[True, False]), [-np.log(2), 0], rtol=1e-6)


def test_settings_given_as_numbers_pass_the_transfer_guard():
    distribution = of_logits(floats(0, 1, 2))
    with jax.transfer_guard("disallow"):
        mode = distribution.temper(0.7).truncate(top_k=2, top_p=0.9, min_p=0.1).mode()
    assert mode == 2


def test_without_validation_concrete_bad_values_mark_their_rows():
    unchecked = Categorical(probs=floats([1, 3], [1, -1]), validate=False)
    assert_array_equal(unchecked.probs, [[0.25, 0.75], [np.nan, np.nan]])
    assert unchecked.sample(jax.random.key(0))[1] == -1
    unchecked = jax.jit(lambda d: d)(Categorical(probs=floats([1, 3], [1, 3]), validate=False))
    for derived in (
        unchecked.temper([1, -1]),
        unchecked.temper(1).truncate(top_k=[1, -2]),
        unchecked.truncate(top_p=[1, 2]),
    ):
        assert derived.mode().tolist() == [1, -1]


@pytest.mark.once
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("soft", [False, True], ids=["log_prob", "cross_entropy"])
@pytest.mark.usefixtures("optimized")
def test_the_gradient_behind_a_matmul_needs_no_more_memory_than_optax(dtype, soft):
    def ours(logits, target):
        q = of_logits(logits)
        return of_probs(target).cross_entropy(q) if soft else -q.log_prob(target)

    def memory(loss):
        step = jax.value_and_grad(lambda h, w, target: loss(h @ w, target).mean(), (0, 1))
        target = ((1024, 32768), dtype) if soft else ((1024,), np.int32)
        args = [((1024, 512), dtype), ((512, 32768), dtype), target]
        with jax.numpy_dtype_promotion("standard"):
            lowered = jax.jit(step).lower(*(jax.ShapeDtypeStruct(*arg) for arg in args))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    theirs = (
        optax.softmax_cross_entropy if soft else optax.softmax_cross_entropy_with_integer_labels
    )
    assert memory(ours) <= memory(theirs)


@pytest.mark.once
def test_an_index_picks_from_the_batch():
    weights = np.random.default_rng(0).random((2, 3, 4), np.float32)
    batch, numbers = Categorical(probs=weights), np.arange(6).reshape(2, 3)
    probs = (weights / weights.sum(-1, keepdims=True)).reshape(6, 4)
    for index in [1, (0, -1), np.s_[..., 1], np.s_[:, None, ::2], [1, 0], numbers > 3, ...]:
        assert_allclose(batch[index].probs, probs[numbers[index]], rtol=1e-6)
    assert_allclose(jax.jit(lambda batch, i: batch[i].probs)(batch, 1), probs[3:], rtol=1e-6)
    assert [row.batch_shape for row in batch] == [(3,), (3,)]
    assert (batch.event_shape, batch.dtype) == ((), batch.sample(jax.random.key(0)).dtype)
    with pytest.raises(IndexError, match=r"batch shape \(2, 3\)"):
        batch[0, 0, 0]
