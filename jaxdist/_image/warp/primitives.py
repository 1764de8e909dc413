"""The primitives that sample one image, `(*spatial, C)`, at points, `(*out, d)`.

Left to itself, JAX would keep an `(N, C)` array per tap for the backward pass. These keep nothing
but the arguments.
"""

import math
from functools import partial
from typing import Any

import jax

from jaxdist._core.lowering import Function, LinearOp, Lowerings, Native
from jaxdist._core.parts import vmap_in_groups
from jaxdist._image.warp import cpu, cpu_splat, default, native, padded


def _on_a_list(lowerings: Lowerings, image_at: int | None) -> Lowerings:
    """Let lowerings for a list of points, `(N, d)`, take any array of them, which comes last.

    All arrays run along the points but the image: the argument at `image_at`, or else the result.
    """

    def listed(fn: Function) -> Function:
        def run(*arrays: jax.Array, **options: Any) -> jax.Array:
            out = arrays[-1].shape[:-1]
            lists = (
                x if i == image_at else x.reshape(math.prod(out), x.shape[-1])
                for i, x in enumerate(arrays)
            )
            result = fn(*lists, **options)
            return result if image_at is None else result.reshape(*out, result.shape[-1])

        return run

    default, cpu, one_cpu, kernel = (
        lowerings.default,
        lowerings.cpu,
        lowerings.one_cpu,
        lowerings.native,
    )
    return lowerings._replace(
        default=listed(default),
        cpu=cpu and listed(cpu),
        one_cpu=one_cpu and listed(one_cpu),
        native=kernel and Native(listed(kernel.run), kernel.accepts),
    )


grid_sample = LinearOp(
    "grid_sample",
    _on_a_list(Lowerings(default.sample, cpu=cpu.sample, native=native.sample), image_at=0),
    _on_a_list(
        Lowerings(
            default.splat,
            cpu=partial(cpu_splat.splat, one_device=False),
            one_cpu=partial(cpu_splat.splat, one_device=True),
            one_cpu_vmap=vmap_in_groups,
            native=native.splat,
        ),
        image_at=None,
    ),
    shares_first=(True, True),
)
grid_sample_change = LinearOp(
    "grid_sample_change",
    _on_a_list(Lowerings(default.points_jvp), image_at=1),
    _on_a_list(
        Lowerings(default.points_gradient, cpu=cpu.points_gradient, native=native.points_gradient),
        image_at=1,
    ),
)
grid_sample.when_padded(padded.sample)
grid_sample.transpose.when_padded(padded.splat)
grid_sample_change.transpose.when_padded(padded.points_gradient)
