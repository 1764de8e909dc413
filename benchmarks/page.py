"""Write a saved run into the tables of docs/performance.md, and draw its chart."""

import argparse
import re
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import chart, size_tables
from benchmarks.reasons import UNKNOWN, reason_for
from benchmarks.results import Count, Result, Saved
from benchmarks.tables import figure, grouped, machine_in_words, markdown, megabytes, ratio
from benchmarks.workload import COPY, EXPORTED, FULL_BUCKET, library_of

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURES = Path(__file__).with_name("figures.jsonl")
COMMANDS = ("ops", "sizes", "h100")
COLUMNS = ("JAX", "PyTorch")


def median_and_worst(ratios: Sequence[float]) -> str:
    median, worst = ratio(statistics.median(ratios)), ratio(min(ratios))
    return median if median == worst else f"{median} ({worst.removesuffix('×')})"


def group_line(group: str, results: Sequence[Result]) -> dict[str, str]:
    pairs = (pair for result in results for pair in result.by_library().items())
    cells = {
        name: median_and_worst([value for _, value in column])
        for name, column in grouped(pairs, lambda pair: pair[0]).items()
        if name not in (COPY, EXPORTED)
    }
    others = [f"{name} {cell}" for name, cell in cells.items() if name not in COLUMNS]
    median_time = figure(statistics.median(result.seconds for result in results), " ms", 1e3, 2)
    return {
        "Workloads": group,
        **{name: cells.get(name, "") for name in COLUMNS},
        "Others": ", ".join(others) if cells else f"none; ours takes {median_time}",
    }


def other_figures(results: Sequence[Result]) -> Iterator[str]:
    if exports := [row.ratios[EXPORTED] for row in results if EXPORTED in row.ratios]:
        yield f"Exported, with no native kernel, ops keep {median_and_worst(exports)} their speed."
    if compiling := [row.compile_seconds for row in results if row.compile_seconds]:
        median, most = (figure(f(compiling), " s", digits=2) for f in (statistics.median, max))
        yield f"Tracing and compiling a workload takes a median of {median}, and at most {most}."
    if growth := [row.time_growth for row in results if row.time_growth]:
        median, most = (ratio(f(growth)) for f in (statistics.median, max))
        yield f"Ten times the work takes a median of {median} the time, and at most {most}."
    for row in results:
        if row.label == "linear_cross_entropy" and "optax" in row.peer_temporary_bytes:
            ours, theirs = map(megabytes, (row.temporary_bytes, row.peer_temporary_bytes["optax"]))
            yield f"`linear_cross_entropy` needs {ours} MB of temporaries, and optax {theirs} MB."


def ops(results: Sequence[Result]) -> str:
    unmasked = [row for row in results if FULL_BUCKET not in row.ratios]
    groups = grouped(unmasked, lambda row: row.group).items()
    table = markdown([group_line(group, rows) for group, rows in groups])
    return "\n".join([table, "", *other_figures(unmasked)])


def losing(results: Sequence[Result]) -> list[Result]:
    return [row for row in results if row.peers and row.against_fastest < 1]


def losers_of_group(group: str, rows: Sequence[Result]) -> str:
    """Name each row, but of a random group only the worst."""

    def against(row: Result) -> str:
        peer = library_of(min(row.peers, key=row.peers.get))
        return f"{row.label} ({ratio(row.against_fastest)} {peer})"

    if rows[0].summarized and len(rows) > 1:
        worst = min(rows, key=lambda row: row.against_fastest)
        return f"**{group}**: {len(rows)} rows, at worst {against(worst)}"
    return f"**{group}**: {'; '.join(map(against, rows))}"


def losers(results: Sequence[Result]) -> str:
    lines = []
    for reason, rows in grouped(losing(results), reason_for).items():
        groups = grouped(rows, lambda row: row.group).items()
        cell = "<br>".join(losers_of_group(*group) for group in groups)
        lines.append({"Rows": cell, "Reason": reason})
    return markdown(lines)


def sizes(saved: Saved) -> str:
    text = size_tables.everything(saved)
    if masked := [row for row in saved.of_kind(Result) if FULL_BUCKET in row.ratios]:
        speeds = median_and_worst([row.ratios[FULL_BUCKET] for row in masked])
        worst = min(masked, key=lambda row: row.ratios[FULL_BUCKET]).label
        text += f"\nOur ops under `masked` keep {speeds} their speed; the worst is {worst}."
    return text


def span(values: Sequence[float | None], form: Callable[[float], str]) -> str:
    known = [value for value in values if value is not None]
    return "–".join(dict.fromkeys(map(form, (min(known), max(known))))) if known else ""


def counts(results: Sequence[Count]) -> str:
    """Programs that differ only after their title's first comma and sizes share a line."""

    def op_of(count: Count) -> str:
        return re.split(r", (?=\d|gradient|cubic|[a-z]+ 512)| of 64", count.title)[0]

    def beside(rows: Sequence[Count], field: str, form: Callable[[float], str]) -> str:
        ours, plain = ([getattr(row, x + field) for row in rows] for x in ("", "plain_"))
        return span(ours, form) + f" ({span(plain, form)})" * (None not in plain)

    lines = [
        {
            "Programs": op,
            "Launches": beside(rows, "launches", str),
            "Temporaries, MB": beside(rows, "temporary_bytes", lambda x: figure(x / 1e6, digits=2)),
        }
        for op, rows in grouped(results, op_of).items()
    ]
    waiting = "; ".join(row.title for row in results if row.waits)
    waits = f"These have a wait: {waiting}." if waiting else "No program has a wait."
    return f"{markdown(lines)}\n\n{waits}"


def fill(page: str, saved: Saved) -> str:
    """Replace what stands between each `<!-- name -->` and the next `<!-- end -->`."""
    results = saved.of_kind(Result)
    parts = {
        "machine": machine_in_words(saved.machine),
        "sizes": sizes(saved),
        "ops": ops(results),
        "losers": losers(results),
        "counts": counts(saved.of_kind(Count)),
    }
    for name, text in parts.items():
        before, opening, rest = page.partition(f"<!-- {name} -->\n")
        page = f"{before}{opening}\n{text}\n\n{rest[rest.index('<!-- end -->') :]}"
    return page


def gaps(saved: Saved) -> list[str]:
    return [
        *(f"Not run: {command}" for command in COMMANDS if command not in saved.plans),
        *(f"Not measured: {title}" for title in saved.missing()),
        *map(str, saved.problems),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=FIGURES, help="what --save wrote")
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to fill")
    parser.add_argument("--partial", action="store_true", help="write even if rows are missing")
    flags = parser.parse_args(argv)
    saved = Saved.load(flags.file)
    for gap in gaps(saved):
        print(gap, file=sys.stderr)
    if gaps(saved) and not flags.partial:
        print("Finish the run with --resume, or pass --partial.", file=sys.stderr)
        return 1
    results = saved.of_kind(Result)
    for row in losing(results):
        if reason_for(row) == UNKNOWN:
            print(f"No reason in reasons.py: {row.title}", file=sys.stderr)
    flags.page.write_text(fill(flags.page.read_text(encoding="utf-8"), saved), encoding="utf-8")
    chart.draw(results, flags.page.with_suffix(".png"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
