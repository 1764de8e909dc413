"""The figures of `benchmarks.sizes` as Markdown, for the console and for the page."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.results import JIT, TORCH, Pair, Saved, Step, Training
from benchmarks.tables import figure, markdown, ratio
from benchmarks.workload import OURS

CALL = "a warm call with 100 arrays of weights"
RAGGED = "a ragged batch of 64"
RAGGED_GRADIENT = "a ragged batch of 64, gradient"


def name_of(row: Training | Step) -> str:
    return row.title.partition(": ")[2]


def lines_of(run: Training) -> Iterator[dict[str, str]]:
    def over(seconds: Mapping[str, float], peer: str, name: str) -> str:
        return ratio(seconds[peer] / seconds[name]) if {peer, name} <= seconds.keys() else ""

    for name in (name for name in run.seconds if name not in (JIT, TORCH)):
        against_jit = over(run.seconds, JIT, name)
        yield {
            "Run": f"{name_of(run)}, {run.description if name == OURS else name}",
            "Ours": f"{figure(run.seconds[name], ' s')} ({run.compilations[name]})",
            "`jax.jit`": against_jit
            and f"{'≈' * bool(run.estimated_from)}{against_jit} ({run.compilations[JIT]})",
            "PyTorch": over(run.seconds, TORCH, name),
            "Warm: `jax.jit`": over(run.warm_seconds, JIT, name),
            "Warm: PyTorch": over(run.warm_seconds, TORCH, name),
        }


def whole_runs(runs: Sequence[Training]) -> str:
    table = markdown([line for run in runs for line in lines_of(run)])
    if samples := sorted({run.estimated_from for run in runs if run.estimated_from}):
        steps = " or ".join(map(str, samples))
        table += (
            f"\n\n≈ marks an estimate from the first {steps} steps of `jax.jit`. The warm columns"
            " of such a run repeat those steps."
        )
    return table


def single_steps(steps: Sequence[Step]) -> str:
    return markdown(
        [
            {
                "One step": name_of(step),
                "Time": ratio(step.time),
                "Temporaries": ratio(step.temporaries),
                "Compiling the first bucket": ratio(step.first_compilation),
                "The next": ratio(step.next_compilation),
            }
            for step in steps
        ]
    )


def pairs(rows: Sequence[Pair]) -> str:
    sentences = {
        CALL: "{title} takes {ours}, against {theirs} under `jax.jit`.",
        RAGGED: "{title} through `vmap` of `masked` has {ratio} the speed of masks by hand.",
        RAGGED_GRADIENT: "The batch's gradient has {ratio}.",
    }
    return "\n".join(
        sentences[row.title].format(
            title=row.title.capitalize(),
            ours=figure(row.seconds, " µs", 1e6),
            theirs=figure(row.peer_seconds, " µs", 1e6),
            ratio=ratio(row.peer_seconds / row.seconds),
        )
        for row in rows
    )


def everything(saved: Saved) -> str:
    parts = [
        whole_runs(saved.of_kind(Training)),
        single_steps(saved.of_kind(Step)),
        pairs(saved.of_kind(Pair)),
    ]
    return "\n\n".join(filter(None, parts))
