"""What a row of the benchmark consists of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

# Columns that are not other libraries, but ways to read our own time.
OURS, EXPORTED, COPY = "ours", "exported", "copy"
FULL_BUCKET = "jit at the bucket's size"
YARDSTICKS = (EXPORTED, COPY, FULL_BUCKET, "our jit", "lowering", "pieces of 2^18", "plain loss")
IN_JAX = (
    *("jnp", "lax", "lax.conv", "map_coordinates", "choice", "categorical", "searchsorted"),
    *("JAX sort", "JAX, eager", "optax", "distrax", "numpyro"),
)
LIBRARIES = dict.fromkeys(IN_JAX, "JAX") | dict.fromkeys(
    ("PyTorch asked for 2", "PyTorch in chunks"), "PyTorch"
)


def library_of(peer: str) -> str:
    return LIBRARIES.get(peer, peer)


def close(tolerance: float) -> Callable[[Any, Any], None]:
    """Return a check that two results agree to `tolerance` times the largest magnitude."""

    def check(ours: Any, theirs: Any) -> None:
        for mine, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            other = np.asarray(other)
            assert_within(tolerance * max(float(other.max()), -float(other.min())), mine, other)

    return check


def assert_within(distance: float, ours: Any, theirs: Any) -> None:
    """NumPy's assertion takes longer than most rows do, so it only judges what looks wrong."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape, f"the shapes are {ours.shape} and {theirs.shape}"
    errors = np.subtract(ours, theirs, dtype=np.result_type(ours, theirs, np.float32))
    if not -distance <= errors.min() <= errors.max() <= distance:
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=0, atol=distance)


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
class InTorch:
    """A peer in PyTorch. `build` takes the function that makes an array a tensor on the device.

    The harness waits for the device after each call, and gives `as_ours` NumPy arrays.
    """

    build: Callable[[Callable[[np.ndarray], Any]], Plain | Sequence[Plain]]


@dataclass(frozen=True)
class HostOnly:
    """A peer that has only a form for the CPU. A run on a GPU leaves it out."""

    build: Callable[[], Plain]


Peer = InTorch | HostOnly | Callable[[], Jitted | Plain | Sequence[Jitted | Plain]]


@dataclass(frozen=True)
class Contest:
    """Our call and the peers' on the same inputs."""

    ours: Jitted | Plain | SelfTimed
    # A peer is built only if it runs. Of several layouts or formulations, the fastest counts.
    peers: Mapping[str, Peer]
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
    most_temporary_bytes: float | None = None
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
    most_launches_over_plain: float | None = None

    @property
    def title(self) -> str:
        return self.label
