"""The default lowerings, which a GPU runs: no branch and no loop depends on the data."""

from collections.abc import Callable
from functools import partial

import jax

from jaxdist._sampling import race, resampling
from jaxdist._sampling.independent import Sampler, pick_by_counts
from jaxdist._sampling.search import bisect, compare_all_or

draw = Sampler(partial(pick_by_counts, compare_all_or(bisect))).draw
draw_distinct = race.draw
resample = partial(resampling.resample, compare_all_or(bisect))


def row_sum(*arrays: jax.Array, term: Callable[..., jax.Array]) -> jax.Array:
    return term(*arrays).sum(-1, keepdims=True)
