"""Fast, differentiable JAX ops that export once for every size."""

from jax.scipy.special import digamma, erf, erfinv, gammaln

from jaxdist._average import average
from jaxdist._conv import conv, conv_transpose
from jaxdist._image.grid_sample import affine_grid, bilinear_sampler, grid_sample
from jaxdist._image.normalization import (
    contrastive_normalization,
    divisive_normalization,
    subtractive_normalization,
)
from jaxdist._image.resize import resize
from jaxdist._probability.categorical import Categorical
from jaxdist._probability.sampling import multinomial
from jaxdist._probability.transforms import constraint_check, logit2prob, prob2logit, sum_right_most
from jaxdist._rounding import floor, floor_divide, floor_mod

__all__ = [
    "Categorical",
    "affine_grid",
    "average",
    "bilinear_sampler",
    "constraint_check",
    "contrastive_normalization",
    "conv",
    "conv_transpose",
    "digamma",
    "divisive_normalization",
    "erf",
    "erfinv",
    "floor",
    "floor_divide",
    "floor_mod",
    "gammaln",
    "grid_sample",
    "logit2prob",
    "multinomial",
    "prob2logit",
    "resize",
    "subtractive_normalization",
    "sum_right_most",
]
