"""Each row's figures beside its targets. A workload or a program carries most of its own."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.results import JIT, Count, Pair, Result, Step, Training
from benchmarks.size_tables import CALL, name_of
from benchmarks.tables import figure
from benchmarks.workload import EXPORTED, FULL_BUCKET, OURS, GpuProgram, Workload

LEAST_EXPORTED = 0.67  # an export's speed, over that of our own `jit`
MOST_PADDED_TEMPORARIES = 1.25  # over those of `jax.jit` at the bucket's size


class Verdict(NamedTuple):
    what: str
    value: float
    relation: str  # "≥" or "≤"
    bound: float
    unit: str = "×"

    @property
    def is_met(self) -> bool:
        return self.value >= self.bound if self.relation == "≥" else self.value <= self.bound

    def __str__(self) -> str:
        value, bound = (figure(x, self.unit) for x in (self.value, self.bound))
        outcome = "met" if self.is_met else "**missed**"
        return f"{self.what} {value} ({self.relation} {bound}): {outcome}"


def of_result(result: Result, workload: Workload, on_gpu: bool) -> Iterator[Verdict]:
    """Targets against peers are for a CPU. On a GPU the target is the fastest peer's time."""
    targets = {**workload.targets, EXPORTED: LEAST_EXPORTED}
    if on_gpu and result.peers:
        targets = {"fastest": 1}
    for rivals, least in targets.items():
        names = result.peers if rivals == "fastest" else rivals.split("|")
        if ratios := [result.ratios[name] for name in names if name in result.ratios]:
            yield Verdict(rivals.replace("|", " or "), min(ratios), "≥", least)
    if workload.most_seconds:
        yield Verdict("time", 1e3 * result.seconds, "≤", 1e3 * workload.most_seconds, " ms")
    if limit := workload.most_temporary_bytes:
        yield Verdict("temporaries", result.temporary_bytes / 1e6, "≤", limit / 1e6, " MB")
    if unpadded := result.peer_temporary_bytes.get(FULL_BUCKET):
        yield Verdict(
            "temporaries", result.temporary_bytes / unpadded, "≤", MOST_PADDED_TEMPORARIES
        )


def of_count(count: Count, program: GpuProgram) -> Iterator[Verdict]:
    if count.waits:
        yield Verdict("waits", count.waits, "≤", 0, "")
    if program.most_launches:
        yield Verdict("launches", count.launches, "≤", program.most_launches, "")
    if (limit := program.most_launches_over_plain) and count.plain_launches:
        yield Verdict("launches", count.launches / count.plain_launches, "≤", limit)
    if limit := program.most_temporary_bytes:
        yield Verdict("temporaries", count.temporary_bytes / 1e6, "≤", limit / 1e6, " MB")


def of_training(run: Training) -> Iterator[Verdict]:
    if JIT not in run.seconds:
        return
    is_encoder = name_of(run) == "encoder"
    yield Verdict("gain", run.seconds[JIT] / run.seconds[OURS], "≥", 5 if is_encoder else 3)
    for name in (name for name in run.seconds if name.startswith("buckets")):
        yield Verdict(f"gain with {name}:", run.seconds[JIT] / run.seconds[name], "≥", 7)
    if is_encoder:
        yield Verdict("warm time", run.warm_seconds[OURS] / run.warm_seconds[JIT], "≤", 1.4)


def of_step(step: Step) -> Iterator[Verdict]:
    yield Verdict("time", 1 / step.time, "≤", 1.25 if name_of(step) == "CNN" else 1.1)
    yield Verdict("temporaries", 1 / step.temporaries, "≤", MOST_PADDED_TEMPORARIES)
    yield Verdict("compiling the first bucket", 1 / step.first_compilation, "≤", 1.5)
    yield Verdict("compiling the next", 1 / step.next_compilation, "≤", 1.5)


def of_pair(pair: Pair) -> Iterator[Verdict]:
    if pair.title == CALL:
        yield Verdict("extra time", 1e6 * (pair.seconds - pair.peer_seconds), "≤", 150, " µs")
    else:
        yield Verdict("time", pair.seconds / pair.peer_seconds, "≤", 1.25)
