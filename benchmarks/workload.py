"""What a row of the benchmark consists of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np


def close(tolerance: float) -> Callable[[Any, Any], None]:
    """Return a check that two results agree to `tolerance` times the largest magnitude."""

    def check(ours: Any, theirs: Any) -> None:
        for mine, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            other = np.asarray(other, np.float64)
            atol = tolerance * np.abs(other).max()
            np.testing.assert_allclose(np.asarray(mine, np.float64), other, rtol=0, atol=atol)

    return check


@dataclass(frozen=True)
class Jitted:
    """A JAX function. The harness puts the arguments on the device and compiles it."""

    fn: Callable[..., Any]
    args: Sequence[Any]
    as_ours: Callable[[Any], Any] = lambda result: result  # untimed: back to our layout
    check: Callable[[Any, Any], None] | None = None  # replaces the contest's check


@dataclass(frozen=True)
class Plain:
    """Any other call, with its inputs prepared in the layout that suits it."""

    run: Callable[[], Any]
    as_ours: Callable[[Any], Any] = lambda result: result
    check: Callable[[Any, Any], None] | None = None


@dataclass(frozen=True)
class SelfTimed:
    """Calls that each need an untimed preparation. `run` makes them and returns its own figure."""

    run: Callable[[], float]  # seconds


@dataclass(frozen=True)
class Contest:
    """Our call and the peers' on the same inputs."""

    ours: Jitted | Plain | SelfTimed
    # A peer is built only if it runs. Of several layouts or formulations, the fastest counts.
    peers: Mapping[str, Callable[[], Jitted | Plain | Sequence[Jitted | Plain]]]
    check: Callable[[Any, Any], None] = field(default_factory=lambda: close(1e-4))
    # One shape spec per argument of `ours`: its export is then timed against our own `jit`.
    export_specs: Sequence[str | None] | None = None
    # Memory traffic bounds the op: it is also timed against a copy of its inputs and outputs.
    bandwidth_bound: bool = False


@dataclass(frozen=True)
class Workload:
    group: str
    label: str
    build: Callable[[int], Contest]  # takes 1, or 10 for ten times the work
    # The least ratio wanted, by peer. "A|B" is the faster of two, and "fastest" of all.
    targets: Mapping[str, float]
    grows: bool = True  # False where ten times the work has no meaning
    most_seconds: float | None = None  # a target for a row that has no peer
    memory_peers: Sequence[str] = ()  # JAX peers whose temporaries are shown beside ours
    summarized: bool = False  # its group is shown as a median and a worst, not row by row

    @property
    def title(self) -> str:
        return f"{self.group}: {self.label}"


@dataclass(frozen=True)
class GpuProgram:
    """A function to compile for an H100. It may never make the host wait for the device."""

    label: str
    fn: Callable[..., Any]
    args: Sequence[Any]  # arrays or `jax.ShapeDtypeStruct`s
    most_launches: int | None = None
    most_temporary_bytes: float | None = None
    plain: Callable[..., Any] | None = None  # the same result from JAX's own ops

    @property
    def title(self) -> str:
        return self.label
