"""The normalisations on padded images, against the same calls at the true sizes."""

from functools import partial

import numpy as np
import pytest

from jaxdist import subtractive_normalization
from tests.shapes.masking.support import assert_masks


@pytest.mark.parametrize("kernel", [np.hanning(23), np.tri(3, 5, 1)], ids=["cut to size", "2-D"])
def test_the_kernel_meets_the_true_border(kernel):
    run, constraints = partial(subtractive_normalization, kernel=kernel), ["h >= 1", "w >= 1"]
    room = {"h": 9, "w": 16}
    assert_masks(run, ["h, w, 2"], room, trials=1, gradient=True, constraints=constraints)
