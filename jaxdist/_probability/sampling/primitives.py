"""The primitives that sampling and `Categorical` rest on, each with its lowerings."""

from collections.abc import Callable
from typing import Any

import jax

from jaxdist._core.lowering import Lowerings, Op
from jaxdist._probability.sampling import cpu, cpu_distinct, default, native, noise, padded, tpu

draw = Op("draw", Lowerings(default.draw, cpu=cpu.draw, tpu=tpu.draw, native=native.draw))
draw_distinct = Op("draw_distinct", Lowerings(default.draw_distinct, cpu=cpu_distinct.draw))
resample = Op("resample", Lowerings(default.resample, cpu=cpu.resample, tpu=tpu.resample))
_row_sum = Op("row_sum", Lowerings(default.row_sum, cpu=cpu.row_sum))
# A primitive, because `shape_poly` masks only those random bits that it can keep the same.
gumbel = Op("gumbel", Lowerings(noise.gumbel))
gumbel.when_padded(padded.gumbel)
draw.when_padded(padded.draw)
draw_distinct.when_padded(padded.draw_distinct)
resample.when_padded(padded.resample)
_row_sum.when_padded(padded.row_sum)


def row_sum(term: Callable[..., jax.Array], *trees: Any) -> jax.Array:
    """Return `term(*trees).sum(-1, keepdims=True)` without storing the terms.

    `term` is elementwise and closes over no array. The last axis of the first array lists the
    classes, and that of any other does so too or has size 1.
    """
    arrays, structure = jax.tree.flatten(trees)
    return _row_sum(*arrays, term=lambda *parts: term(*jax.tree.unflatten(structure, parts)))
