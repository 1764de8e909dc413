"""What a CPU needs beside the shared program."""

import jax
from jax import lax

CLASSES_PER_CHUNK = 1024  # so that the logits of a few thousand tokens stay in the cache


def tied_to_step(x: jax.Array, step: jax.Array) -> jax.Array:
    """Return `x`. XLA widens 16-bit floats to slice them, and would hoist that out of the loop."""
    if x.dtype.itemsize >= 4:
        return x
    return lax.platform_dependent(
        x, step, cpu=lambda *pair: lax.optimization_barrier(pair)[0], default=lambda x, _: x
    )
