"""`average` on padded arrays, against NumPy in float64 at the true sizes."""

import jax
import numpy as np
import pytest

import shape_poly
from jaxdist import average
from tests.shapes.masking.support import assert_in_corner, poisoned


@pytest.mark.parametrize("scale", [1, 1e38], ids=["first pass", "second pass"])
def test_rows_that_share_their_weights_under_vmap(scale):
    rng = np.random.default_rng(0)
    a, weights = rng.uniform(1, 2, (3, 20)), scale * rng.uniform(1, 2, 20)
    run = jax.vmap(lambda row, weights: average(row, 0, weights), (0, None))
    masked = shape_poly.masked(run, "b, t", "t", constraints=["b >= 1", "t >= 1"])
    buffers = poisoned(rng, np.float32(a), (5, 32)), poisoned(rng, np.float32(weights), (32,))
    assert_in_corner(masked(*buffers, b=3, t=20), np.float32(np.average(a, 1, weights)), 1e-6)
