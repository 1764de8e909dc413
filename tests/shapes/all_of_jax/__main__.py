"""Prints how much of the table plain `jax.export` exports: `python -m tests.shapes.all_of_jax`."""

import warnings

import jax

from tests.shapes.all_of_jax.calls import CALLS
from tests.shapes.all_of_jax.refused import MASKED_IF_SMALL, NOT_EXPORTED, NOT_MASKED
from tests.shapes.all_of_jax.survey import Trial

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jax.config.update("jax_disable_most_optimizations", True)
    counts = {
        "`jax.export`": sum(Trial(*row).plain_export_works() for row in CALLS.items()),
        "`export_program`": len(CALLS) - len(NOT_EXPORTED),
        "`masked`": len(CALLS) - len(NOT_MASKED + MASKED_IF_SMALL),
    }
    for tool, count in counts.items():
        print(f"| {tool} | {count} of {len(CALLS)} | {count / len(CALLS):.1%} |")
