"""Masked training steps for the H100's compiler, beside the same steps without masks."""

import jax
import numpy as np

import shape_poly
from benchmarks.varying_models import CNN, ENCODER, GRAPH, LSTM, Task
from benchmarks.workload import GpuProgram


def _masked_step(label: str, task: Task, **sizes: int) -> GpuProgram:
    args = jax.eval_shape(lambda: (task.initial_state(**sizes), *task.batch(**sizes)))
    masked = shape_poly.masked(
        task.new_step(), None, task.specs, None, constraints=[f"{n} >= 1" for n in sizes]
    )
    true_sizes = dict.fromkeys(sizes, jax.ShapeDtypeStruct((), np.int32))
    return GpuProgram(
        f"masked training step, {label}",
        lambda sizes, *args: masked(*args, **sizes),
        (true_sizes, *args),
        plain=lambda _, *args: task.new_step()(*args),
        most_launches_over_plain=1.25,
    )


GPU_PROGRAMS = [
    _masked_step("encoder", ENCODER, t=128),
    _masked_step("bidirectional LSTM", LSTM, t=128),
    _masked_step("CNN", CNN, h=64, w=64),
    _masked_step("graph network", GRAPH, n=512, e=2048),
]
