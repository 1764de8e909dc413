"""The statistics as one differentiable function, and the primitive of its tangents."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad

from jaxdist._core.lowering import Lowerings, Op, Vmaps
from jaxdist._probability.loss import cpu
from jaxdist._probability.loss.statistics import (
    BY_CLASS,
    Plan,
    Statistics,
    all_tangents,
    chunk_tangents,
    compute_statistics,
    take_chunks,
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def statistics(plan: Plan, *arrays: jax.Array) -> Statistics:
    """Take the hidden states, the kernel, the bias, the cap and the labels.

    The kernel and the bias are split. The other floats have the working dtype, as has the bias.
    """
    return _for_each_platform(lambda plan: compute_statistics(plan, *arrays), plan)


@statistics.defjvp
def _statistics_jvp(plan: Plan, primals: Any, tangents: Any) -> tuple[Statistics, Statistics]:
    result = statistics(plan, *primals)
    known = result.peak, result.log_total, result.entropy
    changes = _changes(*tangents[:4], *primals, *known, plan=plan)
    return result, Statistics(jnp.zeros_like(result.peak), *jnp.unstack(changes, axis=-1))


def _for_each_platform(run: Callable[[Plan], Any], plan: Plan) -> Any:
    on_cpu = plan._replace(chunks=plan.chunks.of_about(cpu.CLASSES_PER_CHUNK))
    if on_cpu == plan:
        return run(plan)
    return lax.platform_dependent(cpu=lambda: run(on_cpu), default=lambda: run(plan))


class _Tangents(Op):
    """`all_tangents`, which is linear in its first four arrays, with a transpose written by hand.

    JAX's own would add a kernel-sized array, zero outside one chunk, to the gradient at every step.
    `jax.custom_vjp` would rule out forward mode.
    """

    def __init__(self) -> None:
        super().__init__("linear_cross_entropy_jvp", Lowerings(all_tangents))
        ad.primitive_transposes[self._primitive] = self._transpose

    def _transpose(self, cotangent: Any, *args: Any, vmaps: Vmaps, plan: Plan) -> list[Any]:
        cotangent = ad.instantiate_zeros(cotangent)
        wanted = [i for i, x in enumerate(args) if ad.is_undefined_primal(x)]
        arrays = [
            ad.instantiate_zeros(ad.Zero(x.aval)) if i in wanted else x for i, x in enumerate(args)
        ]

        def add_chunk(plan: Plan, gradients: list[jax.Array], step: jax.Array) -> list[jax.Array]:
            own = take_chunks(plan, arrays, step)
            changes = functools.reduce(
                jax.vmap, vmaps, functools.partial(chunk_tangents, plan, step)
            )

            def of_wanted(*tangents: jax.Array) -> jax.Array:
                given = dict(zip(wanted, tangents, strict=True))
                return changes(*(given.get(i, x) for i, x in enumerate(own)))

            shares = jax.vjp(of_wanted, *(own[i] for i in wanted))[1](cotangent)
            return [
                plan.chunks.put(gradient, share, step) if i in BY_CLASS else gradient + share
                for i, gradient, share in zip(wanted, gradients, shares, strict=True)
            ]

        def run(plan: Plan) -> list[jax.Array]:
            return plan.chunks.fold(functools.partial(add_chunk, plan), [arrays[i] for i in wanted])

        found = dict(zip(wanted, _for_each_platform(run, plan), strict=True))
        return [found.get(i) for i in range(len(args))]


_changes = _Tangents()
