"""Compile each op for an H100, with no GPU, and count its kernel launches, waits and temporaries.

It exits with 1 if an op makes the host wait for the device.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags
from jax.experimental import topologies

from benchmarks.launches import Launches, count_launches
from benchmarks.results import Count, count_table, save
from benchmarks.rows import chosen_rows
from benchmarks.workload import GpuProgram

ONLY = flags.DEFINE_multi_string("only", [""], "Compile the rows whose label contains this.")
KERNELS = flags.DEFINE_bool("kernels", False, "List each row's kernels.")
PLAIN = flags.DEFINE_bool("plain", True, "Also compile the same result in plain JAX.")
SAVE = flags.DEFINE_string("save", None, "Write the figures to this JSON file.")


def compile_for_h100(fn: Callable[..., Any], args: Sequence[Any]) -> jax.stages.Compiled:
    description = Path(__file__).with_suffix(".txtpb").read_text()
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=description, topology="1x1x1"
    )
    device = jax.sharding.SingleDeviceSharding(topology.devices[0])
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=device), args)
    # Choosing among Triton's matrix products takes a real device.
    return jax.jit(fn).lower(*shapes).compile({"xla_gpu_enable_triton_gemm": False})


def inspect(fn: Callable[..., Any], args: Sequence[Any]) -> tuple[Launches, int]:
    compiled = compile_for_h100(fn, args)
    return count_launches(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes


def count(row: GpuProgram) -> Count:
    print(f"{row.label} ...", file=sys.stderr)
    launches, temporary_bytes = inspect(row.fn, row.args)
    if KERNELS.value:
        for name, times in launches.kernels.items():
            print(f"  {times} × {name}", file=sys.stderr)
    result = Count(
        row.label,
        launches.kernels.total(),
        launches.waits,
        temporary_bytes,
        row.most_launches,
        row.most_temporary_bytes,
    )
    if row.plain and PLAIN.value:
        launches, result.plain_temporary_bytes = inspect(row.plain, row.args)
        result.plain_launches = launches.kernels.total()
    return result


def main(_: Sequence[str]) -> int:
    jax.config.update("jax_platforms", "cpu")  # CUDA's plugin compiles, and opens no device
    counts = [count(row) for row in chosen_rows("GPU_PROGRAMS", ONLY.value)]
    print(f"JAX {jax.__version__}, compiled for an H100 and not run.\n\n{count_table(counts)}")
    if SAVE.value:
        save(Path(SAVE.value), counts)
    return int(any(result.waits for result in counts))


if __name__ == "__main__":
    app.run(main)
