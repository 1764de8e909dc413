"""Time jaxdist beside its peers, in one process, and print a table for each op."""

import argparse
import dataclasses
import itertools
import json
import sys
from pathlib import Path

import jax

from benchmarks import arithmetic, eager, probability, resize, shapes, warp
from benchmarks.measure import EXPORTED, OURS, enter, prepare, race
from benchmarks.results import Result, tables
from benchmarks.workload import Workload

MODULES = (resize, probability, warp, arithmetic, shapes, eager)


def measure(workload: Workload, options: argparse.Namespace) -> Result:
    budget_seconds = 0.15 if options.quick else 0.6
    runners = enter(workload.build(1), options.peers)
    timed = race(runners, budget_seconds)
    ours = timed.pop(OURS)
    ratios = {name: runner.seconds / ours.seconds for name, runner in timed.items()}
    if EXPORTED in ratios:
        ratios[EXPORTED] **= -1
    result = Result(
        workload.group,
        workload.label,
        ours.seconds,
        ours.compile_seconds,
        ours.temporary_bytes,
        ratios,
        workload.targets,
        workload.most_seconds,
    )
    if options.growth and workload.grows:
        large = race([prepare(OURS, workload.build(10).ours)], budget_seconds)[OURS]
        result.time_growth = large.seconds / ours.seconds
        if ours.temporary_bytes:
            result.memory_growth = large.temporary_bytes / ours.temporary_bytes
    jax.clear_caches()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", default="", help="run the rows whose 'group: label' contains this"
    )
    parser.add_argument(
        "--peers",
        type=lambda text: [name.strip() for name in text.split(",")],
        help="compare with these columns alone, such as PyTorch,exported,copy",
    )
    parser.add_argument("--quick", action="store_true", help="fewer rounds, noisier figures")
    parser.add_argument("--growth", action="store_true", help="also run ten times the work")
    parser.add_argument("--save", type=Path, help="write the figures to this JSON file")
    options = parser.parse_args()

    known = [workload for module in MODULES for workload in module.WORKLOADS]
    groups = list(dict.fromkeys(workload.group for workload in known))
    chosen = [w for w in known if options.only.lower() in f"{w.group}: {w.label}".lower()]
    if not chosen:
        parser.error(f"no row contains {options.only!r}; the groups are: {'; '.join(groups)}")
    chosen.sort(key=lambda workload: groups.index(workload.group))

    print(f"JAX {jax.__version__} on {jax.default_backend()}. A ratio is their time over ours.\n")
    results = []
    for _, workloads in itertools.groupby(chosen, key=lambda workload: workload.group):
        start = len(results)
        for workload in workloads:
            print(f"{workload.group}: {workload.label} ...", file=sys.stderr)
            results.append(measure(workload, options))
        print(tables(results[start:]), flush=True)
        if options.save:
            options.save.parent.mkdir(parents=True, exist_ok=True)
            options.save.write_text(json.dumps(list(map(dataclasses.asdict, results)), indent=1))


if __name__ == "__main__":
    main()
