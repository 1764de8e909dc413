"""A process that has JAX alone: it runs the serialized programs that arrive on standard input."""

import pickle
import sys
import traceback

import jax
import numpy as np


def run(serialized, calls, positions):
    exported = jax.export.deserialize(serialized)
    gradient = jax.jit(lambda *args: [exported.vjp().call(*args)[i] for i in positions])
    forward = jax.jit(exported.call)
    results = [
        (forward(*args), *(gradient(*args, cotangent) if positions else ()))
        for args, cotangent in calls
    ]
    return jax.tree.map(np.asarray, results)


if __name__ == "__main__":
    sys.modules.update(jaxdist=None, shape_poly=None, z3=None)  # importing these now fails
    while sys.stdin.buffer.peek(1):
        try:
            reply = run(*pickle.load(sys.stdin.buffer))
        except Exception:
            reply = traceback.format_exc()
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
