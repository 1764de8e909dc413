"""`grid_sample` on padded images, against the same call at the true sizes."""

from functools import partial

import jax
import numpy as np
import pytest

import shape_poly
from jaxdist import grid_sample
from tests.shapes.masking.support import assert_in_corner, poisoned

pytestmark = pytest.mark.sampled(3)

PADDINGS = ["zeros", "border", "reflection", "wrap"]


def assert_samples(sample, image, grid, cotangent):
    def run(image, grid, cotangent):
        result, pullback = jax.vjp(sample, image, grid)
        return result, *pullback(cotangent)

    rng, args = np.random.default_rng(1), (image, grid, cotangent)
    sizes = dict(zip("hwmn", (*image.shape[:2], *grid.shape[:2]), strict=True))
    masked = shape_poly.masked(
        run, "h, w, _", "m, n, 2", "m, n, _", constraints=[f"{name} >= 1" for name in sizes]
    )
    buffers = [poisoned(rng, x, (x.shape[0] + 4, x.shape[1] + 3, x.shape[2])) for x in args]
    results = masked(*buffers, **sizes)
    assert_in_corner(results, jax.jit(run)(*args), 2e-5)
    return results


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", PADDINGS)
def test_padding_follows_the_true_edges(method, padding_mode):
    aligns = (PADDINGS.index(padding_mode) + len(method)) % 2 == 0
    sample = partial(grid_sample, method=method, padding_mode=padding_mode, align_corners=aligns)
    image, grid, cotangent = draw((5, 4, 3), (9, 11, 2), (9, 11, 3))
    assert_samples(sample, image, 1.5 * grid, cotangent)


@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
def test_whole_pixels_and_points_that_are_not_finite(padding_mode):
    image, cotangent = draw((5, 4, 3), (9, 8, 3))
    grid = np.float32(np.stack(np.meshgrid(np.arange(-2, 6), np.arange(-2, 7)), -1))
    grid[0, :3, 0] = np.nan, np.inf, -np.inf
    sample = partial(grid_sample, padding_mode=padding_mode, units="pixels")
    grid[1, 0, 1], cotangent[1, 0] = np.nan, 0
    *_, in_grid = assert_samples(sample, image, grid, cotangent)
    assert np.argwhere(np.isnan(in_grid)).tolist() == [[0, 0, 0], [0, 0, 1]]


def test_a_point_between_the_image_and_the_end_of_its_buffer_hides_its_cotangent():
    [image], grid = draw((5, 4, 1)), np.float32([[[4.5, 1.5], [1.5, 6.5]]])
    cotangent = np.full((1, 2, 1), np.nan, np.float32)
    assert_samples(partial(grid_sample, units="pixels"), image, grid, cotangent)
