"""The primitives of `Categorical`, each with its lowerings."""

import jax

from jaxdist._core.lowering import LinearOp, Lowerings, Op
from jaxdist._probability.likelihood import default, native, padded
from jaxdist._probability.truncation import accelerator, cpu

keep = Op(
    "keep", Lowerings(default.keep, cpu.keep, accelerator.keep_on_gpu, accelerator.keep_on_tpu)
)
sums_to_the_end = LinearOp(
    "sums_to_the_end", Lowerings(default.sums_to_the_end), Lowerings(default.sums_from_the_start)
)
# As primitives, these two also hide their batched scatters, on which `checkify` fails in JAX 0.10.
first_occurrences = Op("first_occurrences", Lowerings(default.first_occurrences))
_pick = LinearOp(
    "pick",
    Lowerings(default.pick),
    transpose=Lowerings(default.place, native=native.place),
)
keep.when_padded(padded.keep)
sums_to_the_end.when_padded(padded.running_sums)
sums_to_the_end.transpose.when_padded(padded.running_sums)
_pick.when_padded(padded.pick)
_pick.transpose.when_padded(padded.place)


def pick(rows: jax.Array, index: jax.Array) -> jax.Array:
    """Index along the last axis, at the nearest class where `index` is out of range."""
    return _pick(rows, index, shape=rows.shape)
