"""The primitives of likelihoods, each with its lowerings and its masking rule."""

from functools import partial

import jax

from jaxdist._core.lowering import LinearOp, Lowerings, Op
from jaxdist._probability.likelihood import default, native, padded

# As primitives, these two also hide their batched scatters, on which `checkify` fails in JAX 0.10.
first_occurrences = Op("first_occurrences", Lowerings(default.first_occurrences))
_pick = LinearOp(
    "pick_classes", Lowerings(default.pick), Lowerings(default.place, native=native.place)
)
_pick.when_padded(padded.pick)
_pick.transpose.when_padded(padded.place)


def pick(rows: jax.Array, index: jax.Array) -> jax.Array:
    """Index along the last axis, at the nearest class where `index` is out of range."""
    return _pick(rows, index, shape=rows.shape)


log_prob_of_logits = Op(
    "log_prob_of_logits",
    Lowerings(partial(default.log_prob_of_logits, pick), native=native.look_up),
)
log_prob_of_logits.when_padded(padded.log_prob_of_logits)

sums_to_the_end = LinearOp(
    "sums_to_the_end", Lowerings(default.sums_to_the_end), Lowerings(default.sums_from_the_start)
)
sums_to_the_end.when_padded(padded.running_sums)
sums_to_the_end.transpose.when_padded(padded.running_sums)
