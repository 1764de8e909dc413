from jax.scipy.special import digamma, erf, erfinv, gammaln

from jaxdist._probability.categorical import Categorical
from jaxdist._probability.sampling import multinomial
from jaxdist._probability.transforms import constraint_check, logit2prob, prob2logit, sum_right_most

__all__ = [
    "Categorical",
    "constraint_check",
    "digamma",
    "erf",
    "erfinv",
    "gammaln",
    "logit2prob",
    "multinomial",
    "prob2logit",
    "sum_right_most",
]
