from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdist import roi_align
from tests.image.roi import definition
from tests.lowerings import PLATFORMS, exported_for, jit_on_cpu

pytestmark = pytest.mark.sampled(2)

RNG = np.random.default_rng(0)
IMAGE = RNG.random((2, 13, 21, 3), np.float32)
BOXES, INDEX = definition.varied_boxes(RNG, 13, 21), RNG.integers(2, size=60)
NUDGES = np.float64([[-2e-5], [2e-5]])
OPTIONS = [{}, {"aligned": False, "spatial_scale": 0.5}, {"sampling_ratio": 3}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@given(seed=st.integers(0, 2**32))
def test_matches_the_definition(options, seed):
    boxes = definition.varied_boxes(np.random.default_rng(seed), 13, 21)
    result = roi_align(IMAGE, boxes, (4, 2), batch_index=INDEX, **options)
    expected = definition.roi_align(IMAGE, boxes, (4, 2), INDEX, **options)
    # A sample within rounding of the edge of what counts may fall on either side of it.
    nudged = [definition.roi_align(IMAGE, boxes + e, (4, 2), INDEX, **options) for e in NUDGES]
    is_clear = np.abs(np.subtract(*nudged)) < 1e-3
    assert is_clear.mean() > 0.9
    np.testing.assert_allclose(np.asarray(result)[is_clear], expected[is_clear], atol=2e-5)


@pytest.mark.usefixtures("optimized")
def test_bins_of_whole_pixels_are_exact():
    image = RNG.random((1, 40, 40, 1), np.float32)
    boxes = np.float32([[-0.5, -1.5, 7 * k - 0.5, 7 * k - 1.5] for k in range(1, 41)])
    boxes[:, ::2] -= 0.5  # the first column and the second row of samples lie on the edge
    expected = definition.roi_align(image, boxes, (7, 7), np.zeros(40, int))
    np.testing.assert_allclose(roi_align(image, boxes, (7, 7)), expected, atol=1e-6)


def test_one_pixel_of_an_integer_image():
    result = roi_align(np.full((1, 1, 1, 1), 200, np.uint8), [[0, 0, 1, 1], [3, 0, 4, 1]], (1, 1))
    assert (result.dtype, result.ravel().tolist()) == (np.float32, [200, 0])


@pytest.mark.parametrize("options", OPTIONS[::2], ids=str)
def test_gradients_match_the_definition(options):
    cotangent = np.random.default_rng(1).standard_normal((20, 4, 2, 3), np.float32)
    pool = partial(roi_align, shape=(4, 2), batch_index=INDEX[:20], **options)
    in_image, in_boxes = jax.jit(lambda *args: jax.vjp(pool, *args)[1](cotangent))(
        IMAGE, BOXES[:20]
    )

    def totals(image, boxes):
        pooled = definition.roi_align(image, boxes, (4, 2), INDEX[:20], **options)
        return (pooled * cotangent).sum((1, 2, 3))

    steps = 1e-7 * np.eye(4)
    slopes = [totals(IMAGE, BOXES[:20] + h) - totals(IMAGE, BOXES[:20] - h) for h in steps]
    np.testing.assert_allclose(in_boxes, np.transpose(slopes) / 2e-7, atol=2e-5)
    probe = np.random.default_rng(2).standard_normal(IMAGE.shape)
    np.testing.assert_allclose(np.vdot(in_image, probe), totals(probe, BOXES[:20]).sum(), 1e-5)


def test_nan_and_infinity_reach_only_the_bins_that_weigh_them():
    image, reach = IMAGE.copy(), np.zeros_like(IMAGE)
    image[0, 5, 9], reach[0, 5, 9] = [np.nan, np.inf, -np.inf], 1
    reached = definition.roi_align(reach, BOXES, (4, 2), INDEX) > 0
    expected = np.where(reached, image[0, 5, 9], definition.roi_align(IMAGE, BOXES, (4, 2), INDEX))
    assert 0 < reached.mean() < 0.1
    np.testing.assert_allclose(
        roi_align(image, BOXES, (4, 2), batch_index=INDEX), expected, atol=2e-5
    )


def test_a_box_left_out_and_one_outside_leave_the_gradients_finite():
    boxes = np.float32([[1, 1, 4, 4], [np.nan, 0, np.inf, 1], [50, 50, 60, 60]])
    cotangent = np.float32([1, np.nan, np.nan]).reshape(3, 1, 1, 1)

    def gradients(*args):
        return jax.vjp(partial(roi_align, shape=(1, 1), where=[1, 0, 1]), *args)[1](cotangent)

    in_image, in_boxes = jax.jit(gradients)(IMAGE[:1, ..., :1], boxes)
    assert float(in_image.sum()) == pytest.approx(1)
    assert not in_boxes[1:].any()


def test_a_box_left_out_is_zero_and_harms_no_later_weight():
    boxes, real = np.float32([[0, 0, 1, 1], [np.nan] * 4]), np.array([True, False])

    def loss(weight):
        pooled = roi_align(IMAGE, boxes, (1, 1), batch_index=[1, -1], where=real)
        return (weight * pooled).sum()

    np.testing.assert_allclose(jax.grad(loss)(2.0), IMAGE[1, 0, 0].sum(), rtol=1e-6)


@pytest.mark.once
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_nan_cotangent_reaches_only_the_pixels_that_have_weight(platform):
    def gradient(cotangent):  # the one sample lies on a pixel, so its other taps weigh nothing
        pool = partial(roi_align, boxes=[[1, 1, 2, 2]], shape=(1, 1), sampling_ratio=1)
        return jax.vjp(pool, np.ones((1, 4, 4, 1), np.float32))[1](cotangent)[0]

    nan = np.full((1, 1, 1, 1), np.nan, np.float32)
    found = jit_on_cpu(exported_for(platform, gradient, nan))(nan)
    assert np.argwhere(found != 0).tolist() == [[0, 1, 1, 0]]


def test_error_names_the_first_bad_box():
    index = np.where(np.arange(60) % 9 == 7, 2, INDEX)
    with pytest.raises(ValueError, match=r"batch_index\[7\]"):
        roi_align(IMAGE, BOXES, (4, 2), batch_index=index)


def test_a_huge_box_takes_no_longer_than_the_image():
    boxes = np.tile(np.float32([-1e9, -1e9, 1e9, 1e9]), (60, 1))
    np.testing.assert_allclose(roi_align(IMAGE, boxes, (4, 2), batch_index=INDEX), 0, atol=1e-9)


def test_image_shared_by_a_vmap_has_one_gradient():
    def total(image, boxes):
        return jax.vmap(lambda box: roi_align(image, box[None], (2, 2)))(boxes).sum()

    image, boxes = np.ones((1, 40, 40, 8), np.float32), np.float32([[0, 0, 2, 2]] * 100)
    compiled = jax.jit(jax.grad(total)).lower(image, boxes).compile()
    assert compiled(image, boxes)[0, 0, :3, 0].tolist() == [100, 100, 0]
    assert compiled.memory_analysis().temp_size_in_bytes < 30 * image.nbytes


@pytest.mark.once
@pytest.mark.usefixtures("optimized")
@pytest.mark.parametrize("ratio", [None, 2])
def test_temporaries_of_a_detector_stay_small(ratio):
    def total(image, boxes, index):
        return jnp.square(
            roi_align(image, boxes, (7, 7), batch_index=index, sampling_ratio=ratio)
        ).sum()

    shapes = [((2, 200, 304, 256), np.float32), ((512, 4), np.float32), ((512,), np.int32)]
    lowered = jax.jit(jax.grad(total, (0, 1))).lower(*(jax.ShapeDtypeStruct(*x) for x in shapes))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 500e6


def test_images_beyond_the_limit_are_refused():
    image = jax.ShapeDtypeStruct((1, 2**16, 2**15, 1), np.uint8)
    with pytest.raises(ValueError, match="over the limit"):
        jax.eval_shape(partial(roi_align, shape=(1, 1)), image, BOXES)
