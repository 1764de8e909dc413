"""Draws from padded rows: what each scheme promises holds of the true classes and draws."""

import jax
import numpy as np
import pytest

import shape_poly
from jaxdist import multinomial
from tests.shapes.masking.support import poisoned


def masked_draws(weights, count, room, **options):
    """Return the buffer of `count` draws a row. `room` is that of the rows, classes and draws."""

    def run(weights, like):
        return multinomial(jax.random.key(0), weights, like.shape[0], **options)

    masked = shape_poly.masked(run, "b, k", "n", constraints=["b >= 1", "k >= 1", "n >= 1"])
    buffer = poisoned(np.random.default_rng(0), np.float32(weights), room[:2])
    return np.asarray(
        masked(buffer, np.zeros(room[2], bool), b=len(weights), k=len(weights[0]), n=count)
    )


@pytest.mark.parametrize("scheme", ["stratified", "systematic"])
def test_resampling_divides_by_the_true_number_of_draws(scheme):
    draws = masked_draws([[1, 0, 3, 2]], 6, (2, 7, 11), scheme=scheme)
    np.testing.assert_array_equal(draws[0, :6], [0, 2, 2, 2, 3, 3])


def test_distinct_draws_need_classes_for_the_true_draws_alone():
    draws = masked_draws([[1, 0, 3, 2], [1, 0, 0, 2]], 3, (3, 10, 9), replacement=False)
    np.testing.assert_array_equal(np.sort(draws[:2, :3]), [[0, 2, 3], [-1, -1, -1]])


def test_long_rows_are_rescaled_or_refused_beside_junk_rows():
    logits = np.full((3, 700), -np.inf)
    logits[0, 5], logits[1, 699], logits[2, 9] = 0, 1e4, np.nan
    draws = masked_draws(logits, 2, (5, 900, 3), from_logits=True)
    np.testing.assert_array_equal(draws[:3, :2], [[5, 5], [699, 699], [-1, -1]])
