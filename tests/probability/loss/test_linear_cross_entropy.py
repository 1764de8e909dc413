import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import shape_poly
from jaxdist import linear_cross_entropy
from tests.devices import make_mesh

pytestmark = pytest.mark.sampled(2)

IGNORED = -100


def draw_inputs(size, batch=(2, 4), features=5, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    hidden, kernel = rng.normal(size=(*batch, features)), rng.normal(size=(features, size))
    bias, labels = rng.normal(size=size), rng.integers(size, size=batch, dtype=np.int32)
    labels.flat[:2] = IGNORED, size - 1
    bias[~np.isin(np.arange(size), labels) & (rng.random(size) < 0.2)] = -np.inf
    arrays = [x.astype(dtype) for x in (hidden, kernel, bias)]
    return *arrays, labels, rng.uniform(0.5, 2, batch).astype(np.float32)


def in_float64(hidden, kernel, bias, labels, cotangent, smoothing=0.1, z_loss=0.01):
    """Return the losses, and the gradients in the first three arguments, from whole logits."""
    hidden, kernel, bias = (np.float64(x) for x in (hidden, kernel, bias))
    z, possible, counted = hidden @ kernel + bias, bias > -np.inf, labels != IGNORED
    lse = special.logsumexp(z, -1)
    is_label = np.arange(len(bias)) == labels[..., None]
    target = (1 - smoothing) * is_label + smoothing * possible / possible.sum()
    losses = lse - (target * np.where(possible, z, 0)).sum(-1) + z_loss * lse**2
    dz = (1 + 2 * z_loss * lse[..., None]) * special.softmax(z, -1) - target
    dz = (dz * (counted * cotangent)[..., None]).reshape(-1, len(bias))
    in_hidden = (dz @ kernel.T).reshape(hidden.shape)
    return losses * counted, in_hidden, hidden.reshape(len(dz), -1).T @ dz, dz.sum(0)


def loss(hidden, kernel, bias, labels, smoothing=0.1, z_loss=0.01):
    options = {"ignore_index": IGNORED, "label_smoothing": smoothing, "z_loss": z_loss}
    return linear_cross_entropy(hidden, kernel, labels, bias=bias, **options)


def with_gradients(hidden, kernel, bias, labels, cotangent, *options, fn=loss):
    losses, pullback = jax.vjp(lambda *arrays: fn(*arrays, labels, *options), hidden, kernel, bias)
    return losses, *pullback(cotangent.astype(losses.dtype))


jitted = jax.jit(with_gradients)


def assert_close(actual, expected, tolerance=1e-5):
    for got, wanted in zip(actual, expected, strict=True):
        assert_allclose(np.float64(got), wanted, atol=tolerance * max(1, np.abs(wanted).max()))


@pytest.mark.parametrize("size", [1, 67, 200, 8256])  # one section, and several; chunks overlap
@given(seed=st.integers(0, 2**31), smoothing=st.floats(0, 1), z_loss=st.floats(0, 0.1))
def test_losses_and_gradients_match_float64(size, seed, smoothing, z_loss):
    args = *draw_inputs(size, seed=seed), smoothing, z_loss
    assert_close(jitted(*args), in_float64(*args))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(jnp.bfloat16, 1e-2), (jnp.float16, 1e-3), (jnp.float64, 1e-12)]
)
def test_other_dtypes_sum_in_at_least_float32(dtype, tolerance):
    args = draw_inputs(200, dtype=dtype)
    with jax.enable_x64(dtype == jnp.float64):
        losses, *gradients = jitted(*args)
    expected = in_float64(*args)
    assert losses.dtype == (np.float64 if dtype == jnp.float64 else np.float32)
    assert [x.dtype for x in gradients] == [dtype] * 3
    assert_close([losses], expected[:1], min(tolerance, 1e-5))
    assert_close(gradients, expected[1:], tolerance)


def test_defaults_and_mixed_dtypes():
    hidden, kernel, _, labels, ones = draw_inputs(67)
    hidden, labels = hidden.astype(jnp.bfloat16), np.uint8(labels.clip(0))
    expected = in_float64(hidden, kernel, np.zeros(67), np.int32(labels), ones, 0, 0)[0]
    assert_close([linear_cross_entropy(hidden, kernel, labels, ignore_index=IGNORED)], [expected])


