"""The default lowerings, which a GPU runs: no branch and no loop depends on the data."""

from collections.abc import Callable
from functools import partial

import jax

from jaxdist._probability.rows.search import bisect, compare_all_or
from jaxdist._probability.sampling import race, resampling
from jaxdist._probability.sampling.independent import Sampler, pick_by_counts

draw = Sampler(partial(pick_by_counts, compare_all_or(bisect))).draw
draw_distinct = race.draw
resample = partial(resampling.resample, compare_all_or(bisect))


def row_sum(*arrays: jax.Array, term: Callable[..., jax.Array]) -> jax.Array:
    return term(*arrays).sum(-1, keepdims=True)
