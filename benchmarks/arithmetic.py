"""Rows for floor and average."""

import jax.numpy as jnp
import numpy as np

import jaxdist
from benchmarks.workload import Contest, Jitted, Workload, close


def floor(scale: int) -> Contest:
    x = 9 * np.random.default_rng(0).standard_normal((2 * scale, 512, 56, 56), np.float32)
    peers = {"jnp": lambda: Jitted(jnp.floor, [x])}
    return Contest(Jitted(jaxdist.floor, [x]), peers, close(0), bandwidth_bound=True)


def average(scale: int) -> Contest:
    args = list(np.random.default_rng(0).random((2, 4096 * scale, 4096), np.float32))
    return Contest(
        Jitted(lambda a, weights: jaxdist.average(a, weights=weights), args),
        {"jnp": lambda: Jitted(lambda a, weights: jnp.average(a, weights=weights), args)},
        bandwidth_bound=True,
    )


WORKLOADS = [
    Workload("arithmetic", "floor, 2 × 512 × 56²", floor, {"jnp": 0.9}),
    Workload("arithmetic", "weighted average, 4096²", average, {"jnp": 0.8}),
]
