"""The figures of a run, and the Markdown tables made from them."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.measure import COPY, EXPORTED

EXPORTED_TARGET = 0.67
MISSED = "**missed**"


@dataclass
class Result:
    group: str
    label: str
    seconds: float
    compile_seconds: float | None
    temporary_bytes: int | None
    ratios: dict[str, float]  # the peer's time over ours; for EXPORTED, our jit's over its
    targets: Mapping[str, float]
    most_seconds: float | None = None
    time_growth: float | None = None  # at ten times the work
    memory_growth: float | None = None
    reused_time_growth: float | None = None  # from another run, whose allocator keeps its memory

    @property
    def peers(self) -> dict[str, float]:
        return {name: ratio for name, ratio in self.ratios.items() if name not in (EXPORTED, COPY)}

    def ratio_to(self, rivals: str) -> float | None:
        """Return the ratio to the fastest of a target's rivals, or None if none of them ran."""
        names = self.peers if rivals == "fastest" else rivals.split("|")
        return min((self.ratios[name] for name in names if name in self.ratios), default=None)

    def growth(self) -> str:
        reused = f" ({figure(self.reused_time_growth, '×')})" if self.reused_time_growth else ""
        return f"{figure(self.time_growth, '×')}{reused}, {figure(self.memory_growth, '×')}"

    def verdicts(self) -> str:
        verdicts = []
        for rivals, least in {**self.targets, EXPORTED: EXPORTED_TARGET}.items():
            ratio = self.ratio_to(rivals)
            if ratio is not None:
                verdicts.append((f"{least:.3g}× {rivals.replace('|', ' and ')}", ratio >= least))
        if limit := self.most_seconds:
            verdicts.append((figure(limit, " ms", 1e3), self.seconds <= limit))
        return "; ".join(f"{target}: {'met' if met else MISSED}" for target, met in verdicts)


def figure(value: float | None, unit: str = "", scale: float = 1) -> str:
    return "–" if value is None else f"{float(f'{value * scale:.3g}'):g}{unit}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def group_table(results: Sequence[Result]) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.ratios))
    grown = any(result.time_growth for result in results)
    header = ["Workload", "Ours, ms", *names, "Compile, s", "Temporary, MB"]
    header += ["Growth: time, memory"] * grown + ["Targets"]
    rows = [
        [
            result.label,
            figure(result.seconds, scale=1e3),
            *(figure(result.ratios.get(name), "×") for name in names),
            figure(result.compile_seconds),
            figure(result.temporary_bytes, scale=1e-6),
            *[result.growth()] * grown,
            result.verdicts(),
        ]
        for result in results
    ]
    if len(results) > 3:
        columns = ([r.ratios[name] for r in results if name in r.ratios] for name in names)
        means = [figure(statistics.geometric_mean(column), "×") for column in columns]
        rows.append(["geometric mean", "", *means, *[""] * (3 + grown)])
    return markdown(header, rows)


def tables(results: Sequence[Result]) -> str:
    groups = itertools.groupby(results, key=lambda result: result.group)
    return "\n".join(f"### {group}\n\n{group_table(list(rows))}\n" for group, rows in groups)
