"""Time jaxdist beside its peers, in interleaved rounds, and print a table for each op."""

import argparse
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax

from benchmarks import command, machine, report, rows, tables
from benchmarks.measure import Entries, Settings, add_growth
from benchmarks.workload import Workload


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    flags = command.timing_parser(__doc__)
    flags.add_argument("--growth", action="store_true", help="also time ten times the work")
    flags.add_argument("--notimed", action="store_true", help="only check that the results agree")
    flags.add_argument(
        "--jobs", type=int, help="rows to compile at once; by default 1, or for a GPU one a core"
    )
    return flags.parse_args(argv)


def run_together(
    batch: Sequence[Workload],
    exported: Collection[str],
    settings: Settings,
    flags: argparse.Namespace,
    log: command.Log,
) -> None:
    """Compile some rows side by side. Nothing is timed until the compilers are idle."""
    entered = []
    with ThreadPoolExecutor(len(batch)) as pool:
        settings_here = replace(settings, compilers=pool if len(batch) > 1 else None)
        for workload in batch:
            with log.attempt(workload.title):
                entered.append(Entries(workload, settings_here, workload.title in exported))
    while entered:
        entries = entered.pop(0)  # Its arrays go when it is done.
        workload = entries.workload
        print(f"{workload.title} ...", file=sys.stderr)
        with log.attempt(workload.title):
            if flags.notimed:
                entries.checked()
            else:
                result = entries.timed()
                if flags.growth and workload.grows and not workload.summarized:
                    add_growth(result, workload, settings)
                print(f"  {tables.summary(result)}", file=sys.stderr)
                log.add(result)
        for problem in entries.problems:
            log.add(problem)


def main(argv: Sequence[str] | None = None) -> int:
    flags = parse(argv)
    device = command.open_device(flags.device)
    settings = Settings(device, 0.09 if flags.quick else 0.6, flags.peers)
    log, known = command.Log(flags, device), rows.workloads()
    chosen = log.choose("ops", known)
    # An export takes longer to make than a row takes to time, so `--quick` makes one a group.
    first_of_group = {row.group: row for row in reversed(known)}.values()
    exported = {row.title for row in (first_of_group if flags.quick else known)}
    # On a GPU the calls take microseconds and their compiling seconds, mostly outside the GIL.
    jobs = flags.jobs or (1 if device.is_host else machine.cores())
    with device.as_default():
        for start in range(0, len(chosen), jobs):
            run_together(chosen[start : start + jobs], exported, settings, flags, log)
            jax.clear_caches()
    print(report.everything(log.records))
    return log.finish()


if __name__ == "__main__":
    sys.exit(main())
