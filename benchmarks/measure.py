"""One row: build and compile each entry, check that the results agree, and race them."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from benchmarks.command import problem_of
from benchmarks.device import Device, fetch
from benchmarks.race import Runner, race
from benchmarks.results import Problem, Result
from benchmarks.workload import (
    COPY,
    EXPORTED,
    OURS,
    HostOnly,
    InTorch,
    Jitted,
    Peer,
    Plain,
    SelfTimed,
    Workload,
    library_of,
)


@dataclass(frozen=True)
class Settings:
    device: Device
    budget_seconds: float  # for the rounds of each entry
    peers: Collection[str] | None = None  # peers or libraries; None for all
    compilers: Executor | None = None  # None compiles at once, and times it

    def wants(self, peer: str) -> bool:
        return self.peers is None or peer in self.peers or library_of(peer) in self.peers


def calls_of(peer: Peer, device: Device) -> list[Jitted | Plain]:
    """Build a peer's ways to the result. This is where its library gets imported."""
    if isinstance(peer, HostOnly):
        return [peer.build()] if device.is_host else []
    if isinstance(peer, InTorch):
        device.set_up_torch()
        return [synchronized(call, device) for call in as_list(peer.build(device.tensor))]
    return as_list(peer())


def as_list(built: Any) -> list[Any]:
    return list(built) if isinstance(built, Sequence) else [built]


def synchronized(call: Plain, device: Device) -> Plain:
    return replace(
        call,
        run=lambda: device.wait_for_torch(call.run()),
        as_ours=lambda result: call.as_ours(fetch(result)),
    )


def prepare(
    name: str, call: Jitted | Plain | SelfTimed, settings: Settings
) -> Callable[[], Runner]:
    """Start to compile a call, and return a function that waits for its runner."""
    if not isinstance(call, Jitted):
        return lambda: Runner(name, call.run, isinstance(call, SelfTimed))
    args = jax.block_until_ready(jax.device_put(tuple(call.args)))
    start = time.perf_counter()
    lowered = jax.jit(call.fn).lower(*args)

    def runner(compiled: jax.stages.Compiled, seconds: float | None) -> Runner:
        return Runner(
            name,
            lambda: jax.block_until_ready(compiled(*args)),
            compile_seconds=None if jax.config.jax_compilation_cache_dir else seconds,
            temporary_bytes=compiled.memory_analysis().temp_size_in_bytes,
        )

    if settings.compilers:
        future = settings.compilers.submit(lowered.compile)
        return lambda: runner(future.result(), None)
    return partial(runner, lowered.compile(), time.perf_counter() - start)


def exported_call(ours: Jitted, specs: Sequence[str | None]) -> Jitted:
    exported = shape_poly.export(ours.fn, *specs)(*ours.args)
    return Jitted(exported.call, ours.args, ours.as_ours)


def copy_call(ours: Jitted) -> Jitted:
    """Return a copy that moves as many bytes as reading the inputs and writing the result."""
    arrays = jax.tree.leaves((ours.args, jax.eval_shape(ours.fn, *ours.args)))
    moved = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    return Jitted(jnp.negative, [np.ones(moved // 8, np.float32)])


class Entries:
    """Our call and the chosen peers' for one row. A peer that fails costs only its own column."""

    def __init__(self, workload: Workload, settings: Settings, with_export: bool) -> None:
        self.workload, self._settings = workload, settings
        self.problems: list[Problem] = []
        self._contest = contest = workload.build(1)
        self._ours = prepare(OURS, contest.ours, settings)
        peers = dict(contest.peers)
        if contest.export_specs and with_export:
            peers[EXPORTED] = partial(exported_call, contest.ours, contest.export_specs)
        if contest.bandwidth_bound:
            peers[COPY] = partial(copy_call, contest.ours)
        self._peers: dict[str, list[tuple[Jitted | Plain, Callable[[], Runner]]]] = {}
        for name, peer in peers.items():
            if settings.wants(name):
                try:
                    calls = calls_of(peer, settings.device)
                    self._peers[name] = [(call, prepare(name, call, settings)) for call in calls]
                except Exception as error:
                    self.problems.append(problem_of(error, workload.title, name))

    def checked(self) -> list[Runner]:
        """Run each entry once, and return our runner and those of the peers that agree with it."""
        runners = [self._ours()]
        result = runners[0].run()
        expected = self._contest.ours.as_ours(result) if self._peers else None
        for name, entries in self._peers.items():
            try:
                runners += [self._check(call, wait(), expected) for call, wait in entries]
            except Exception as error:
                self.problems.append(problem_of(error, self.workload.title, name))
        return runners

    def _check(self, call: Jitted | Plain, runner: Runner, expected: Any) -> Runner:
        result = runner.run()
        if runner.name != COPY:
            (call.check or self._contest.check)(expected, call.as_ours(result))
        return runner

    def timed(self) -> Result:
        workload, settings = self.workload, self._settings
        runners = race(self.checked(), settings.budget_seconds, settings.device.is_host)
        ours = runners.pop(OURS)
        ratios = {name: runner.seconds / ours.seconds for name, runner in runners.items()}
        if EXPORTED in ratios:
            ratios[EXPORTED] **= -1
        return Result(
            workload.group,
            workload.label,
            ours.seconds,
            ours.compile_seconds,
            ours.temporary_bytes,
            ratios,
            {
                name: r.temporary_bytes
                for name, r in runners.items()
                if name in workload.memory_peers
            },
            workload.summarized,
        )


def add_growth(result: Result, workload: Workload, settings: Settings) -> None:
    """Time our op alone on ten times the work."""
    large = prepare(OURS, workload.build(10).ours, settings)()
    large.run()
    race([large], settings.budget_seconds, settings.device.is_host)
    result.time_growth = large.seconds / result.seconds
    if result.temporary_bytes:
        result.memory_growth = large.temporary_bytes / result.temporary_bytes
