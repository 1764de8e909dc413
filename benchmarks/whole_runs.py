"""Whole training runs on sizes that change: once with their compiling, and again when warm."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import numpy as np

import shape_poly
from benchmarks.measure import Settings
from benchmarks.results import JIT, TORCH, Training
from benchmarks.varying_models import Task
from benchmarks.workload import OURS

Step = Callable[..., tuple[Any, Any]]  # from a state, inputs and labels to a state and a loss


class WholeRun(NamedTuple):
    task: Task
    steps: int
    ranges: Mapping[str, tuple[int, int]]
    sizes_in_words: str  # with a field for each range
    buckets: Sequence[int] | None = None  # for one more run, with specs

    def sizes(self) -> list[dict[str, int]]:
        rng, ranges = np.random.default_rng(0), self.ranges.items()
        return [{n: int(rng.integers(a, b + 1)) for n, (a, b) in ranges} for _ in range(self.steps)]

    def describe(self) -> str:
        ranges = {name: f"{least}–{most}" for name, (least, most) in self.ranges.items()}
        return f"{self.steps} steps, {self.sizes_in_words.format(**ranges)}"


@contextlib.contextmanager
def compilations() -> Iterator[list[str]]:
    events: list[str] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def train(step: Step, state: Any, batches: Sequence[Any]) -> tuple[list[float], list[float]]:
    """Return the seconds and the loss of each step. Batches come from the host."""
    seconds, losses = [], []
    for batch in batches:
        start = time.perf_counter()
        state, loss = step(state, *batch)
        losses.append(float(loss))  # This waits for the step.
        seconds.append(time.perf_counter() - start)
    return seconds, losses


def contestants(run: WholeRun, state: Any, settings: Settings) -> dict[str, Step]:
    task = run.task
    steps = {OURS: shape_poly.jit(task.new_step())}
    if run.buckets:
        step = shape_poly.jit(task.new_step(), None, task.specs, None, buckets=run.buckets)
        steps[f"buckets {', '.join(map(str, run.buckets))}"] = step
    if settings.wants(TORCH) and find_spec("torch"):
        from benchmarks import varying_torch

        steps[TORCH] = varying_torch.new_step(task, state, settings.device)
    if settings.wants("JAX"):
        steps[JIT] = jax.jit(task.new_step())
    return steps


def extrapolate(seconds: Sequence[float], warm_step: float, sizes: Sequence[Hashable]) -> float:
    """Return the time of `jax.jit` for all of `sizes`, from that of its first steps.

    A later step at a new size takes the median of those seen, since the first also sets things up.
    """
    is_new = [size not in sizes[:i] for i, size in enumerate(sizes)]
    new_step = statistics.median(itertools.compress(seconds, is_new))
    return sum(seconds) + sum(new_step if new else warm_step for new in is_new[len(seconds) :])


def measure(run: WholeRun, title: str, settings: Settings, share: float = 1) -> Training:
    """`jax.jit` takes the first `share` of the steps, and the others take them all."""
    sizes, result = run.sizes(), Training(title, run.describe())
    batches = [run.task.batch(**each) for each in sizes]
    state = jax.block_until_ready(run.task.initial_state(**sizes[0]))
    steps, shared = contestants(run, state, settings), batches[: math.ceil(share * run.steps)]

    seconds, losses = {}, {}
    for name, step in steps.items():
        with compilations() as events:
            seconds[name], losses[name] = train(step, state, shared if name == JIT else batches)
        result.seconds[name], result.compilations[name] = sum(seconds[name]), len(events)
        # Training amplifies rounding, so only the first losses can be compared.
        first, tolerance = losses[name][:3], 1e-2 if name == TORCH else 1e-3
        np.testing.assert_allclose(losses[OURS][: len(first)], first, tolerance, err_msg=name)

    # They take turns every ten steps, so that a slow spell of the machine falls on all.
    result.warm_seconds = {name: 0.0 for name in (OURS, JIT, TORCH) if name in steps}
    again = shared * (run.steps // len(shared))
    for start, name in itertools.product(range(0, len(again), 10), result.warm_seconds):
        result.warm_seconds[name] += sum(train(steps[name], state, again[start : start + 10])[0])

    if JIT in steps and len(shared) < run.steps:
        keys = [tuple(each.values()) for each in sizes]
        warm_step = result.warm_seconds[JIT] / len(again)
        result.seconds[JIT] = extrapolate(seconds[JIT], warm_step, keys)
        result.compilations[JIT], result.estimated_from = len(set(keys)), len(shared)
    return result
