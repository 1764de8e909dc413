"""C++ kernels for one CPU device, and their loader. Nothing else needs them to exist.

The kernels are compiled into one library for each instruction set, and programs get the best that
the CPU has. All are registered at import, since a serialized executable may name any of them.
"""

import contextlib
import ctypes
import os
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jax

KERNELS = (
    *("resample", "crop"),
    *("grid_sample", "grid_splat", "grid_gradient"),
    *("cubic_sample", "cubic_splat", "cubic_gradient"),
    *("summarize_logits", "truncate_logits", "look_up", "place", "pick_by_counts"),
)
_PREFERRED = ("avx512", "avx2", "baseline")
_FOR_TESTS = ("avx2_wide",)  # the vectors of AVX-512, on a CPU that lacks it
_forced: list[str | None] = []
_unreported: list[str] = []  # why libraries did not load


def instruction_set() -> str | None:
    """Return the instruction set of the kernels in use, or None if they are off or not there."""
    if _forced:
        return _forced[-1]
    if _are_off():
        return None
    best = next((name for name in _PREFERRED if name in runnable()), None)
    if _unreported:
        reason, _unreported[:] = _unreported[0], []
        warnings.warn(
            f"jaxdist could not load a library of native CPU kernels ({reason}), so its ops run "
            f"{f'with the {best} kernels' if best else 'in plain XLA'}, which is slower. Install "
            "jaxdist again in this environment, or set JAXDIST_NATIVE=0 to do without kernels.",
            RuntimeWarning,
            stacklevel=2,
        )
    return best


@cache
def runnable() -> tuple[str, ...]:
    """Return the instruction sets that were built, that this CPU has, and that load."""
    if not (baseline := _load("baseline")):
        return ()
    wanted = (s for s in (*_PREFERRED, *_FOR_TESTS) if baseline.jaxdist_cpu_has(s.encode()))
    return tuple(filter(_load, wanted))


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
    target = f"jaxdist_{kernel}_{instruction_set()}"
    return jax.ffi.ffi_call(target, results, vmap_method="expand_dims")(*arrays, **attributes)


def library_in(folder: str | Path, name: str = "baseline") -> Path:
    return Path(folder) / f"libkernels_{name}.so"


@cache
def _load(name: str) -> ctypes.CDLL | None:
    """Return the library for an instruction set, with its kernels registered, if there is one."""
    # An editable install keeps the libraries in a second folder of this package.
    path = next(filter(Path.exists, (library_in(folder, name) for folder in __path__)), None)
    if not path:
        return None
    try:
        library = ctypes.CDLL(str(path))
        handlers = {kernel: getattr(library, f"jaxdist_{kernel}") for kernel in KERNELS}
        for kernel, handler in handlers.items():
            target = f"jaxdist_{kernel}_{name}"
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform="cpu")
    except (OSError, AttributeError, RuntimeError) as error:  # unloadable, stale, or refused by XLA
        _unreported.append(str(error))
        return None
    return library


def _are_off() -> bool:
    return os.environ.get("JAXDIST_NATIVE") == "0"


if folder := os.environ.get("JAXDIST_TEST_KERNELS"):  # another build, such as a sanitised one
    __path__.insert(0, folder)
if not _are_off():
    runnable()
