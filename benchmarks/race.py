"""Timing several calls in interleaved rounds."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

ROUND_SECONDS = 0.02  # a short call repeats until a round lasts this long
SETTLE_SECONDS = 0.02  # for the previous library's threads to stop spinning on the cores
LEAST_ROUNDS, MOST_ROUNDS = 3, 15
FAR_BEHIND = 4  # times the first runner's time


@dataclass
class Runner:
    """One implementation, ready to be timed. `run` returns only when the device has finished."""

    name: str
    run: Callable[[], Any]
    is_self_timed: bool = False  # `run` returns its own seconds
    compile_seconds: float | None = None
    temporary_bytes: int | None = None
    seconds: float = math.nan  # median per call


def time_one_call(runner: Runner) -> float:
    if runner.is_self_timed:
        return runner.run()
    start = time.perf_counter()
    runner.run()
    return time.perf_counter() - start


def one_round(runner: Runner, on_host: bool) -> float:
    if on_host:
        time.sleep(SETTLE_SECONDS)
    first = time_one_call(runner)  # A short call only wakes its threads and fills the cache.
    if first >= ROUND_SECONDS or runner.is_self_timed:
        return first
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS or not calls:
        runner.run()
        calls += 1
    return elapsed / calls


def race(runners: Sequence[Runner], budget_seconds: float, on_host: bool) -> dict[str, Runner]:
    """Time runners that have each run once, and return the fastest of each name.

    Each gets rounds for about `budget_seconds`, and at least three. But one round is enough for a
    call that outlasts the budget by itself and is far behind the first runner.
    """
    rounds: list[list[float]] = [[] for _ in runners]

    def wants_more(times: Sequence[float]) -> bool:
        least = 1 if min(times) > FAR_BEHIND * min(rounds[0]) else LEAST_ROUNDS
        return len(times) < least or len(times) * max(min(times), ROUND_SECONDS) < budget_seconds

    for _ in range(MOST_ROUNDS):
        for runner, times in zip(runners, rounds, strict=True):
            if not times or wants_more(times):
                times.append(one_round(runner, on_host))
    for runner, times in zip(runners, rounds, strict=True):
        runner.seconds = statistics.median(times)
    return {
        name: min((runner for runner in runners if runner.name == name), key=lambda r: r.seconds)
        for name in dict.fromkeys(runner.name for runner in runners)
    }