def test_huge_logits_lose_nothing():
    losses = linear_cross_entropy([[1e4], [-1e30]], [[1e3, 1e3, 1e3]], [0, 2])
    assert_allclose(losses, np.log(3), rtol=1e-6)


def test_a_masked_label_is_infinite_unless_smoothing_gives_it_no_weight():
    args = np.ones((2, 1)), np.ones((1, 3)), np.array([0, -np.inf, 0]), np.array([1, 0]), np.ones(2)
    losses, *gradients = jitted(*args, 0.1, 0.0)
    assert_allclose(losses, [np.inf, np.log(2)], rtol=1e-6)
    assert all(np.isfinite(x).all() for x in gradients)
    assert_allclose(jitted(*args, 1.0, 0.0)[0], np.log(2), rtol=1e-6)
    assert np.isnan(jitted(*args, 1.5, 0.0)[0]).all()


def test_the_coefficients_have_gradients():
    hidden, kernel, bias, labels, _ = args = draw_inputs(67)
    slopes = jax.grad(lambda *c: loss(hidden, kernel, bias, labels, *c).sum(), (0, 1))(0.3, 0.1)
    origin, *corners = (in_float64(*args, *c)[0].sum() for c in [(0, 0), (1, 0), (0, 1)])
    assert_allclose(slopes, np.array(corners) - origin, rtol=1e-4)


def test_eager_errors_name_the_row():
    with pytest.raises(ValueError, match=r"`labels\[1\]` is -100.*ignore_index"):
        linear_cross_entropy(np.ones((2, 1)), np.ones((1, 3)), [0, IGNORED])
    with pytest.raises(ValueError, match=r"logits of `hidden\[0\]`"):
        linear_cross_entropy(np.ones((2, 1)), [[0, np.nan, 0]], [0, 0])


def test_an_eager_gradient_explains_a_bad_label_too():
    with pytest.raises(ValueError, match=r"`labels\[1\]` is -100"):
        jax.grad(lambda x: linear_cross_entropy(x, np.ones((1, 3)), [0, IGNORED]).sum())(
            jnp.ones((2, 1))
        )


def test_logits_that_overflow_show_in_the_gradient_only_if_they_are_used():
    hidden, kernel, bias, labels, weights = draw_inputs(67)
    weights[1, 1] = 0
    expected = in_float64(hidden, kernel, bias, labels, weights)[1:]
    hidden[1, 1] = 3e38
    losses, *gradients = jitted(hidden, kernel, bias, labels, weights)
    assert np.argwhere(np.isnan(losses)).tolist() == [[1, 1]]
    assert_close(gradients, expected)
    _, in_hidden, in_kernel, _ = jitted(hidden, kernel, bias, labels, weights + 1)
    assert np.argwhere(np.isnan(in_hidden).any(-1)).tolist() == [[1, 1]]
    assert np.isnan(in_kernel).any()


def capped_in_float64(hidden, kernel, bias, cap, labels):
    z = hidden @ kernel + bias
    log_probs = special.log_softmax(
        np.where(z > -np.inf, cap * np.tanh(z / cap), z) if cap else z, -1
    )
    losses = -np.take_along_axis(log_probs, labels.clip(0)[..., None], -1)[..., 0]
    return np.stack([losses, special.entr(np.exp(log_probs)).sum(-1)]) * (labels != IGNORED)


@pytest.mark.parametrize(("size", "cap"), [(67, None), (8256, 3.0)])
def test_soft_cap_and_entropies_match_float64(size, cap):
    *arrays, labels, _ = draw_inputs(size)
    rng = np.random.default_rng(1)
    cotangent = rng.standard_normal((2, *labels.shape), np.float32)

    def both(hidden, kernel, bias, cap):
        options = {"ignore_index": IGNORED, "softcap": cap, "return_entropy": True}
        return jnp.stack(linear_cross_entropy(hidden, kernel, labels, bias=bias, **options))

    @jax.jit
    def run(*args):
        results, pullback = jax.vjp(both, *args)
        return results, pullback(cotangent)

    results, gradients = run(*arrays, cap)
    args = [*map(np.float64, arrays), cap]
    assert_close(results, capped_in_float64(*args, labels))
    for i, gradient in enumerate(gradients[: 4 if cap else 3]):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        high, low = (
            capped_in_float64(*args[:i], args[i] + h, *args[i + 1 :], labels) for h in (step, -step)
        )
        assert_allclose(np.vdot(gradient, step), np.vdot(cotangent, high - low) / 2, rtol=1e-4)


