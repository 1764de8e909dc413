"""The lowerings for a TPU, which gathers slowly: a long search is two sorts."""

from functools import partial

from jaxdist._probability.rows.search import compare_all_or, merge
from jaxdist._probability.sampling import resampling
from jaxdist._probability.sampling.independent import Sampler, pick_by_counts

draw = Sampler(partial(pick_by_counts, compare_all_or(merge))).draw
resample = partial(resampling.resample, compare_all_or(merge))
