"""Rows for what a call costs outside `jit`, on inputs so small that overhead is all there is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from benchmarks.workload import Contest, Plain, Workload, close

Call = Callable[..., Any]
SHAPE = (2, 5, 5, 3)


def eager_row(label: str, ours: Call, jaxs: Call | None, *args: Any) -> Workload:
    def build(scale: int) -> Contest:
        on_device = jax.device_put(args)

        def waiting(fn: Call) -> Plain:
            return Plain(lambda: fn(*on_device).block_until_ready())

        peers = {"JAX, eager": partial(waiting, jaxs)} if jaxs else {}
        return Contest(
            waiting(ours), peers | {"our jit": lambda: waiting(jax.jit(ours))}, close(1e-5)
        )

    return Workload("eager calls", label, build, {}, grows=False)


RNG = np.random.default_rng(0)
IMAGES, GRID = RNG.random((2, 8, 8, 3), np.float32), RNG.random((2, 4, 4, 2), np.float32)
ROWS, LABELS, KEY = RNG.random((4, 10), np.float32), np.arange(4), np.uint32([0, 1])

WORKLOADS = [
    eager_row("floor_mod", jaxdist.floor_mod, jnp.mod, ROWS, ROWS + 1),
    eager_row(
        "average",
        lambda a, weights: jaxdist.average(a, -1, weights),
        lambda a, weights: jnp.average(a, -1, weights),
        ROWS,
        ROWS,
    ),
    eager_row(
        "multinomial",
        lambda key, weights: jaxdist.multinomial(key, weights, 3),
        lambda key, weights: jax.random.choice(key, 10, (3,), p=weights),
        KEY,
        np.eye(10, dtype=np.float32)[2],  # one possible class, so that the results can be compared
    ),
    eager_row(
        "Categorical and log_prob",
        lambda logits, labels: jaxdist.Categorical(logits=logits).log_prob(labels),
        lambda logits, labels: jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[
            :, 0
        ],
        ROWS,
        LABELS,
    ),
    eager_row(
        "resize",
        lambda x: jaxdist.resize(x, SHAPE),
        lambda x: jax.image.resize(x, SHAPE, "linear"),
        IMAGES,
    ),
    eager_row("grid_sample", jaxdist.grid_sample, None, IMAGES, GRID),
    eager_row("divisive_normalization", jaxdist.divisive_normalization, None, IMAGES),
]
