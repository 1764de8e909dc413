"""Running a function with the kernels of one instruction set, or with none."""

import jax

from jaxdist import _native


def compiled_with(instruction_set, fn, *args):
    """Return `fn` compiled with these kernels, or for None with the XLA forms."""
    with _native.using(instruction_set):
        compiled = jax.jit(lambda *args: fn(*args)).lower(*args).compile()
    assert ('custom_call_target="jaxdist_' in compiled.as_text()) == bool(instruction_set)
    return compiled


def instruction_sets():
    """Those worth testing here: avx2_wide only stands in for AVX-512 on a CPU that lacks it."""
    names = _native.runnable()
    return [name for name in names if name != "avx2_wide" or "avx512" not in names]
