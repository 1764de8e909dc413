import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from jaxdist import contrastive_normalization, divisive_normalization, subtractive_normalization

pytestmark = pytest.mark.sampled(2)

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((2, 7, 12, 3), np.float32)
CROSS = np.float32([[0, 1, 0], [2, 3, 1], [0, 4, 0]])


def local_sum(z, kernel):
    kernel = np.float64(np.ones(9) if kernel is None else kernel)
    kernel = np.outer(kernel, kernel) if kernel.ndim == 1 else kernel
    sums = ndimage.correlate(np.float64(z), kernel[None, :, :, None], mode="constant")
    return sums.mean(-1, keepdims=True) / kernel.sum()


def subtractive(x, kernel=None):
    return x - local_sum(x, kernel) / local_sum(np.ones_like(x), kernel)


def divisive(x, kernel=None, threshold=1e-4, thresval=1e-4):
    s = np.sqrt(local_sum(np.float64(x) ** 2, kernel)) / local_sum(np.ones_like(x), kernel)
    return x / np.where(s <= threshold, thresval, s)


def contrastive(x, kernel=None):
    return divisive(subtractive(x, kernel), kernel)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "reference", "kernel"),
    [
        (subtractive_normalization, subtractive, None),
        (subtractive_normalization, subtractive, [-1, 5, 2]),
        (subtractive_normalization, subtractive, RNG.random(31)),  # longer than the image
        (divisive_normalization, divisive, None),
        (divisive_normalization, divisive, -CROSS),
        (divisive_normalization, divisive, CROSS * 1e30),
        (contrastive_normalization, contrastive, None),
        (contrastive_normalization, contrastive, RNG.random((5, 7))),
    ],
)
def test_matches_scipy(op, reference, kernel):
    assert_close(op(IMAGE, kernel), reference(IMAGE, kernel))


@pytest.mark.parametrize("shape", [(1261,), (21, 41)])
def test_a_kernel_far_larger_than_the_image_is_cut_to_its_reach(shape):
    kernel = RNG.random(shape, np.float32)
    whole = np.outer(kernel, kernel) if kernel.ndim == 1 else kernel
    rows, columns = np.array(whole.shape) // 2
    near = whole[rows - 6 : rows + 7, columns - 11 : columns + 12]
    share = near.sum() / whole.sum(dtype=np.float64)  # which `s` depends on
    expected = contrastive(IMAGE, near)
    specs = jax.export.symbolic_args_specs([IMAGE], ["b, h, w, 3"])
    op = jax.jit(partial(contrastive_normalization, kernel=kernel))
    for run in (op, jax.export.export(op)(*specs).call):
        assert_close(run(IMAGE) / np.sqrt(share), expected)
    padded_sizes = re.findall(r"tensor<2x(\d+)x(\d+)x", op.lower(IMAGE).as_text())
    assert np.int64(padded_sizes).max() <= 3 * 12


def test_many_channels_first_without_a_batch():
    image = RNG.integers(256, size=(11, 4, 5), dtype=np.uint8)
    expected = contrastive(np.moveaxis(image, 0, -1)[None])[0]
    assert_close(contrastive_normalization(image, channel_axis=0), np.moveaxis(expected, -1, 0))


def test_thresval_replaces_a_spread_up_to_the_threshold():
    result = divisive_normalization(IMAGE, threshold=1.3, thresval=10.0)
    assert_close(result, divisive(IMAGE, threshold=1.3, thresval=10))
    assert 0.1 < np.isclose(result, IMAGE / 10).mean() < 0.9
    assert divisive_normalization([[[2]]], [1], threshold=2, thresval=8) == 0.25


@pytest.mark.parametrize("value", [1e20, 3e38, 1e-30])
def test_magnitude_of_an_even_image_does_not_matter(value):
    ones = np.ones_like(IMAGE)
    assert_close(divisive_normalization(value * ones, threshold=0.0), divisive(ones))


@given(exponents=st.tuples(*[st.integers(-30, 37)] * 2), drop=st.integers(0, 33))
def test_each_image_and_region_has_its_own_magnitude(exponents, drop):
    magnitudes = np.ones(IMAGE.shape) * 10.0 ** np.reshape(exponents, (2, 1, 1, 1))
    magnitudes[:, :, 6:] = np.maximum(magnitudes[:, :, 6:] * 10.0**-drop, 1e-30)
    image = np.float32(IMAGE * magnitudes)
    assert_close(divisive_normalization(image, threshold=0.0), divisive(image, threshold=0))


