"""Rows for floor and average."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from benchmarks.workload import Contest, GpuProgram, Jitted, Workload, close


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

MATRICES = [jax.ShapeDtypeStruct((4096, 4096), np.float32)] * 2
GPU_PROGRAMS = [
    GpuProgram(
        "weighted average, 4096²",
        lambda a, weights: jaxdist.average(a, weights=weights),
        MATRICES,
        most_launches=6,
        plain=lambda a, weights: jnp.average(a, weights=weights),
    ),
    GpuProgram(
        "weighted average with both gradients, 4096²",
        jax.value_and_grad(lambda a, weights: jaxdist.average(a, weights=weights), (0, 1)),
        MATRICES,
    ),
    GpuProgram(
        "floor_divide and floor_mod, 4096²",
        lambda x, y: (jaxdist.floor_divide(x, y), jaxdist.floor_mod(x, y)),
        MATRICES,
        plain=jnp.divmod,
    ),
]
