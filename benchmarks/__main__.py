"""Time jaxdist beside its peers, in interleaved rounds, and print a table for each op."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
from absl import app, flags

from benchmarks.baseline import Baseline
from benchmarks.measure import BASELINE_EXPORTED, EXPORTED, OURS, enter, prepare, race
from benchmarks.results import Result, save, tables
from benchmarks.rows import chosen_rows
from benchmarks.workload import Workload

ONLY = flags.DEFINE_multi_string("only", [""], "Run the rows whose 'group: label' contains this.")
PEERS = flags.DEFINE_list("peers", None, "Compare with these columns alone: PyTorch,exported,copy")
BASELINE = flags.DEFINE_string("baseline", None, "A checkout of another commit, to time as well.")
QUICK = flags.DEFINE_bool("quick", False, "Fewer rounds, and noisier figures.")
GROWTH = flags.DEFINE_bool("growth", False, "Also run ten times the work, but for the random rows.")
TIMED = flags.DEFINE_bool("timed", True, "With --notimed, only compile and compare the results.")
SAVE = flags.DEFINE_string("save", None, "Add the figures to this JSON file.")


def measure(workload: Workload, baseline: Baseline | None) -> Result | None:
    budget_seconds = 0.15 if QUICK.value else 0.6
    contest = workload.build(1)
    runners = enter(contest, PEERS.value)
    if baseline:
        runners += baseline.runners(workload, contest, runners)
    if not TIMED.value:
        return None
    timed = race(runners, budget_seconds)
    ours = timed.pop(OURS)
    ratios = {name: runner.seconds / ours.seconds for name, runner in timed.items()}
    exports_ratio = ratios.pop(BASELINE_EXPORTED, None)
    if EXPORTED in ratios:
        ratios[EXPORTED] **= -1
        if exports_ratio:
            ratios[BASELINE_EXPORTED] = exports_ratio * ratios[EXPORTED]
    result = Result(
        workload.group,
        workload.label,
        ours.seconds,
        ours.compile_seconds,
        ours.temporary_bytes,
        ratios,
        workload.targets,
        workload.most_seconds,
        {name: r.temporary_bytes for name, r in timed.items() if name in workload.memory_peers},
        workload.summarized,
    )
    if GROWTH.value and workload.grows and not workload.summarized:
        large = race([prepare(OURS, workload.build(10).ours)], budget_seconds)[OURS]
        result.time_growth = large.seconds / ours.seconds
        if ours.temporary_bytes:
            result.memory_growth = large.temporary_bytes / ours.temporary_bytes
    return result


def main(_: Sequence[str]) -> None:
    workloads = chosen_rows("WORKLOADS", ONLY.value)
    print(f"JAX {jax.__version__} on {jax.default_backend()}. A ratio is their time over ours.\n")
    results = []
    with tempfile.TemporaryDirectory() as links:
        baseline = Baseline(Path(BASELINE.value), Path(links)) if BASELINE.value else None
        for workload in workloads:
            print(f"{workload.title} ...", file=sys.stderr)
            if result := measure(workload, baseline):
                print(f"  {result.summary()}", file=sys.stderr)
                results.append(result)
                if SAVE.value:
                    save(Path(SAVE.value), [result])
            jax.clear_caches()
    print(tables(results))


if __name__ == "__main__":
    app.run(main)
