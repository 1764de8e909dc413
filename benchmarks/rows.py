"""The modules that define rows, in the order of the tables."""

import importlib

from benchmarks.workload import GpuProgram, Workload

TIMED = (
    *("resize", "resized_crop", "warp", "roi", "probability", "losses"),
    *("arithmetic", "eager", "shapes", "masked_ops"),
)
COMPILED = (
    *("resize_gpu", "warp", "roi", "probability_gpu", "losses"),
    *("arithmetic", "conv_gpu", "varying_gpu"),
)


def workloads() -> list[Workload]:
    modules = (importlib.import_module(f"benchmarks.{name}") for name in TIMED)
    return [row for module in modules for row in module.WORKLOADS]


def gpu_programs() -> list[GpuProgram]:
    modules = (importlib.import_module(f"benchmarks.{name}") for name in COMPILED)
    return [row for module in modules for row in module.GPU_PROGRAMS]
