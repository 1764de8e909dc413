"""The figures of a run, and the file that holds them: a line of JSON for each record."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

from benchmarks.workload import YARDSTICKS, library_of

T = TypeVar("T")
JIT, TORCH = "jax.jit", "PyTorch"  # the peers of a whole run


@dataclass
class Machine:
    processor: str
    cores: int
    gpu: str | None
    kernels: str | None  # the instruction set of the native kernels in use
    versions: Mapping[str, str]
    allocator_settings: Sequence[str]  # environment variables that could change the allocator


@dataclass
class Plan:
    """A command's record of all its rows, chosen or not, which shows what a file lacks."""

    title: str
    rows: Sequence[str]


@dataclass
class Problem:
    """A row, or one peer of it, that gave no figure."""

    title: str
    peer: str | None
    reason: str
    is_failure: bool  # False where a library is merely not installed

    def __str__(self) -> str:
        what = f"{self.peer} in {self.title}" if self.peer else self.title
        return f"{'FAILED' if self.is_failure else 'Left out'}: {what} ({self.reason})"


@dataclass
class Result:
    """A timed row."""

    group: str
    label: str
    seconds: float
    compile_seconds: float | None
    temporary_bytes: int | None
    ratios: dict[str, float]  # a peer's time over ours; for EXPORTED, ours over the export's
    peer_temporary_bytes: Mapping[str, int] = field(default_factory=dict)
    summarized: bool = False
    time_growth: float | None = None  # at ten times the work
    memory_growth: float | None = None

    @property
    def title(self) -> str:
        return f"{self.group}: {self.label}"

    @property
    def peers(self) -> dict[str, float]:
        return {name: ratio for name, ratio in self.ratios.items() if name not in YARDSTICKS}

    @property
    def against_fastest(self) -> float:
        return min(self.peers.values())

    def by_library(self) -> dict[str, float]:
        """Return the ratio to each library's fastest way, and to the yardsticks."""
        ratios: dict[str, float] = {}
        for name, ratio in self.ratios.items():
            ratios[library_of(name)] = min(ratio, ratios.get(library_of(name), ratio))
        return ratios


@dataclass
class Count:
    """A row that was compiled for an H100."""

    title: str
    launches: int
    waits: int
    temporary_bytes: int
    plain_launches: int | None = None
    plain_temporary_bytes: int | None = None


@dataclass
class Training:
    """A whole run on sizes that change. Each figure is by contestant."""

    title: str
    description: str
    seconds: dict[str, float] = field(default_factory=dict)  # with compiling
    compilations: dict[str, int] = field(default_factory=dict)
    warm_seconds: dict[str, float] = field(default_factory=dict)
    estimated_from: int | None = None  # the steps that `jax.jit` took, if it did not take all


@dataclass
class Step:
    """One padded step. Each figure is that of `jax.jit` at the bucket's size, over ours."""

    title: str
    time: float
    temporaries: float
    first_compilation: float
    next_compilation: float


@dataclass
class Pair:
    """The time of one call of ours, and of one other."""

    title: str
    seconds: float
    peer_seconds: float


Row = Result | Count | Training | Step | Pair
Record = Machine | Plan | Problem | Row
KINDS = {kind.__name__: kind for kind in Record.__args__}


def append(path: Path, record: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps({type(record).__name__: asdict(record)}, ensure_ascii=False), file=file)


@dataclass
class Saved:
    """What a file holds. Where a row was tried again, its last attempt counts."""

    machine: Machine | None = None
    plans: dict[str, Plan] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Saved":
        saved = cls()
        for line in path.read_text(encoding="utf-8").splitlines():
            ((kind, fields),) = json.loads(line).items()
            saved.add(KINDS[kind](**fields))
        return saved

    def add(self, record: Record) -> None:
        if isinstance(record, Machine):
            self.machine = record
        elif isinstance(record, Plan):
            self.plans[record.title] = record
        elif isinstance(record, Problem) and record.peer:  # It follows its row.
            self.problems.append(record)
        else:
            self.rows.pop(record.title, None)
            self.problems = [x for x in self.problems if x.title != record.title]
            if isinstance(record, Problem):
                self.problems.append(record)
            else:
                self.rows[record.title] = record

    def planned(self) -> list[str]:
        return [title for plan in self.plans.values() for title in plan.rows]

    def missing(self) -> list[str]:
        return [title for title in self.planned() if title not in self.rows]

    def of_kind(self, kind: type[T]) -> list[T]:
        """Return the rows of one kind that still exist, in their order."""
        return [row for row in map(self.rows.get, self.planned()) if isinstance(row, kind)]
