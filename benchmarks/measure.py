"""Timing one contest: compile, check that the results agree, then interleave rounds."""

import math
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import shape_poly
from benchmarks.workload import Contest, Jitted, Plain, SelfTimed

OURS, EXPORTED, COPY = "ours", "exported", "copy"
BASELINE, BASELINE_EXPORTED = "baseline", "baseline, exported"
ROUND_SECONDS = 0.02  # a short call repeats until a round lasts this long
SETTLE_SECONDS = 0.02  # for the previous library's threads to stop spinning on the cores
MOST_ROUNDS = 15
LEAST_ROUNDS = 3


@dataclass
class Runner:
    """One implementation, ready to be timed."""

    name: str
    run: Callable[[], Any] | None  # None for one in another process
    compile_seconds: float | None = None
    temporary_bytes: int | None = None
    seconds: float = math.nan  # median per call
    timer: Callable[[int], float] | None = None  # for one that times itself: repeats → seconds


def prepare(name: str, call: Jitted | Plain | SelfTimed) -> Runner:
    if isinstance(call, SelfTimed):
        return Runner(name, call.run, timer=lambda repeats: call.run())
    if isinstance(call, Plain):
        return Runner(name, call.run)
    args = jax.block_until_ready(jax.device_put(tuple(call.args)))
    jitted = jax.jit(call.fn)
    start = time.perf_counter()
    compiled = jitted.lower(*args).compile()
    elapsed = None if jax.config.jax_compilation_cache_dir else time.perf_counter() - start
    memory = compiled.memory_analysis().temp_size_in_bytes
    return Runner(name, lambda: jax.block_until_ready(compiled(*args)), elapsed, memory)


def exported_call(ours: Jitted, specs: Sequence[str | None]) -> Jitted:
    exported = shape_poly.export(ours.fn, *specs)(*ours.args)
    return Jitted(exported.call, ours.args, ours.as_ours)


def copy_call(ours: Jitted, result: Any) -> Jitted:
    """Return a copy that moves as many bytes as reading the inputs and writing the result."""
    moved = sum(leaf.nbytes for leaf in jax.tree.leaves((ours.args, result)))
    return Jitted(jnp.negative, [jnp.ones(moved // 8, jnp.float32)])


def enter(contest: Contest, peers: Collection[str] | None) -> list[Runner]:
    """Return our runner and the chosen peers', after checking that their results agree."""
    runners = [prepare(OURS, contest.ours)]
    result = runners[0].run()
    builders = dict(contest.peers)
    if contest.export_specs:
        builders[EXPORTED] = lambda: exported_call(contest.ours, contest.export_specs)
    for name, build in builders.items():
        if peers is not None and name not in peers:
            continue
        built, expected = build(), contest.ours.as_ours(result)
        for call in built if isinstance(built, Sequence) else [built]:
            runners.append(prepare(name, call))
            try:
                (call.check or contest.check)(expected, call.as_ours(runners[-1].run()))
            except AssertionError as error:
                raise AssertionError(f"the result of {name} differs from ours") from error
    if contest.bandwidth_bound and (peers is None or COPY in peers):
        runners.append(prepare(COPY, copy_call(contest.ours, result)))
    return runners


def seconds_per_call(runner: Runner, repeats: int) -> float:
    if runner.timer:
        return runner.timer(repeats)
    start = time.perf_counter()
    for _ in range(repeats):
        runner.run()
    return (time.perf_counter() - start) / repeats


def race(runners: Sequence[Runner], budget_seconds: float) -> dict[str, Runner]:
    """Time the runners in turn, round after round, and return the fastest of each name."""
    warm_up = [seconds_per_call(runner, 1) for runner in runners]
    rounds: list[list[float]] = [[] for _ in runners]
    for done in range(MOST_ROUNDS):
        for runner, first, times in zip(runners, warm_up, rounds, strict=True):
            if done < LEAST_ROUNDS or done * max(first, ROUND_SECONDS) < budget_seconds:
                if first < SETTLE_SECONDS:
                    time.sleep(SETTLE_SECONDS)
                    seconds_per_call(runner, 1)  # wakes this library's threads, fills the cache
                times.append(seconds_per_call(runner, math.ceil(ROUND_SECONDS / first)))
    for runner, times in zip(runners, rounds, strict=True):
        runner.seconds = statistics.median(times)
    return {
        name: min((runner for runner in runners if runner.name == name), key=lambda r: r.seconds)
        for name in dict.fromkeys(runner.name for runner in runners)
    }
