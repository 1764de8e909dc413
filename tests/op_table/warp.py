from functools import partial

import numpy as np

import jaxdist
from tests.op_table.row import Arg, Op, SizesOnly, uniform

IMAGE, GRID = np.ones((2, 4, 5, 3), np.float32), np.zeros((2, 6, 7, 2), np.float32)


def sample_beside_nan(image, grid):
    grid[..., 0] = 1  # the centre of the last column
    image[..., :-1, :] = np.nan


def sample_on_a_pixel_among_infinities(image, grid):
    grid[...] = 1
    image[:, ::2] = np.inf


def fill_labels(fill):
    return jaxdist.grid_sample(IMAGE.astype(np.uint8), GRID, "nearest", fill_value=fill)


def sample_inside_a_nan_fill(image, grid, fill):
    grid[...], fill[...] = grid / 2, np.nan


def spoil_x(value):
    return lambda image, grid, *_: grid[1, ..., 0].fill(value)


def pixels(spec):
    return Arg(spec, shows_bad_rows=False)


def homographies(rng, shape):
    return np.float32(np.eye(3) + rng.uniform(0, 0.2, shape))


ROWS = [
    Op(
        "grid_sample",
        jaxdist.grid_sample,
        [pixels("b, h, w, c"), Arg("b, m, n, 2", uniform(-1.3, 1.3))],
        bad_values=[spoil_x(np.nan)],
        raises_eagerly=False,
        may_be_empty=("b", "h", "c", "m"),
        bad_calls=[
            (lambda: jaxdist.grid_sample(IMAGE, GRID, "cubik"), "Did you mean 'cubic'"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID, padding_mode="reflect"), "'reflection'"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID, units="pixel"), "'pixels'"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID, align_corners="no"), "True or False"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID[:1]), "same batch axes"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID[0, 0, 0]), "same batch axes"),
            (lambda: jaxdist.grid_sample(IMAGE[0, 0], GRID), "channels last"),
            (lambda: jaxdist.grid_sample(IMAGE, np.zeros((2, 4))), "1, 2 or 3 coordinates"),
            (lambda: jaxdist.grid_sample(IMAGE, 0.5), "1, 2 or 3 coordinates"),
            (lambda: jaxdist.grid_sample(IMAGE[:, :0], GRID, padding_mode="border"), "empty"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID, channel_axis=2), "-3 for channels first"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID, fill_value=[1, 2]), "3 channels"),
            (lambda: jaxdist.grid_sample(IMAGE, GRID, padding_mode="wrap", fill_value=1), "never"),
            *[(partial(fill_labels, fill), "uint8 cannot hold") for fill in (-1, 256, 0.5, np.nan)],
        ],
    ),
    Op(
        "grid_sample/cubic",
        lambda image, grid: jaxdist.grid_sample(
            image, grid, "cubic", padding_mode="reflection", units="pixels"
        ),
        [pixels("b, w, c"), Arg("b, n, 1", uniform(-9, 9))],
        bad_values=[spoil_x(np.nan), spoil_x(np.inf)],
        raises_eagerly=False,
        mask=sample_on_a_pixel_among_infinities,
    ),
    Op(
        "grid_sample/nearest",
        partial(jaxdist.grid_sample, method="nearest", padding_mode="wrap", channel_axis=None),
        [pixels("b, d, h, w"), Arg("b, n, 3", uniform(-1.3, 1.3))],
        bad_values=[spoil_x(np.nan), spoil_x(-np.inf)],
        raises_eagerly=False,
    ),
    Op(
        "grid_sample/filled",
        lambda image, grid, fill: jaxdist.grid_sample(image, grid, fill_value=fill, channel_axis=1),
        [Arg("b, c, w"), Arg("b, n, 1", uniform(-1.3, 1.3)), Arg("c")],
        may_be_empty=("b", "c", "w", "n"),
        mask=sample_inside_a_nan_fill,
    ),
    Op(
        "bilinear_sampler",
        jaxdist.bilinear_sampler,
        [pixels("b, h, w, 3"), *[Arg("b, m, n", uniform(-1.3, 1.3))] * 2],
        bad_values=[lambda image, x, y: y[1].fill(np.nan)],
        raises_eagerly=False,
        bad_calls=[
            (lambda: jaxdist.bilinear_sampler(IMAGE[0], GRID[..., 0], GRID[..., 1]), "B, H, W, C"),
            (lambda: jaxdist.bilinear_sampler(IMAGE, GRID[..., 0], GRID[:, 1:, :, 1]), "shapes"),
            (lambda: jaxdist.bilinear_sampler(IMAGE[:1], GRID[..., 0], GRID[..., 1]), "shapes"),
        ],
        mask=lambda image, x, y: sample_beside_nan(image, x[..., None]),
    ),
    Op(
        "affine_grid",
        lambda theta, like: jaxdist.affine_grid(theta, like.shape),
        [Arg("b, 2, 3"), SizesOnly("h, w")],
        may_be_empty=("b", "h"),
        bad_calls=[
            (lambda: jaxdist.affine_grid(np.ones((2, 2, 3)), (2, 3, 4, 5)), "without batch"),
            (lambda: jaxdist.affine_grid(np.eye(4), (4, 5)), r"d, d \+ 1"),
            (lambda: jaxdist.affine_grid(np.eye(3), (4, 5), units="pixel"), "'pixels'"),
            (lambda: jaxdist.affine_grid(np.eye(2, 3), (4, -5)), "at least 0"),
            (lambda: jaxdist.affine_grid(np.eye(2, 3), (4, 5.0)), "integer"),
        ],
    ),
    Op(
        "affine_grid/homography",
        lambda theta, like: jaxdist.affine_grid(theta, like.shape, units="pixels"),
        [Arg("b, 3, 3", homographies), SizesOnly("h, w")],
    ),
    Op(
        "divisive_normalization",
        jaxdist.divisive_normalization,
        [Arg("b, h, w, 3")],
        may_be_empty=("b", "h"),
        bad_calls=[
            (lambda: jaxdist.divisive_normalization(IMAGE[0, 0]), "channel axis"),
            (lambda: jaxdist.divisive_normalization(IMAGE, channel_axis=-2), "Use -1"),
            (lambda: jaxdist.divisive_normalization(IMAGE, threshold=[1, 2]), "single number"),
            (lambda: jaxdist.divisive_normalization(IMAGE, np.ones((3, 4))), "odd"),
            (lambda: jaxdist.divisive_normalization(IMAGE, np.ones((3, 3, 3))), "1-D or 2-D"),
            (lambda: jaxdist.divisive_normalization(IMAGE, [1, 0, -1]), "sums to zero"),
        ],
    ),
    Op(
        "subtractive_normalization",
        lambda image, kernel: jaxdist.subtractive_normalization(image, kernel, channel_axis=-3),
        [Arg("b, c, h, w"), Arg("2*i + 1, 2*j + 1", uniform(0.1, 1))],
        may_be_empty=("b", "c"),
    ),
    Op(
        "contrastive_normalization",
        lambda image: jaxdist.contrastive_normalization(image, [1, 2, 1]),
        [Arg("b, h, w, 2")],
    ),
]
