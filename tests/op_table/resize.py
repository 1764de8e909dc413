import numpy as np

import jaxdist
from tests.op_table.row import Arg, Op, SizesOnly

IMAGE = Arg("b, h, w, 2")
TARGET = SizesOnly("p, q")


def to_target(*args, **options):
    def call(image, target):
        return jaxdist.resize(image, target.shape, *args, axes=(1, 2), **options)

    return call


def bad(*args, **options):
    return lambda: jaxdist.resize(np.ones((4, 6), np.float32), *args, **options)


def spoil_skipped_samples(signal, target):
    signal[:, 0::3], signal[:, 2::3] = np.nan, np.inf


def draw_boxes(rng, shape):
    """Return boxes that touch the first pixel. Some flip, and some are larger than the image."""
    edges = np.stack(
        [rng.uniform(-2.9, 0.9, (shape[0], 2)), rng.uniform(1.1, 6.9, (shape[0], 2))], 1
    )
    return rng.permuted(edges, axis=1).reshape(shape).astype(np.float32)


def crop(image, box, target):
    return jaxdist.resized_crop(image, box, target.shape, fill_value=[0.5, -1])


def bad_crop(image_shape, box, shape=(2, 2), **options):
    return lambda: jaxdist.resized_crop(np.ones(image_shape), box, shape, **options)


def spoil_box(*values):
    def spoil(image, box, target):
        box[1] = values

    return spoil


def spoil_outside_of_boxes(image, box, target):
    box[:] = 1.25, 0.5, 4.75, 3
    image[:, 3:], image[:, :, 0], image[:, :, 5:] = np.nan, np.inf, -np.inf


ROWS = [
    Op(
        "resize",
        to_target(),
        [IMAGE, TARGET],
        may_be_empty=("b", "p"),
        bad_calls=[
            (bad((2,)), "size for every axis"),
            (bad((2, -1)), "at least 0"),
            (bad((2, 2.5)), "integer"),
            (bad((2, 2), axes=0), "one size for each"),
            (bad((2, 2), axes=(1, -1)), "repeats"),
            (bad((2, 2), "cubik"), "Did you mean 'cubic'"),
            (bad((2, 2), convention="pil"), "convention"),
            (bad((2, 2), precision="best"), "precision"),
            (bad(), "neither of `shape` and `scale`"),
            (bad((2, 2), scale=2), "both of `shape` and `scale`"),
            (bad(scale=(2, 2, 2)), "one for each of `axes`"),
            (bad(scale=0), "above 0"),
            (bad(scale="2"), "positive numbers"),
            (bad((2, 2), dtype=np.complex64), "float or integer type"),
            (lambda: jaxdist.resize(np.ones((0,)), (4,)), "empty"),
        ],
    ),
    Op("resize/nearest", to_target("nearest"), [IMAGE, TARGET], may_be_empty=("b", "q")),
    Op(
        "resize/thirds",
        lambda signal, target: jaxdist.resize(signal, target.shape, "cubic", False, axes=1),
        [Arg("b, 3 * n"), SizesOnly("n")],
        mask=spoil_skipped_samples,
    ),
    Op(
        "resized_crop",
        crop,
        [IMAGE, Arg("b, 4", draw_boxes), TARGET],
        may_be_empty=("b", "p"),
        bad_calls=[
            (bad_crop((4, 6), [0, 0, 2, 2]), "channel axis"),
            (bad_crop((4, 6, 1), [0, 0, 2]), "x0, y0, x1, y1"),
            (bad_crop((4, 6, 1), [0, 0, 2, 2], (2, 2, 1)), "height, width"),
            (bad_crop((4, 6, 1), [0, 0, 2, 2], (2, 2**30)), "past the limit"),
            (bad_crop((4, 6, 1), [0, 0, 2, 2], channel_axis=1), "-3 for channels first"),
            (bad_crop((4, 6, 1), [0, 0, 2, 2], fill_value=[1, 2]), "1 channels"),
            (bad_crop((4, 6, 1), [0, 0, 2, 2], fill_value=-1, dtype=np.uint8), "cannot hold"),
            (bad_crop((3, 4, 6, 1), np.ones((2, 4))), "do not broadcast"),
            (bad_crop((4, 6, 1), [0, 0, 2, 2], method="cubik"), "Did you mean 'cubic'"),
        ],
        bad_values=[
            spoil_box(0, 0, np.nan, 2),
            spoil_box(0, 0, 2, np.inf),
            spoil_box(2, 0, 2, 3),
            spoil_box(0, 0, 1e9, 3),
        ],
        mask=spoil_outside_of_boxes,
    ),
]
