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
]
