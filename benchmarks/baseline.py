"""Another commit's ops, in a process of their own that takes its turn in every round."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax

from benchmarks import measure
from benchmarks.checkout import PACKAGES, import_from
from benchmarks.measure import BASELINE, BASELINE_EXPORTED, EXPORTED, Runner
from benchmarks.rows import rows_by_module
from benchmarks.workload import Contest, Jitted, Workload

_runners: dict[str, Runner] = {}  # in the other process: those of the current row


class Baseline:
    """Runs today's rows on the `jaxdist` and `shape_poly` of the checkout in `folder`."""

    def __init__(self, folder: Path, links: Path):
        # Only the packages come from there, so `links` holds them alone.
        wanted = [(folder / package).resolve(strict=True) for package in PACKAGES]
        for package, target in zip(PACKAGES, wanted, strict=True):
            (links / package).symlink_to(target)
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        imported = self._process.submit(import_from, links).result()
        assert imported == wanted, f"the baseline imported {imported}"

    def runners(self, workload: Workload, contest: Contest, entered: list[Runner]) -> list[Runner]:
        """Return its runners for a row, after checking its result; none if it lacks the op."""
        ours, with_export = entered[0], any(runner.name == EXPORTED for runner in entered)
        (module,) = (m for m, rows in rows_by_module("WORKLOADS").items() if workload in rows)
        try:
            results = self._process.submit(_prepare, module, workload.title, with_export).result()
        except (AttributeError, TypeError, ValueError) as error:
            print(f"  the baseline cannot run this row: {error}", file=sys.stderr)
            return []
        if isinstance(contest.ours, Jitted):
            for result in results.values():
                contest.check(contest.ours.as_ours(ours.run()), contest.ours.as_ours(result))
        return [Runner(name, run=None, timer=self._timer(name)) for name in results]

    def _timer(self, name: str) -> Any:
        return lambda repeats: self._process.submit(_seconds, name, repeats).result()


def _prepare(module: str, title: str, with_export: bool) -> dict[str, Any]:
    _runners.clear()
    jax.clear_caches()
    (workload,) = (w for w in importlib.import_module(module).WORKLOADS if w.title == title)
    contest = workload.build(1)
    _runners[BASELINE] = measure.prepare(BASELINE, contest.ours)
    if with_export:
        exported = measure.exported_call(contest.ours, contest.export_specs)
        _runners[BASELINE_EXPORTED] = measure.prepare(BASELINE_EXPORTED, exported)
    results = {name: runner.run() for name, runner in _runners.items()}
    return jax.device_get(results) if isinstance(contest.ours, Jitted) else dict.fromkeys(results)


def _seconds(name: str, repeats: int) -> float:
    return measure.seconds_per_call(_runners[name], repeats)
