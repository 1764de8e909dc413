"""Fast, differentiable JAX ops that export once for every size."""

from jax.scipy.special import digamma, erf, erfinv, gammaln

from jaxdist._arithmetic.average.api import average
from jaxdist._arithmetic.conv.api import conv, conv_transpose
from jaxdist._arithmetic.rounding.api import floor, floor_divide, floor_mod
from jaxdist._image.crop.api import resized_crop
from jaxdist._image.normalization.api import (
    contrastive_normalization,
    divisive_normalization,
    subtractive_normalization,
)
from jaxdist._image.resize.api import resize
from jaxdist._image.roi.api import roi_align
from jaxdist._image.warp.api import affine_grid, bilinear_sampler, grid_sample
from jaxdist._probability.building_blocks import constraint_check, sum_right_most
from jaxdist._probability.categorical import Categorical
from jaxdist._probability.conversions import logit2prob, prob2logit
from jaxdist._probability.likelihood.api import multinomial_log_prob
from jaxdist._probability.loss.api import linear_cross_entropy
from jaxdist._probability.sampling.api import multinomial

__version__ = "0.2.0"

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
    "linear_cross_entropy",
    "logit2prob",
    "multinomial",
    "multinomial_log_prob",
    "prob2logit",
    "resize",
    "resized_crop",
    "roi_align",
    "subtractive_normalization",
    "sum_right_most",
]

# A pickle stores this path, as for a `partial` of an op in a model, and private paths may move.
for _public in map(globals().__getitem__, __all__):
    if _public.__module__.startswith("jaxdist."):
        _public.__module__ = __name__
