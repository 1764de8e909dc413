"""grid_sample, affine_grid and the normalisations against a live PyTorch and OpenCV."""

import cv2
import jax
import numpy as np
import pytest
from skimage import data

import jaxdist
from tests.image.warp.warp_cases import CASES, assert_agrees
from tests.peers.record_warp import torch_affine_grid, torch_normalizations, torch_sample

PHOTO = (data.astronaut()[None] / 255).astype(np.float32)


def compare(case, image, grid, rng, tolerance):
    cotangent = rng.standard_normal((*grid.shape[:-1], image.shape[-1])).astype(image.dtype)
    actual = jax.jit(case.with_gradients)(image, grid, cotangent)
    expected = torch_sample(case, image, grid, cotangent)
    assert_agrees(actual, expected, tolerance)
    if case.method == "nearest":
        np.testing.assert_array_equal(actual[0], expected[0])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_random_sizes(case):
    rng = np.random.default_rng(CASES.index(case))
    for sizes in ([1, 2, 3], [4, 7, 13, 31]):
        spatial, out = rng.choice(sizes, (2, case.rank))
        image = rng.random((2, *spatial, rng.integers(1, 8)), np.float32)
        grid = rng.normal(0, 1.5, (2, *out, case.rank)).astype(np.float32)
        compare(case, image, grid, rng, 1e-5)


@pytest.mark.parametrize("case", [case for case in CASES if case.rank == 2], ids=str)
def test_rotated_photograph(case):
    theta = np.float32([[[1.13, -0.61, 0.1], [0.57, 1.09, -0.2]]])
    grid = torch_affine_grid(theta, (211, 307), case.align_corners)
    compare(case, PHOTO[:, :, :401], grid, np.random.default_rng(0), 1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case.rank == 2], ids=str)
@pytest.mark.usefixtures("x64")
def test_float64(case):
    rng = np.random.default_rng(0)
    compare(case, rng.random((2, 9, 6, 2)), rng.normal(0, 1.5, (2, 11, 7, 2)), rng, 1e-13)


@pytest.mark.parametrize("shape", [(2, 2), (37, 101), (2160, 3840), (3, 7, 5)])
@pytest.mark.parametrize("align_corners", [False, True])
def test_affine_grid(shape, align_corners):
    theta = np.random.default_rng(0).standard_normal((1, len(shape), len(shape) + 1), np.float32)
    actual = jaxdist.affine_grid(theta, shape, align_corners=align_corners)
    assert_agrees([actual], [torch_affine_grid(theta, shape, align_corners)], 1e-6)


@pytest.mark.parametrize("rows", [2, 3], ids=["warpAffine", "warpPerspective"])
@pytest.mark.parametrize(
    ("options", "border"),
    [
        ({"fill_value": [0.2, 0.5, 1]}, cv2.BORDER_CONSTANT),
        ({"padding_mode": "wrap"}, cv2.BORDER_WRAP),
    ],
    ids=["fill", "wrap"],
)
def test_pixel_units_match_opencv(rows, options, border):
    matrix = np.float32([[1.13, -0.61, 30.3], [0.57, 1.09, -60.7], [4e-4, -3e-4, 1]])[:rows]
    image, warp = PHOTO[0, :300, :401], cv2.warpAffine if rows == 2 else cv2.warpPerspective
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = warp(image, matrix, (307, 211), None, flags, border, (0.2, 0.5, 1))
    grid = jaxdist.affine_grid(matrix, (211, 307), units="pixels")
    assert_agrees([jaxdist.grid_sample(image, grid, units="pixels", **options)], [expected], 1e-4)


@pytest.mark.parametrize("shape", [(9, 9), (3, 7), (1, 1)])
def test_normalizations_of_a_photograph(shape):
    kernel = np.random.default_rng(0).uniform(0.1, 1, shape).astype(np.float32)
    ops = jaxdist.subtractive_normalization, jaxdist.divisive_normalization
    assert_agrees([op(PHOTO, kernel) for op in ops], torch_normalizations(PHOTO, kernel), 1e-6)