def test_mean_of_huge_values_does_not_overflow():
    result = subtractive_normalization(np.full_like(IMAGE, 3e38))
    np.testing.assert_allclose(result, 0, atol=3e38 * 1e-6)


def test_even_patch_of_whole_numbers_has_no_contrast():
    assert not contrastive_normalization(np.full_like(IMAGE, 255)).any()


def test_gradient_on_zeros_and_on_huge_values():
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(divisive_normalization(x) * IMAGE)))
    assert_close(gradient(np.zeros_like(IMAGE)) * 1e-4, IMAGE)
    assert_close(gradient(1e20 * (IMAGE + 1)) * 1e20, gradient(IMAGE + 1))


def test_gradient_in_a_kernel_with_zeros():
    gradient = jax.jit(jax.grad(lambda k: jnp.sum(divisive_normalization(IMAGE, k) * IMAGE)))(CROSS)
    steps = 1e-6 * np.eye(9).reshape(9, 3, 3)
    changes = [divisive(IMAGE, CROSS + step) - divisive(IMAGE, CROSS - step) for step in steps]
    expected = [np.sum(change * IMAGE) / 2e-6 for change in changes]
    np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_pixel_reaches_only_the_pixels_that_weigh_it(bad):
    image = 1e20 * IMAGE
    image[0, 3, 5, 1] = bad
    reached = np.zeros(IMAGE.shape, bool)
    reached[0, 2:5, 4:7] = (CROSS != 0)[:, :, None]
    result = np.asarray(divisive_normalization(image, CROSS))
    assert_close(result[~reached], divisive(IMAGE, CROSS)[~reached])
    assert not np.any(np.abs(result[reached]) > 0)


def test_subtraction_is_the_adjoint_of_its_gradient():
    cotangent = RNG.standard_normal(IMAGE.shape, np.float32)
    _, pullback = jax.vjp(partial(subtractive_normalization, kernel=CROSS), IMAGE)
    assert_close(
        np.vdot(*pullback(cotangent), IMAGE), np.vdot(cotangent, subtractive(IMAGE, CROSS))
    )


@pytest.mark.parametrize("kernel", [[1, 0, -1], [0, 0, 0], [0.1, 0.2, -0.3], [1, np.inf, 1]])
def test_kernel_without_a_mean_raises_or_gives_nan(kernel):
    for op in (subtractive_normalization, divisive_normalization):
        with pytest.raises(ValueError, match=f"{op.__name__}.*sums to zero or is not finite"):
            op(IMAGE, kernel)
        assert np.isnan(jax.jit(op)(np.zeros_like(IMAGE), np.float32(kernel))).all()


def test_symbolic_kernel_size_must_be_odd():
    kernel = jax.ShapeDtypeStruct(jax.export.symbolic_shape("k"), np.float32)
    with pytest.raises(ValueError, match=r"'2\*k \+ 1'"):
        jax.eval_shape(contrastive_normalization, IMAGE, kernel)


def test_a_zero_image_is_divided_by_thresval_in_every_derivative():
    zeros = jnp.zeros((1, 3, 1))
    divide = partial(divisive_normalization, kernel=[1.0])
    np.testing.assert_allclose(jax.jvp(divide, (zeros,), (zeros + 1,))[1], 1e4, rtol=1e-6)
    np.testing.assert_array_equal(jax.hessian(lambda x: divide(x).sum())(zeros), 0)
    np.testing.assert_array_equal(divide(zeros, threshold=1e-12, thresval=1e-12), 0)


@pytest.mark.parametrize("scale", [1e-39, 3e37])
def test_a_kernel_at_the_ends_of_the_float_range(scale):
    result = divisive_normalization(IMAGE, np.full(3, scale, np.float32))
    np.testing.assert_allclose(result, divisive(IMAGE, np.ones(3)), rtol=1e-5)


def test_works_without_jit():
    with jax.disable_jit():
        np.testing.assert_allclose(divisive_normalization([[[2.0]]], [1.0]), 1, rtol=1e-6)