@pytest.mark.once
@pytest.mark.usefixtures("optimized")
def test_soft_cap_and_entropies_need_no_more_than_64_mebibytes():
    def total(*args):
        return sum(x.sum() for x in linear_cross_entropy(*args, softcap=30, return_entropy=True))

    specs = ((2048, 256), np.float32), ((256, 2**17), np.float32), ((2048,), np.int32)
    lowered = jax.jit(jax.value_and_grad(total, (0, 1))).lower(
        *(jax.ShapeDtypeStruct(*x) for x in specs)
    )
    assert lowered.compile().memory_analysis().temp_size_in_bytes <= 64 * 2**20


def for_each_sequence(hidden, kernel, bias, labels):
    return jax.vmap(loss, (0, None, None, 0))(hidden, kernel, bias, labels)


def test_the_gradient_of_a_vmap_that_shares_the_kernel():
    args = draw_inputs(67)
    mapped = jax.jit(functools.partial(with_gradients, fn=for_each_sequence))
    assert_close(mapped(*args), in_float64(*args))


def test_a_gradient_for_each_sequence():
    hidden, kernel, bias, labels, weights = draw_inputs(67)
    each = jax.jit(jax.vmap(with_gradients, (0, None, None, 0, 0)))
    found = each(hidden, kernel, bias, labels, weights)
    for i in range(2):
        expected = in_float64(hidden[i], kernel, bias, labels[i], weights[i])
        assert_close([x[i] for x in found], expected)


@pytest.mark.once
@pytest.mark.parametrize(
    ("fn", "dtype"), [(loss, jnp.float32), (loss, jnp.bfloat16), (for_each_sequence, jnp.float32)]
)
@pytest.mark.usefixtures("optimized")
def test_two_gibibytes_of_logits_never_exist(fn, dtype):
    floats = [(8, 512, 2048), (2048, 2**17), (2**17,)]
    specs = [(shape, dtype) for shape in floats] + [((8, 512), np.int32), ((8, 512), np.float32)]
    step = jax.jit(functools.partial(with_gradients, fn=fn))
    compiled = step.lower(*(jax.ShapeDtypeStruct(*spec) for spec in specs)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.6 * 2**30


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(("shards", "size"), [((2, 4), 200), ((1, 8), 8256), ((2, 3), 201)])
def test_a_sharded_batch_and_sharded_classes_are_not_gathered(axis_type, shards, size):
    mesh = make_mesh(shards, ("batch", "classes"), (axis_type,) * 2)
    specs = P("batch"), P(None, "classes"), P("classes"), P("batch"), P("batch")
    inputs = draw_inputs(size)
    args = jax.device_put(inputs, tuple(NamedSharding(mesh, spec) for spec in specs))
    with jax.set_mesh(mesh):
        compiled = jitted.lower(*args).compile()
        results = compiled(*args)
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())
    for result, arg in zip(results, [args[3], *args[:3]], strict=True):
        assert result.sharding.is_equivalent_to(arg.sharding, arg.ndim)
    assert_close(results, in_float64(*inputs))


def test_one_export_serves_every_batch_and_length():
    specs = "b, t, _", None, None, "b, t", "b, t"
    exported = shape_poly.export(with_gradients, *specs)(*draw_inputs(200))
    for batch in [(1, 2), (3, 7)]:
        args = draw_inputs(200, batch)
        assert_close(exported.call(*args), in_float64(*args))


def test_the_callers_matmul_precision_reaches_the_backward_pass():
    def precise(*args):
        with jax.default_matmul_precision("highest"):
            return loss(*args)

    text = jax.jit(functools.partial(with_gradients, fn=precise)).lower(*draw_inputs(67)).as_text()
    assert_array_equal(["HIGHEST" in x for x in re.findall("dot_general.*", text)], [True] * 4)
