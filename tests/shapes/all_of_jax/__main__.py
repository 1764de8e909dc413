"""Prints how much of the table plain `jax.export` exports: `python -m tests.shapes.all_of_jax`."""

import warnings

import jax
import jax.numpy as jnp

from tests.shapes.all_of_jax.calls import CALLS
from tests.shapes.all_of_jax.refused import MASKED_IF_SMALL, NOT_EXPORTED, NOT_MASKED


def plain_jax_exports(call):
    """With the bounds that we get. Its results are not checked, so this flatters it."""
    scope = jax.export.SymbolicScope(["n <= 100", "m <= 100"] if call.has_fft else [])
    types = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(text, scope=scope), dtype or "float32")
        for dtype, _, text in (spec.rpartition(":") for spec in call.specs)
    ]
    try:
        jax.export.export(jax.jit(lambda *xs: jax.tree.map(jnp.asarray, call.fn(*xs))))(*types)
    except Exception:
        return False
    return True


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    counts = {
        "`jax.export`": sum(map(plain_jax_exports, CALLS.values())),
        "`export_program`": len(CALLS) - len(NOT_EXPORTED),
        "`masked`": len(CALLS) - len(NOT_MASKED + MASKED_IF_SMALL),
    }
    for tool, count in counts.items():
        print(f"| {tool} | {count} of {len(CALLS)} | {count / len(CALLS):.1%} |")
