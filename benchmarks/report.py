"""Print every row of a saved run, beside its targets. Each command ends with this report."""

import argparse
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import rows, size_tables, targets
from benchmarks.results import Count, Pair, Result, Saved, Step, Training
from benchmarks.tables import figure, grouped, machine_in_words, markdown, megabytes
from benchmarks.targets import Verdict


def in_words(verdicts: Iterable[Verdict]) -> str:
    return "; ".join(map(str, verdicts))


def group_table(results: Sequence[Result], judge: Callable[[Result], Iterable[Verdict]]) -> str:
    names = dict.fromkeys(name for result in results for name in result.ratios)
    columns = {name: [r.ratios[name] for r in results if name in r.ratios] for name in names}

    def across(label: str, statistic: Callable[[list[float]], float]) -> dict[str, str]:
        return {"Workload": label} | {n: figure(statistic(c), "×") for n, c in columns.items()}

    def memory(result: Result) -> str:
        peers = [f"{name}: {megabytes(x)}" for name, x in result.peer_temporary_bytes.items()]
        return megabytes(result.temporary_bytes) + f" ({', '.join(peers)})" * bool(peers)

    lines = [
        {
            "Workload": result.label,
            "Ours, ms": figure(result.seconds, scale=1e3),
            **{name: figure(result.ratios.get(name), "×") for name in names},
            "Compile, s": figure(result.compile_seconds),
            "Temporary, MB": memory(result),
            "Time at 10×": figure(result.time_growth, "×"),
            "Memory at 10×": figure(result.memory_growth, "×"),
            "Targets": in_words(judge(result)),
        }
        for result in results
    ]
    if results[0].summarized:
        lines += [across("median", statistics.median), across("worst", min)]
    elif len(results) > 3:
        lines.append(across("geometric mean", statistics.geometric_mean))
    return markdown(lines)


def ops(saved: Saved) -> Iterator[str]:
    if not (results := saved.of_kind(Result)):
        return
    workloads, on_gpu = {row.title: row for row in rows.workloads()}, bool(saved.machine.gpu)

    def judge(result: Result) -> Iterable[Verdict]:
        workload = workloads.get(result.title)  # The file may be older than a row's removal.
        return targets.of_result(result, workload, on_gpu) if workload else ()

    for group, members in grouped(results, lambda result: result.group).items():
        yield f"### {group}\n\n{group_table(members, judge)}"


def sizes(saved: Saved) -> Iterator[str]:
    judges = {Training: targets.of_training, Step: targets.of_step, Pair: targets.of_pair}
    lines = [
        {"Work": row.title, "Targets": in_words(judge(row))}
        for kind, judge in judges.items()
        for row in saved.of_kind(kind)
    ]
    if lines:
        yield f"### Sizes that change\n\n{size_tables.everything(saved)}"
        yield "Here a gain is their time over ours, and all else is ours over theirs."
        yield markdown(lines)


def counts(saved: Saved) -> Iterator[str]:
    if not (results := saved.of_kind(Count)):
        return
    programs = {program.title: program for program in rows.gpu_programs()}
    lines = [
        {
            "Program": count.title,
            "Launches": str(count.launches),
            "Waits": str(count.waits),
            "Temporary, MB": megabytes(count.temporary_bytes),
            "Plain JAX: launches": figure(count.plain_launches),
            "Plain JAX: MB": megabytes(count.plain_temporary_bytes),
            "Targets": in_words(targets.of_count(count, programs[count.title]))
            if count.title in programs
            else "",
        }
        for count in results
    ]
    yield f"### Compiled for an H100, and not run\n\n{markdown(lines)}"


def everything(saved: Saved) -> str:
    parts = [*ops(saved), *sizes(saved), *counts(saved)]
    if saved.machine:
        parts.insert(0, f"{machine_in_words(saved.machine)} A ratio is their time over ours.")
    return "\n\n".join(parts)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="what --save wrote")
    saved = Saved.load(parser.parse_args(argv).file)
    print(everything(saved), "", *saved.problems, sep="\n")


if __name__ == "__main__":
    main()
