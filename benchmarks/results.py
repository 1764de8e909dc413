"""The figures of a run, and the Markdown tables made from them."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.measure import BASELINE, BASELINE_EXPORTED, COPY, EXPORTED

FLOORS = {EXPORTED: 0.67, BASELINE: 0.9, BASELINE_EXPORTED: 0.8}  # for every row


@dataclass
class Result:
    """A timed row."""

    group: str
    label: str
    seconds: float
    compile_seconds: float | None
    temporary_bytes: int | None
    # The peer's time over ours. For EXPORTED, our jit's over our export's, and for
    # BASELINE_EXPORTED, the baseline's export's over our export's.
    ratios: dict[str, float]
    targets: Mapping[str, float]
    most_seconds: float | None = None
    peer_temporary_bytes: Mapping[str, int] = field(default_factory=dict)
    summarized: bool = False
    time_growth: float | None = None  # at ten times the work
    memory_growth: float | None = None

    @property
    def title(self) -> str:
        return f"{self.group}: {self.label}"

    @property
    def peers(self) -> dict[str, float]:
        return {name: ratio for name, ratio in self.ratios.items() if name not in (*FLOORS, COPY)}

    def ratio_to(self, rivals: str) -> float | None:
        """Return the ratio to the fastest of a target's rivals, or None if none of them ran."""
        names = self.peers if rivals == "fastest" else rivals.split("|")
        return min((self.ratios[name] for name in names if name in self.ratios), default=None)

    def target(self, peer: str) -> float:
        """Return the least ratio that is wanted against a peer."""
        wanted = self.targets.items()
        return max(
            (x for who, x in wanted if who == "fastest" or peer in who.split("|")), default=0
        )

    def verdicts(self) -> dict[str, bool]:
        """Return whether each target is met. A floor is listed only where it is not."""
        verdicts = {}
        for rivals, least in {**FLOORS, **self.targets}.items():
            ratio = self.ratio_to(rivals)
            if ratio is not None and (rivals in self.targets or ratio < least):
                verdicts[f"{least:.3g}× {rivals.replace('|', ' and ')}"] = ratio >= least
        if limit := self.most_seconds:
            verdicts[figure(limit, " ms", 1e3)] = self.seconds <= limit
        return verdicts

    def memory(self) -> str:
        peers = [f"{name}: {megabytes(size)}" for name, size in self.peer_temporary_bytes.items()]
        return megabytes(self.temporary_bytes) + f" ({', '.join(peers)})" * bool(peers)

    def summary(self) -> str:
        ratios = (f"{figure(ratio, '×')} {name}" for name, ratio in self.ratios.items())
        return "; ".join([figure(self.seconds, " ms", 1e3), *ratios])


@dataclass
class Count:
    """A row that was compiled for an H100."""

    title: str
    launches: int
    waits: int
    temporary_bytes: int
    most_launches: int | None
    most_temporary_bytes: float | None
    plain_launches: int | None = None
    plain_temporary_bytes: int | None = None

    def verdicts(self) -> dict[str, bool]:
        verdicts = {"no wait": False} if self.waits else {}
        if self.most_launches is not None:
            verdicts[f"{self.most_launches} launches"] = self.launches <= self.most_launches
        if (limit := self.most_temporary_bytes) is not None:
            verdicts[f"{megabytes(limit)} MB"] = self.temporary_bytes <= limit
        return verdicts


def load(path: Path) -> dict[str, Result | Count]:
    rows = [(Count if "launches" in row else Result)(**row) for row in json.loads(path.read_text())]
    return {row.title: row for row in rows}


def save(path: Path, rows: Iterable[Result | Count]) -> None:
    """Add rows to a file, in place of those that it has by the same titles."""
    merged = (load(path) if path.exists() else {}) | {row.title: row for row in rows}
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(asdict(row), ensure_ascii=False) for row in merged.values())
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def figure(value: float | None, unit: str = "", scale: float = 1) -> str:
    return "–" if value is None else f"{float(f'{value * scale:.3g}'):g}{unit}"


def megabytes(size: float | None) -> str:
    return figure(size, scale=1e-6)


def in_words(verdicts: Mapping[str, bool]) -> str:
    return "; ".join(f"{name}: {'met' if met else '**missed**'}" for name, met in verdicts.items())


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    """Return a table with the first row's columns, less those that are empty throughout."""
    header = [name for name in rows[0] if any(row.get(name, "") not in ("", "–") for row in rows)]
    cells = ([row.get(name, "") for name in header] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def group_table(results: Sequence[Result]) -> str:
    names = dict.fromkeys(name for result in results for name in result.ratios)
    columns = {name: [r.ratios[name] for r in results if name in r.ratios] for name in names}

    def across(label, statistic):
        return {"Workload": label} | {n: figure(statistic(c), "×") for n, c in columns.items()}

    if results[0].summarized:
        median = across(f"median of {len(results)}", statistics.median)
        return markdown([median, across("worst", min)])
    rows = [
        {
            "Workload": result.label,
            "Ours, ms": figure(result.seconds, scale=1e3),
            **{name: figure(result.ratios.get(name), "×") for name in names},
            "Compile, s": figure(result.compile_seconds),
            "Temporary, MB": result.memory(),
            "Time at 10×": figure(result.time_growth, "×"),
            "Memory at 10×": figure(result.memory_growth, "×"),
            "Targets": in_words(result.verdicts()),
        }
        for result in results
    ]
    return markdown(rows + [across("geometric mean", statistics.geometric_mean)] * (len(rows) > 3))


def by_group(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups = dict.fromkeys(result.group for result in results)
    return {group: [result for result in results if result.group == group] for group in groups}


def tables(results: Sequence[Result]) -> str:
    groups = by_group(results).items()
    return "\n".join(f"### {group}\n\n{group_table(rows)}\n" for group, rows in groups)


def count_table(counts: Sequence[Count]) -> str:
    return markdown(
        [
            {
                "Program": count.title,
                "Launches": str(count.launches),
                "Waits": str(count.waits),
                "Temporary, MB": megabytes(count.temporary_bytes),
                "Plain JAX: launches": figure(count.plain_launches),
                "Plain JAX: MB": megabytes(count.plain_temporary_bytes),
                "At most": in_words(count.verdicts()),
            }
            for count in counts
        ]
    )
