"""Training and serving on sizes that change, beside `jax.jit` and PyTorch."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from benchmarks import command, report, single_steps, size_tables, whole_runs
from benchmarks.measure import Settings
from benchmarks.results import Pair, Step, Training
from benchmarks.varying_models import CNN, ENCODER, GRAPH, LSTM
from benchmarks.whole_runs import WholeRun


class Part(NamedTuple):
    title: str
    measure: Callable[[str, Settings], Training | Step | Pair]


RUNS = {
    "encoder": WholeRun(ENCODER, 100, {"t": (8, 256)}, "lengths {t}", (32, 64, 128, 192, 256)),
    "CNN": WholeRun(CNN, 200, {"h": (33, 96), "w": (33, 96)}, "{h} × {w} pixels"),
    "graphs": WholeRun(GRAPH, 200, {"n": (200, 1000), "e": (1000, 4000)}, "{n} nodes, {e} edges"),
}


def parts(share: float) -> list[Part]:
    """The short parts come first, so that a run that is cut off has the most figures."""
    step = single_steps.training_step
    return [
        Part(size_tables.CALL, single_steps.call_overhead),
        Part(size_tables.RAGGED, partial(single_steps.ragged_batch, gradient=False)),
        Part(size_tables.RAGGED_GRADIENT, partial(single_steps.ragged_batch, gradient=True)),
        Part("one step: encoder", partial(step, ENCODER, ["t"], 128)),
        Part("one step: bidirectional LSTM", partial(step, LSTM, ["t"], 128)),
        Part("one step: CNN", partial(step, CNN, ["h", "w"], 64)),
        Part("one step: distilgpt2", single_steps.distilgpt2),
        *(
            Part(f"whole run: {name}", partial(whole_runs.measure, run, share=share))
            for name, run in RUNS.items()
        ),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.timing_parser(__doc__)
    parser.add_argument(
        "--share",
        type=float,
        help="run `jax.jit` on this share of a whole run's steps, and estimate its total from them;"
        " by default 1, or 0.05 with --quick",
    )
    flags = parser.parse_args(argv)
    share = (0.05 if flags.quick else 1) if flags.share is None else flags.share
    if not 0 < share <= 1:
        parser.error("--share must be above 0 and at most 1")
    device = command.open_device(flags.device)
    settings = Settings(device, 1 if flags.quick else 5, flags.peers)
    log = command.Log(flags, device)
    with device.as_default():
        shape_poly.jit(jnp.sum, "t")(np.ones(3))  # The first use sets things up.
        for part in log.choose("sizes", parts(share)):
            print(f"{part.title} ...", file=sys.stderr)
            with log.attempt(part.title):
                log.add(row := part.measure(part.title, settings))
                print(f"  {row}", file=sys.stderr)
            jax.clear_caches()
    print(report.everything(log.records))
    return log.finish()


if __name__ == "__main__":
    sys.exit(main())
