"""The calls on which we are compared with PyTorch, both live and from a recording."""

import itertools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxdist

RECORDING = Path(__file__).with_name("warp_recorded.npz")
PADDING_MODES = ("zeros", "border", "reflection")  # PyTorch has no "wrap"


class Case(NamedTuple):
    rank: int
    method: str
    padding_mode: str
    align_corners: bool

    def __str__(self):
        corners = "aligned" if self.align_corners else "unaligned"
        return f"{self.rank}d-{self.method}-{self.padding_mode}-{corners}"

    def sample(self, image, grid):
        options = {"padding_mode": self.padding_mode, "align_corners": self.align_corners}
        return jaxdist.grid_sample(image, grid, self.method, **options)

    def with_gradients(self, image, grid, cotangent):
        result, pullback = jax.vjp(self.sample, image, grid)
        return result, *pullback(cotangent)


METHODS = [(2, "nearest"), (2, "bilinear"), (2, "bicubic"), (3, "nearest"), (3, "bilinear")]
CASES = [
    Case(*method, *options)
    for method in METHODS
    for options in itertools.product(PADDING_MODES, (False, True))
]


def assert_agrees(actual, expected, tolerance):
    """Compare values and gradients, relative to their largest magnitude where that is above 1."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        scale = np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)
