from functools import partial

import numpy as np

from jaxdist import average, floor, floor_divide, floor_mod
from tests.op_table.row import Arg, Op, uniform

MATRIX = np.ones((3, 5), np.float32)
POSITIVE = uniform(0.5, 2)


def nonzero(rng, shape):
    return POSITIVE(rng, shape) * rng.choice(np.float32([-1, 1]), shape)


def division_row(divide):
    return Op(
        divide.__name__,
        divide,
        [Arg("b, n", uniform(-9, 9)), Arg("n", nonzero)],
        may_be_empty=("b", "n"),
        bad_calls=[
            (lambda: divide(MATRIX, np.ones((3, 4))), r"\(3, 5\).*\(3, 4\)"),
            (lambda: divide(1j, 2.0), "real numbers"),
            (lambda: divide(np.uint8([7]), 300), "300.*uint8"),
            (lambda: divide(np.uint32([3 * 10**9]), [7]), "uint32.*int32"),
            (lambda: divide([np.array([2**32])], 7), "do not fit int32"),
        ],
    )


def cancel_weights(a, weights):
    weights[1] = 0
    weights[1, :2] = 1, -1


def hide_non_finite_values(a, weights):
    a[0, 0], a[1, 1], a[2, 2] = np.nan, np.inf, -np.inf
    weights[~np.isfinite(a)] = 0


def hide_the_first_step(a, mask):
    a[:, 0], mask[:, 0] = np.nan, 0


ROWS = [
    Op(
        "floor",
        floor,
        [Arg("b, n")],
        may_be_empty=("b", "n"),
        bad_calls=[
            (lambda: floor(np.int32([1])), "int32"),
            (lambda: floor(1.0, gradient="straight"), "Did you mean 'straight_through'"),
        ],
    ),
    Op(
        "floor/straight_through",
        partial(floor, gradient="straight_through"),
        [Arg("b, n")],
        true_derivative=False,
    ),
    division_row(floor_divide),
    division_row(floor_mod),
    Op(
        "average",
        lambda a, weights: average(a, -1, weights),
        [Arg("b, n"), Arg("b, n", POSITIVE)],
        bad_calls=[
            (lambda: average(MATRIX, weights=np.ones(5)), "Pass the `axis`"),
            (lambda: average(MATRIX, 1, np.ones((1, 1, 5))), "wrong rank"),
            (lambda: average(MATRIX, 1, np.ones((2, 5))), "do not broadcast"),
            (lambda: average(MATRIX, 1, np.ones(3)), "wrong length"),
            (lambda: average(MATRIX, 2), "out of range"),
            (lambda: average(MATRIX, (1, -1)), "repeats"),
            (lambda: average(MATRIX, 0.5), "integer"),
            (lambda: average(MATRIX, keepdims="yes"), "True or False"),
        ],
        bad_values=[cancel_weights],
        mask=hide_non_finite_values,
    ),
    Op(
        "average/shared weights",
        lambda a, weights: average(a, (2, 1), weights),
        [Arg("b, h, w, c"), Arg("w, h", POSITIVE)],
        may_be_empty=("b", "c"),
    ),
    Op(
        "average/broadcast mask",
        lambda a, mask: average(a, (1, 2), mask),
        [Arg("b, t, c"), Arg("b, t, 1", POSITIVE)],
        mask=hide_the_first_step,
    ),
    Op("average/unweighted", partial(average, axis=(1, 2), keepdims=True), [Arg("b, h, w")]),
]
