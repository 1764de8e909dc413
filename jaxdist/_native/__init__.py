"""C++ kernels for one CPU device, and their loader. Nothing else needs them to exist.

The kernels are compiled into one library for each instruction set. The best that the CPU has is
loaded when a program first needs a kernel.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jax

_PREFERRED = ("avx512", "avx2", "baseline")
_FOR_TESTS = ("avx2_wide",)  # the vectors of AVX-512, on a CPU that lacks it
_forced: list[str | None] = []


def instruction_set() -> str | None:
    """Return the instruction set of the kernels in use, or None if they are off or not built."""
    if _forced:
        return _forced[-1]
    if os.environ.get("JAXDIST_NATIVE") == "0":
        return None
    return next((name for name in _PREFERRED if name in runnable()), None)


@cache
def runnable() -> tuple[str, ...]:
    """Return the instruction sets that were built and that this CPU has."""
    if not _path("baseline"):
        return ()
    cpu_has = _library("baseline").jaxdist_cpu_has
    return tuple(s for s in (*_PREFERRED, *_FOR_TESTS) if _path(s) and cpu_has(s.encode()))


@contextlib.contextmanager
def using(name: str | None) -> Iterator[None]:
    """For tests: lower with this instruction set, or with None to the XLA forms.

    JAX does not know of the choice, so it reaches only a function that is jitted anew.
    """
    _forced.append(name)
    try:
        yield
    finally:
        _forced.pop()


def call(kernel: str, results: Any, *arrays: jax.Array, **attributes: Any) -> Any:
    """Run a kernel. `results` holds the shape and dtype of its result, or of each.

    `vmap` stays one call: every array gets a leading axis, of size 1 where the array is shared.
    """
    target = _register(instruction_set(), kernel)
    return jax.ffi.ffi_call(target, results, vmap_method="expand_dims")(*arrays, **attributes)


@cache
def _register(name: str, kernel: str) -> str:
    handler = jax.ffi.pycapsule(getattr(_library(name), f"jaxdist_{kernel}"))
    jax.ffi.register_ffi_target(f"jaxdist_{kernel}_{name}", handler, platform="cpu")
    return f"jaxdist_{kernel}_{name}"


@cache
def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(_path(name)))


def _path(name: str) -> Path | None:
    # An editable install keeps the libraries in a second folder of this package.
    paths = (Path(folder) / f"libkernels_{name}.so" for folder in __path__)
    return next(filter(Path.exists, paths), None)
