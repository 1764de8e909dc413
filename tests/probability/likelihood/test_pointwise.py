import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxdist import Categorical
from tests.devices import make_mesh
from tests.probability.support import INF, floats, of_logits, of_probs


def test_log_prob_with_a_zero_probability():
    log_prob = jax.value_and_grad(lambda probs, value: of_probs(probs).log_prob(value))
    value, gradient = log_prob(floats(0.5, 0.5, 0), 2)
    assert value == -INF
    assert np.isfinite(gradient).all()
    assert_allclose(log_prob(floats(0.5, 0.5, 0), 0)[1], [1, -1, -1], rtol=1e-6)


@pytest.mark.parametrize("labels", [[-1, 3], [-1, 3, -3, 2**31 - 1]])
def test_outside_the_classes_log_prob_is_minus_infinity_with_zero_gradient(labels):
    values, pullback = jax.vjp(lambda x: of_logits(x).log_prob(labels), floats(1, 2, 3))
    assert_array_equal(values, -INF)
    assert_array_equal(pullback(jnp.ones(len(labels)))[0], 0)


def test_float_values_are_truncated_towards_zero():
    distribution = of_probs([0.2, 0.3, 0.5])
    values = [-INF, -1, -0.5, 1.7, 2.9, 9, 1e30, np.nan]
    probs = np.array([0, 0, 0.2, 0.3, 0.5, 0, 0, np.nan])
    assert_allclose(distribution.prob(values), probs, rtol=1e-6)
    assert_allclose(np.exp(distribution.log_prob(values)), probs, rtol=1e-6)
    assert_allclose(distribution.cdf(values), [0, 0, 0.2, 0.5, 1, 1, 1, np.nan], rtol=1e-6)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "value", [np.uint8(200), np.uint32(2**32 - 1), np.int64(2**32), np.int8(-1)]
)
def test_integer_values_do_not_wrap_around(value):
    assert of_probs(np.ones(300)).prob(value) == (1 / 300 if value == np.uint8(200) else 0)


def test_one_class():
    assert of_logits([7.0]).log_prob(0) == 0
    assert of_probs([7.0]).log_prob(0) == 0


def test_quantile_skips_masked_classes():
    assert of_probs([0.2, 0.3, 0.5]).quantile([0, 0.2, 0.5, 0.6, 1]).tolist() == [0, 0, 1, 2, 2]
    assert of_probs([0, 1, 0, 1, 1e-20, 0]).quantile([0, 0.5, 0.6, 1]).tolist() == [1, 1, 3, 4]
    traced = jax.jit(of_probs([1, 1]).quantile)
    assert traced(floats(-0.1, 0.7, 1.1, np.nan)).tolist() == [-1, 1, -1, -1]


@pytest.mark.usefixtures("optimized")
@given(st.integers(0, 2**31))
def test_cdf_is_steady_and_quantile_inverts_it(seed):
    rng = np.random.default_rng(seed)
    probs = rng.uniform(0.1, 1, 5000) * (rng.random(5000) < 0.2)
    distribution, classes = of_probs(probs), np.arange(5000)
    cdf = np.asarray(distribution.cdf(classes))
    assert_allclose(cdf, probs.cumsum() / probs.sum(), atol=1e-6)
    assert_array_equal(np.diff(cdf, prepend=0) > 0, probs > 0)
    assert np.diff(cdf).min() == 0
    assert_array_equal(np.asarray(distribution.quantile(cdf))[probs > 0], classes[probs > 0])


def test_values_broadcast_against_the_batch():
    logits = np.random.default_rng(0).normal(size=(2, 1, 5))
    values = np.array([[[4, 0, 2]], [[1, 1, 3]], [[0, 2, 4]], [[3, 3, 3]]])
    expected = special.log_softmax(logits, -1)[np.arange(2)[:, None], 0, values]
    assert_allclose(of_logits(logits).log_prob(values), expected, rtol=1e-5)


@pytest.mark.parametrize("make", [of_logits, of_probs])
def test_the_gradient_of_many_labels_is_summed_in_float32(make):
    labels = np.repeat([0, 1], [5001, 5000])  # float16 cannot count past 2048
    gradient = jax.grad(lambda x: make(x).log_prob(labels).sum())(np.ones(2, np.float16))
    assert_allclose(gradient, [0.5, -0.5], atol=1e-3)


@pytest.mark.once
def test_log_prob_needs_no_array_of_values_times_classes():
    gradient = jax.jit(jax.grad(lambda x, values: of_logits(x).log_prob(values).sum()))
    compiled = gradient.lower(np.zeros(10**4, np.float32), np.zeros(10**4, np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10**6


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("size", [64, 4100])
def test_log_prob_leaves_a_sharded_class_axis_where_it_is(axis_type, size):
    mesh = make_mesh((2, 4), ("batch", "classes"), axis_types=(axis_type,) * 2)
    logits = np.random.default_rng(0).normal(size=(4, size)).astype(np.float32)
    labels = np.array([0, size - 1, size // 2, 5], np.int32)
    specs = PartitionSpec("batch", "classes"), PartitionSpec("batch")
    args = jax.device_put([logits, labels], [NamedSharding(mesh, spec) for spec in specs])
    with jax.set_mesh(mesh):
        loss = jax.jit(jax.value_and_grad(lambda x, y: of_logits(x).log_prob(y).sum()))
        compiled = loss.lower(*args).compile()
        value, gradient = compiled(*args)
    assert not re.search("all-gather|all-to-all", compiled.as_text())
    moved = re.findall(r"\[\d+,(\d+)\]\S* (?:all-reduce|collective-permute)\(", compiled.as_text())
    assert max(map(int, moved), default=0) < size / 16
    assert gradient.sharding.is_equivalent_to(args[0].sharding, 2)
    assert_allclose(value, special.log_softmax(logits, -1)[range(4), labels].sum(), rtol=1e-5)
    assert_allclose(gradient, np.eye(size)[labels] - special.softmax(logits, -1), atol=1e-6)


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_where_false_gives_zero_whatever_the_value_or_the_row_holds(kind):
    rows, labels = floats([1, 1], [1, 1], [np.nan, 1], [-INF, -INF]), np.array([0, -100, 0, 1])

    def loss(rows, scale):
        distribution = Categorical(**{kind: rows})
        values = distribution.log_prob(labels, where=[True, False, False, False])
        return (scale * values).sum(), values

    (in_rows, in_scale), values = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(rows, 2.0)
    assert_allclose(values, [-np.log(2), 0, 0, 0], rtol=1e-6)
    assert_allclose(in_rows, [[1, -1], [0, 0], [0, 0], [0, 0]], rtol=1e-6)
    assert_allclose(in_scale, -np.log(2), rtol=1e-6)
