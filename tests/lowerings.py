"""Running the program that an op has for a GPU or a TPU on a CPU."""

import jax
import pytest
from jax.interpreters import mlir

PLATFORMS = ("cpu", "cuda", "tpu")


def give_the_cpu_the_lowerings_of(platform):
    """Make the CPU take `platform`'s side of every choice made through JAX's public interface.

    Call this before importing jaxdist. It lasts for the process, since JAX caches what it traces.
    JAX's own primitives keep their CPU rules.
    """
    choose, register = jax.lax.platform_dependent, mlir.register_lowering
    stand_in = platform

    def platform_dependent(*args, default=None, **branches):
        branches["cpu"] = branches.get(stand_in, default)
        return choose(*args, default=default, **branches)

    def register_lowering(primitive, rule, platform=None, **options):
        if platform != "cpu":
            register(primitive, rule, platform, **options)
        if platform == stand_in or (platform, stand_in) == ("gpu", "cuda"):
            register(primitive, rule, "cpu", **options)

    jax.lax.platform_dependent, mlir.register_lowering = platform_dependent, register_lowering


def exported_for(platform, fn, *args):
    """Return `fn` as JAX itself lowers it for `platform`, in an export that a CPU will call."""
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    return jax.export.export(jax.jit(fn), platforms=[platform], disabled_checks=anywhere)(*args)


def jit_on_cpu(exported):
    """Return a function that runs an accelerator's export on the CPU."""
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator runs its own programs")
    # JAX 0.12 lowers a GPU's `cumsum` to a scan. Beyond 16 elements this pass makes of it a `map`
    # with a call inside, on which the CPU's compiler aborts. Without the pass it is a loop.
    options = {"xla_disable_hlo_passes": "associative-scan-rewriter"}
    return jax.jit(exported.call, compiler_options=options)
