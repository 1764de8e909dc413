"""Compile each op for an H100, with no GPU, and count its kernel launches, waits and temporaries.

It exits with 1 if a row fails, or if an op makes the host wait for the device.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from benchmarks import command, report, rows
from benchmarks.launches import Launches, count_launches
from benchmarks.results import Count
from benchmarks.workload import GpuProgram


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


def count(row: GpuProgram, flags: argparse.Namespace) -> Count:
    print(f"{row.label} ...", file=sys.stderr)
    launches, temporary_bytes = inspect(row.fn, row.args)
    if flags.kernels:
        for name, times in launches.kernels.items():
            print(f"  {times} × {name}", file=sys.stderr)
    result = Count(row.label, launches.kernels.total(), launches.waits, temporary_bytes)
    if row.plain and not flags.noplain:
        launches, result.plain_temporary_bytes = inspect(row.plain, row.args)
        result.plain_launches = launches.kernels.total()
    return result


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.parser(__doc__)
    parser.add_argument("--kernels", action="store_true", help="list each row's kernels")
    parser.add_argument("--noplain", action="store_true", help="leave out plain JAX's programs")
    flags = parser.parse_args(argv)
    jax.config.update("jax_platforms", "cpu")  # CUDA's plugin compiles, and opens no device
    log = command.Log(flags)
    for row in log.choose("h100", rows.gpu_programs()):
        with log.attempt(row.title):
            log.add(count(row, flags))
    print(report.everything(log.records))
    return log.finish() or int(any(result.waits for result in log.records.of_kind(Count)))


if __name__ == "__main__":
    sys.exit(main())
