"""The reductions over a row, each with its lowerings and its masking rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from jaxdist._core.lowering import Lowerings, Op
from jaxdist._probability.rows import cpu, default, native, padded

_row_sum = Op("row_sum", Lowerings(default.row_sum, cpu=cpu.row_sum))
_row_sum.when_padded(padded.row_sum)


def row_sum(term: Callable[..., jax.Array], *trees: Any) -> jax.Array:
    """Return `term(*trees).sum(-1, keepdims=True)` without storing the terms.

    `term` is elementwise and closes over no array. The last axis of the first array lists the
    classes, and that of any other does so too or has size 1.
    """
    arrays, structure = jax.tree.flatten(trees)
    return _row_sum(*arrays, term=lambda *parts: term(*jax.tree.unflatten(structure, parts)))


summarize = Op(
    "summarize_rows",
    Lowerings(partial(default.summarize, row_sum), native=native.summarize),
    multiple_results=True,
)
summarize.when_padded(padded.summarize)
