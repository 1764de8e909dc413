"""Running a function with the kernels of one instruction set, or with none."""

import jax

from jaxdist import _native


def compiled_with(instruction_set, fn, *args):
    """Return `fn` compiled with these kernels, or for None with the XLA forms."""
    with _native.using(instruction_set):
        compiled = jax.jit(lambda *args: fn(*args)).lower(*args).compile()
    assert ('custom_call_target="jaxdist_' in compiled.as_text()) == bool(instruction_set)
    return compiled
