"""The primitives that draw, each with its lowerings and its masking rule."""

from functools import partial

from jaxdist._core.lowering import Lowerings, Op
from jaxdist._probability.rows.search import bisect, compare_all_or, merge
from jaxdist._probability.sampling import cpu, cpu_distinct, native, noise, padded, race, stratified
from jaxdist._probability.sampling.independent import Sampler, pick_by_counts

# A GPU runs the default lowerings, in which no branch and no loop depends on the data.
_search = compare_all_or(bisect)
_search_on_tpu = compare_all_or(merge)  # it gathers slowly, so a long search is two sorts

draw = Op(
    "draw",
    Lowerings(
        Sampler(partial(pick_by_counts, _search)).draw,
        cpu=cpu.SAMPLER.draw,
        tpu=Sampler(partial(pick_by_counts, _search_on_tpu)).draw,
        native=native.draw,
    ),
)
draw.when_padded(padded.draw)

draw_distinct = Op("draw_distinct", Lowerings(race.draw, cpu=cpu_distinct.draw))
draw_distinct.when_padded(padded.draw_distinct)

draw_stratified = Op(
    "draw_stratified",
    Lowerings(
        partial(stratified.draw, _search),
        cpu=partial(stratified.draw, bisect),
        tpu=partial(stratified.draw, _search_on_tpu),
    ),
)
draw_stratified.when_padded(padded.draw_stratified)

# A primitive, because `shape_poly` masks only those random bits that it can keep the same.
gumbel = Op("gumbel_noise", Lowerings(noise.gumbel))
gumbel.when_padded(padded.gumbel)
