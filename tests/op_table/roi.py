from functools import partial

import numpy as np

from jaxdist import roi_align
from tests.op_table.probability import all_but_every_third
from tests.op_table.row import Arg, Op, SizesOnly

IMAGE, BOXES = np.ones((1, 4, 5, 3), np.float32), np.float32([[0, 0, 2, 2]] * 2)


def boxes(rng, shape):
    corner, size = rng.uniform(-2, 3, (shape[0], 2)), rng.uniform(0.5, 9, (shape[0], 2))
    return np.float32(np.concatenate([corner, corner + size], 1))


def indices(rng, shape):
    return rng.integers(2, size=shape, dtype=np.int32)


def pool_beside_nan(image, boxes, where):
    boxes[:, :2], boxes[:, 2:] = 0, 3  # the samples of 3 × 3 bins lie on whole pixels
    image[:, 4:], image[:, :, 3:] = np.inf, np.nan
    boxes[~where] = np.nan


def spoil(position, value):
    return lambda *args: args[position][1:2].fill(value)


def bad(image=IMAGE, boxes=BOXES, shape=(2, 2), **options):
    return partial(roi_align, image, boxes, shape, **options)


ROWS = [
    Op(
        "roi_align",
        lambda image, boxes, index, like: roi_align(image, boxes, like.shape, batch_index=index),
        [Arg("n + 1, h, w, 2"), Arg("b, 4", boxes), Arg("b", indices), SizesOnly("p, q")],
        may_be_empty=("b", "h", "p"),
        bad_values=[spoil(1, np.nan), spoil(1, np.inf), spoil(2, -1), spoil(2, 99)],
        bad_calls=[
            (bad(IMAGE[0]), "B, H, W, C"),
            (bad(boxes=np.ones((2, 5))), "batch_index"),
            (bad(np.ones((2, 4, 5, 3))), "Pass `batch_index`"),
            (bad(batch_index=[0.0, 0.0]), "Pass integers"),
            (bad(batch_index=[0]), r"shape \(2,\)"),
            (bad(where=[True] * 3), "one entry for each box"),
            (bad(shape=7), "a height and a width"),
            (bad(sampling_ratio=-1), "None for the adaptive"),
            (bad(spatial_scale=[1, 2]), "one number"),
        ],
    ),
    Op(
        "roi_align/fixed ratio",
        lambda image, boxes, where: roi_align(image, boxes, (3, 3), sampling_ratio=1, where=where),
        [Arg("1, h, w, c"), Arg("b, 4", boxes), Arg("b", all_but_every_third)],
        bad_values=[spoil(1, np.nan)],
        may_be_empty=("b", "c"),
        mask=pool_beside_nan,
    ),
]
