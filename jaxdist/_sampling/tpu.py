"""The lowerings for a TPU, which gathers slowly: a long search is two sorts."""

from functools import partial

from jaxdist._sampling import resampling
from jaxdist._sampling.independent import Sampler, pick_by_counts
from jaxdist._sampling.search import compare_all_or, merge

draw = Sampler(partial(pick_by_counts, compare_all_or(merge))).draw
resample = partial(resampling.resample, compare_all_or(merge))
