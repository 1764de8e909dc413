"""The values of resized_crop, and its derivatives."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from jaxdist import resize, resized_crop

pytestmark = pytest.mark.sampled(3)

IMAGE = np.random.default_rng(0).random((26, 37, 2), np.float32)
SHAPE = (10, 22)
# Whole, one pixel, the size of the result, tied pixels, over the edge, and outside.
BOXES = [(0, 0, 37, 26), (5, 7, 6, 8), (3, 4, 25, 14), (4, 2, 30, 22), (30, 11, 50, 40)]
BOXES += [(-50, -9, -40, 3)]
# Larger than the image: a little, along one axis, and so much that one output covers it.
BOXES += [(-1, -2, 38, 27), (-40, 3, 91, 20), (-700, -400, 555, 301)]


def pillow_crop(box, method):
    planes = [Image.fromarray(plane).crop(box) for plane in IMAGE.transpose(2, 0, 1)]
    return np.dstack([plane.resize(SHAPE[::-1], method) for plane in planes])


def dense_weights(start, stop, n_in, n_out):
    """Return the antialiased linear weights of one side of a box, from their definition."""
    stride = (stop - start) / n_out
    centres, pixels = start + (np.arange(n_out) + 0.5) * stride, np.arange(-200, 200) + 0.5
    weights = np.maximum(1 - abs(centres[:, None] - pixels) / max(abs(stride), 1), 0)
    low, high = sorted([start, stop])
    weights *= np.maximum(np.minimum(pixels + 0.5, high) - np.maximum(pixels - 0.5, low), 0)
    return (weights / weights.sum(1, keepdims=True))[:, (pixels > 0) & (pixels < n_in)]


@pytest.mark.parametrize(
    ("method", "antialias"),
    [
        ("nearest", True),
        ("nearest-exact", True),
        ("linear", False),
        ("lanczos3", True),
        ("cubic-pytorch", False),
        ("area", True),
    ],
)
def test_whole_numbers_give_the_resized_slice_of_the_padded_image(method, antialias):
    results = resized_crop(IMAGE, BOXES, SHAPE, method, antialias=antialias, fill_value=0.25)
    padded = np.pad(IMAGE, [(700, 700), (700, 700), (0, 0)], constant_values=0.25)
    for result, (x0, y0, x1, y1) in zip(results, np.add(BOXES, 700), strict=True):
        expected = resize(padded[y0:y1, x0:x1], SHAPE, method, antialias, axes=(0, 1))
        assert_allclose(result, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_random_boxes_match_pillow(method):
    rng = np.random.default_rng(1)
    sides = [
        [np.sort(rng.choice(3 * n, 2, replace=False)) - n for n in (37, 26)] for _ in range(50)
    ]
    boxes = np.transpose(sides, (0, 2, 1)).reshape(-1, 4)
    expected = [pillow_crop(box, Image.Resampling[method.upper()]) for box in boxes.tolist()]
    assert_allclose(
        resized_crop(IMAGE, np.float32(boxes), SHAPE, method), expected, rtol=0, atol=2e-6
    )


@pytest.mark.usefixtures("optimized")
def test_every_width_keeps_its_pixels_and_weights_in_step():
    """At many widths a window starts within rounding of a whole pixel."""
    row = np.random.default_rng(3).random((1, 300, 1), np.float32)
    widths = np.arange(1, 301, dtype=np.float32)
    crop = jax.vmap(lambda w: resized_crop(row, [0, 0, w, 1], (1, 30), "cubic")[0, :, 0])
    strips = [Image.fromarray(row[:, :width, 0]) for width in range(1, 301)]
    expected = [np.asarray(strip.resize((30, 1), Image.Resampling.BICUBIC))[0] for strip in strips]
    assert_allclose(jax.jit(crop)(widths), expected, rtol=0, atol=2e-6)


def test_fractions_and_flips_match_the_definition():
    boxes = np.float32(np.random.default_rng(2).random((50, 4)) * [37, 26, 37, 26])
    boxes[25:] = 4 * boxes[25:] - 45
    for result, box in zip(resized_crop(IMAGE, boxes, SHAPE), np.float64(boxes), strict=True):
        rows, columns = dense_weights(*box[1::2], 26, 10), dense_weights(*box[::2], 37, 22)
        assert_allclose(result, np.einsum("ih,jw,hwc->ijc", rows, columns, IMAGE), atol=2e-6)


@pytest.mark.parametrize("method", ["nearest", "area"])
def test_a_flipped_box_flips_the_result(method):
    boxes = np.array(BOXES)
    flipped = resized_crop(IMAGE, boxes[:, [2, 3, 0, 1]], SHAPE, method)
    assert_allclose(flipped[:, ::-1, ::-1], resized_crop(IMAGE, boxes, SHAPE, method), atol=1e-6)


@pytest.mark.parametrize("method", ["linear", "area"])
def test_a_box_inside_one_pixel_gives_that_pixel(method):
    boxes = np.float32([(3.5, 2.5, 3.5, 2.5), (3.1, 2, 3.1001, 3)] * 25)
    assert_allclose(
        resized_crop(IMAGE, boxes, SHAPE, method) - IMAGE[None, None, None, 2, 3], 0, atol=1e-6
    )


def test_area_weighs_the_covered_part_of_a_pixel():
    row = np.float32([8, 0, 4, 100])[None, :, None]
    assert_allclose(resized_crop(row, [0.75, 0, 2.75, 1], (1, 2), "area").ravel(), [2, 3], 1e-6)


def test_padding_reaches_no_value_and_no_gradient():
    padded = np.pad(
        np.full((9, 13, 3), 200, np.float32), ((0, 7), (0, 5), (0, 0)), constant_values=np.nan
    )

    def total(image, box):
        result = resized_crop(image, box, (4, 20), "cubic")
        return result.sum(), result

    gradients = jax.jit(jax.grad(total, (0, 1), has_aux=True))
    (in_image, in_box), result = gradients(padded, np.float32([0, 0, 13, 9]))
    assert_allclose(result, 200, rtol=1e-6)
    assert_array_equal(in_image != 0, ~np.isnan(padded))
    assert_allclose(in_box, 0, atol=1e-2)


def test_a_weight_of_zero_inside_the_box_hides_nan():
    row = np.ones((1, 21, 1), np.float32)
    row[0, 10] = np.nan  # the middle output lies on it, and its neighbours a whole output away
    assert np.isnan(resized_crop(row, [0, 0, 21, 1], (1, 3), "cubic")).ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_box_of_whole_numbers_has_the_slope_of_a_ramp(method):
    ramp = 3 * np.arange(12, dtype=np.float32)[None, :, None]

    def middle(shift):
        box = jnp.float32([2, 0, 10, 1]) + shift * jnp.float32([1, 0, 1, 0])
        return resized_crop(ramp, box, (1, 8), method)[0, 4, 0]

    assert_allclose(jax.jit(jax.jacfwd(middle))(0.0), 3, rtol=1e-5)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_batches_broadcast_and_the_gradient_is_the_adjoint(method):
    images, boxes = np.stack([IMAGE, -2 * IMAGE])[:, None], np.array(BOXES)

    @jax.jit
    def with_gradient(images):
        result, pull_back = jax.vjp(lambda x: resized_crop(x, boxes, SHAPE, method), images)
        return result, *pull_back(result)

    (result, gradient), each = with_gradient(images), resized_crop(IMAGE, boxes, SHAPE, method)
    assert_allclose(result, np.stack([each, -2 * each]), atol=1e-6)
    assert_allclose(np.vdot(images, gradient), np.vdot(result, result), rtol=1e-5)


def test_dtypes_and_the_mark_of_a_bad_box():
    image, boxes = np.uint8([[[10], [13], [20]]]), np.float32([[0, 0, 3, 1], [2, 0, 2, 1]])

    def run(method, dtype=None):
        return jax.jit(lambda b: resized_crop(image, b, (1, 1), method, dtype=dtype))(boxes).ravel()

    assert_array_equal(run("area", np.int16), np.int16([14, -1]), strict=True)
    assert_array_equal(run("nearest"), np.uint8([13, 255]), strict=True)


@pytest.mark.once
def test_an_image_without_pixels_is_all_fill():
    result = resized_crop(np.ones((0, 4, 2)), [0, 0, 2, 2], (1, 2), fill_value=[3, 4])
    assert result.tolist() == [[[3, 4], [3, 4]]]


def test_what_lies_past_the_edge_reads_the_fill():
    crop = partial(resized_crop, [[1, 2, 3, 4]], [2, 0, 6, 1], (1, 4), channel_axis=None)
    assert crop().tolist() == [[3, 4, 0, 0]]
    assert_array_equal(crop(fill_value=np.nan), [[3, 4, np.nan, np.nan]])
    assert_array_equal(crop("nearest", fill_value=255), np.int32([[3, 4, 255, 255]]), strict=True)


@pytest.mark.parametrize("method", ["linear", "area"])
def test_a_huge_box_gives_the_image_its_share(method):
    """The image is two of the 2**14 pixels of one output, at its centre."""
    box = [-(2**23) - 2**13, 0, 2**23 - 2**13, 1]
    result = resized_crop(np.ones((1, 2)), box, (1, 2**10), method, channel_axis=None)[0]
    assert_allclose(result, 2**-13 * (np.arange(2**10) == 2**9), atol=1e-8)


@pytest.mark.once
def test_channels_may_come_first():
    crop = partial(resized_crop, box=BOXES, shape=SHAPE, method="nearest", fill_value=[1, 2])
    first = crop(IMAGE.transpose(2, 0, 1), channel_axis=-3)
    assert_array_equal(first, crop(IMAGE).transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("method", "antialias"), [("linear", True), ("cubic-pytorch", False), ("area", True)]
)
def test_the_result_is_continuous_in_the_box(method, antialias):
    """Each edge crosses a whole number: in a box of two pixels, and one as large as the image."""
    boxes = np.float32([(8, 8, 24, 24), (3, 5, 5, 6.5), (0, 0, 37, 26), (-9, -9, 50, 50)])
    moves = np.float32([np.zeros(4), *np.eye(4), *-np.eye(4)])[:, None] * 1e-4
    results = resized_crop(IMAGE, boxes + moves, SHAPE, method, antialias=antialias, fill_value=1)
    assert 0 < np.abs(results[1:] - results[:1]).max() < 2e-3  # 22 outputs on 2 pixels: slope 11


def test_an_edge_within_rounding_of_a_whole_number_is_that_number():
    padded = np.pad(IMAGE[:15, :15], [(0, 11), (0, 22), (0, 0)], constant_values=np.nan)
    box = np.float32([8, 8, 15, 15])
    nudged = [box, np.nextafter(box, 4 * box - 44), np.float32([0.32, 0.32, 0.6, 0.6]) * 25]
    assert nudged[2][2] > 15
    results = resized_crop(padded, np.array(nudged), SHAPE)
    assert np.isfinite(results).all()
    assert_array_equal(results[1:], [results[0]] * 2)


@pytest.mark.once
def test_the_derivative_in_boxes_with_three_batch_axes():
    """XLA's optimiser made of this a sum of products of rank 7, on which the process died."""
    ramps = np.broadcast_to(np.arange(32, dtype=np.float32)[:, None], (2, 1, 3, 32, 32, 3))
    boxes = np.broadcast_to(np.float32([2.3, 3.1, 20.4, 25.2]), (1, 2, 3, 4))
    crop = partial(resized_crop, ramps, shape=(64, 64))
    slopes = jax.jit(lambda x: jax.jvp(crop, [x], [jnp.ones_like(x)])[1])
    optimized = slopes.lower(boxes).compile({"xla_backend_optimization_level": 1})
    assert_allclose(optimized(boxes)[..., 8:-8, :], 1, rtol=1e-4)


@pytest.mark.once
def test_temporary_memory_is_that_of_a_few_images():
    images, boxes = jax.ShapeDtypeStruct((64, 512, 512, 3), np.uint8), np.ones((64, 4), np.float32)
    compiled = jax.jit(lambda *args: resized_crop(*args, (224, 224))).lower(images, boxes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 10**7
