"""What a run records of the machine that it runs on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks.device import Device
from benchmarks.results import Machine
from jaxdist import _native

LIBRARIES = {
    "jax": "JAX",
    "torch": "PyTorch",
    "opencv-python-headless": "OpenCV",
    "pillow": "Pillow",
}
ALLOCATOR_SETTINGS = ("GLIBC_TUNABLES", "LD_PRELOAD", "MALLOC_")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return name[1] if name else platform.machine()


def describe(device: Device) -> Machine:
    """Versions come from the packages' metadata, so that no peer is imported."""
    versions = {name: found.version for package, name in LIBRARIES.items()
                for found in metadata.distributions(name=package)}  # fmt: skip
    return Machine(
        processor=processor(),
        cores=cores(),
        gpu=None if device.is_host else device.in_jax.device_kind,
        kernels=_native.instruction_set() if device.is_host else None,
        versions=versions,
        allocator_settings=sorted(x for x in os.environ if x.startswith(ALLOCATOR_SETTINGS)),
    )
