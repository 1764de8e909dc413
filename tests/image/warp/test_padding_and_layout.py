"""`fill_value`, "wrap" and `channel_axis`, and `affine_grid`'s pixel units and homographies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from skimage import transform

from jaxdist import affine_grid, grid_sample

RNG = np.random.default_rng(0)
IMAGE = RNG.random((5, 7, 3), np.float32)
POINTS = RNG.uniform(-9, 15, (200, 2)).astype(np.float32)
POINTS[:150] = POINTS[:150] / 2 + 1  # most lie in or near the image
HOMOGRAPHY = np.float32([[1.1, 0.2, -1], [-0.1, 0.9, 0.5], [0.02, -0.03, 1]])


def by_scipy(image, points, order, mode, fill=(0, 0, 0)):
    planes = zip(np.moveaxis(np.float64(image), -1, 0), fill, strict=True)
    sampled = [ndimage.map_coordinates(x, points.T[::-1], None, order, mode, c) for x, c in planes]
    return np.stack(sampled, -1)


@pytest.mark.parametrize(("order", "method"), [(0, "nearest"), (1, "linear")])
def test_fill_matches_scipy(order, method):
    result = grid_sample(IMAGE, POINTS, method, units="pixels", fill_value=[2, -1, 0.5])
    expected = by_scipy(IMAGE, POINTS, order, "grid-constant", [2, -1, 0.5])
    np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("order", "method", "align_corners"),
    [(0, "nearest", False), (1, "linear", False), (1, "linear", True)],
)
def test_wrap_matches_scipy(order, method, align_corners):
    sizes = np.array([7, 5])
    grid = (2 * POINTS - (sizes - 1)) / (sizes - align_corners)
    result = grid_sample(IMAGE, grid, method, padding_mode="wrap", align_corners=align_corners)
    np.testing.assert_allclose(result, by_scipy(IMAGE, POINTS, order, "grid-wrap"), atol=5e-6)


@pytest.mark.parametrize(
    ("method", "options", "padding"),
    [
        ("cubic", {"fill_value": 3}, {"constant_values": 3}),
        ("linear", {"padding_mode": "wrap"}, {"mode": "wrap"}),
    ],
)
def test_values_and_gradients_are_those_of_a_padded_image(method, options, padding):
    points = np.concatenate([POINTS, POINTS.round()])

    def on_padded(image, points):
        image = jax.numpy.pad(image, ((14, 14), (14, 14), (0, 0)), **padding)
        return grid_sample(image, points + 14, method, units="pixels")

    def with_gradients(fn):
        result, pullback = jax.vjp(fn, IMAGE, points)
        return result, *pullback(np.cos(np.arange(1200, dtype=np.float32)).reshape(400, 3))

    def direct(image, points):
        return grid_sample(image, points, method, units="pixels", **options)

    actual, expected = jax.jit(lambda: (with_gradients(direct), with_gradients(on_padded)))()
    for ours, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, wanted, atol=5e-5)


def test_nan_fill_marks_what_reaches_outside_and_nothing_else():
    signal, points = np.float32([-0.0, 1e-39, 3]), [[-0.01], [0], [1], [2], [2.01]]
    result = grid_sample(signal, points, units="pixels", fill_value=np.nan, channel_axis=None)
    assert np.isnan(result).tolist() == [True, False, False, False, True]
    assert np.asarray(result)[1:4].tobytes() == signal.tobytes()


@pytest.mark.parametrize("transform", [lambda fn: fn, jax.jit], ids=["eager", "traced fill"])
def test_rotated_mask_keeps_its_dtype_and_labels(transform):
    mask, cos = np.full((9, 9), 7, np.uint8), np.sqrt(0.5)
    grid = affine_grid([[cos, -cos, 0], [cos, cos, 0]], mask.shape).at[4, 0].set(np.nan)
    rotate = transform(
        lambda x: grid_sample(mask, grid, "nearest", fill_value=x, channel_axis=None)
    )
    result = np.asarray(rotate(255))
    assert (result.dtype, set(result.ravel())) == (np.uint8, {7, 255})
    assert [*result[::8, ::8].ravel(), result[4, 0], result[4, 4]] == [255] * 5 + [7]


def test_image_without_pixels_is_all_fill():
    assert grid_sample(np.ones((0, 4, 1)), [0, 0], fill_value=5).tolist() == [5]


@pytest.mark.parametrize("axis", [-3, 1])
def test_channels_first_with_another_number_of_output_axes(axis):
    images = np.moveaxis(IMAGE, -1, 0)[None]
    result = grid_sample(images, POINTS[None], units="pixels", channel_axis=axis)
    np.testing.assert_allclose(result[0].T, by_scipy(IMAGE, POINTS, 1, "grid-constant"), atol=1e-6)


def test_linear_transpose_splats():
    def sample(image):
        return grid_sample(image, [[0.25], [2], [2], [9]], units="pixels", channel_axis=None)

    [sums] = jax.linear_transpose(sample, np.zeros(3, np.float32))(np.float32([4, 1, 5, np.nan]))
    assert sums.tolist() == [3, 1, 6]


@pytest.mark.parametrize("rows", [2, 3], ids=["affine", "homography"])
def test_pixel_units_match_scikit_image(rows):
    matrix = np.concatenate([HOMOGRAPHY[:rows], np.eye(3)[rows:]])
    expected = transform.warp(np.float64(IMAGE), matrix, output_shape=(6, 4), order=1, clip=False)
    grid = affine_grid(HOMOGRAPHY[:rows], (6, 4), units="pixels")
    np.testing.assert_allclose(grid_sample(IMAGE, grid, units="pixels"), expected, atol=2e-6)


def test_homography_in_normalized_units():
    x, y = np.meshgrid([-0.75, -0.25, 0.25, 0.75], [-0.5, 0.5])
    points = np.stack([x, y, np.ones_like(x)], -1) @ HOMOGRAPHY.T
    expected = points[..., :2] / points[..., 2:]
    np.testing.assert_allclose(affine_grid(HOMOGRAPHY, (2, 4)), expected, atol=1e-6)


def test_a_pixel_on_the_horizon_reads_padding_and_leaves_the_gradient_finite():
    def warp(theta):
        grid = affine_grid(theta, (3,), units="pixels")
        return grid_sample([1.0, 2, 4], grid, units="pixels", channel_axis=None)

    theta = np.float32([[1, -1], [1, -1]])  # 0 / 0 at pixel 1
    assert warp(theta).tolist() == [2, 0, 2]
    assert np.isfinite(jax.jacrev(warp)(theta)).all()


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_a_nan_that_the_loss_leaves_out_stays_out_of_the_flows_gradient(method):
    ramp = 3 * np.arange(12, dtype=np.float32) + np.zeros((6, 1), np.float32)
    ramp[2, 5] = np.nan
    pixels = affine_grid(np.eye(2, 3), ramp.shape, units="pixels")

    def loss(flow, masks):
        options = {"units": "pixels", "fill_value": np.nan, "channel_axis": None}
        moved = grid_sample(ramp, pixels + flow, method, **options)
        return jnp.where(masks & jnp.isnan(moved), 0, moved).sum(), moved

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    flow = np.broadcast_to(np.float32([2.5, 0.5]), pixels.shape)
    slopes, moved = gradient(flow, True)
    counts = ~np.isnan(moved)
    assert 0 < counts.mean() < 1
    slope = 3 if method == "linear" else 3 * 0.75  # Keys' cubic of -0.75 flattens a ramp midway
    np.testing.assert_allclose(slopes, counts[..., None] * [slope, 0], atol=1e-4)
    assert np.isnan(gradient(flow, False)[0][0, 9]).any()


@pytest.mark.once
def test_a_half_precision_theta_gives_every_pixel_its_own_coordinate():
    grid = affine_grid(jnp.eye(2, 3, dtype=jnp.bfloat16), (1, 518), units="pixels")
    assert (grid.dtype, grid[0, 513:, 0].tolist()) == (np.float32, [513, 514, 515, 516, 517])
