"""Write the figures in the given JSON files into docs/performance.md, and draw its chart.

They replace the same rows of benchmarks/figures.json, which keeps the others. So one op can be
measured again by itself.
"""

import re
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from absl import app
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.measure import BASELINE, BASELINE_EXPORTED, COPY, EXPORTED
from benchmarks.results import (
    FLOORS,
    Count,
    Result,
    by_group,
    figure,
    load,
    markdown,
    megabytes,
    save,
)
from benchmarks.rows import all_rows

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURES = Path(__file__).with_name("figures.json")
# These have columns that are yardsticks and not peers, so the chart leaves them out.
OVERHEADS = ("export time", "eager calls", "resize of a long signal")
IN_JAX = (
    "jnp",
    "choice",
    "categorical",
    "searchsorted",
    "JAX sort",
    "map_coordinates",
    "lax",
    "lax.conv",
)
LIBRARIES = dict.fromkeys(IN_JAX, "JAX") | {"PyTorch asked for 2": "PyTorch"}
LAST = (COPY, "Temporary, MB")  # columns
WITH_MEAN = (
    "resize, linear",
    "resize, uint8 to uint8",
    "grid_sample",
    "grid_sample, value and both gradients",
)  # these have a target for it
AGAINST_OURSELVES = {
    "Against 0.1.0": (lambda row: row.ratios.get(BASELINE), min, "×"),
    "Export against 0.1.0's": (lambda row: row.ratios.get(BASELINE_EXPORTED), min, "×"),
    "Export against our `jit`": (lambda row: row.ratios.get(EXPORTED), min, "×"),
}
COMPILING_AND_GROWTH = {
    "Tracing and compiling": (lambda row: row.compile_seconds, max, " s"),
    "Time at 10×": (lambda row: row.time_growth, max, "×"),
    "Temporary at 10×": (lambda row: row.memory_growth, max, "×"),
}


def draw_chart(results: Sequence[Result], path: Path) -> None:
    """Draw a line for each op, with a dot for each of its workloads."""
    groups = by_group(results)
    chart = Figure(figsize=(9, 0.26 * len(groups) + 1), layout="constrained")
    axes = chart.subplots()
    for group, rows in groups.items():
        ratios = [row.ratio_to("fastest") for row in rows]
        colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
        axes.scatter(ratios, [group] * len(rows), c=colours, s=22, alpha=0.75)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(groups), -1), title="The fastest peer's time over ours")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    chart.savefig(path, dpi=110)


def op_of(group: str) -> str:
    return re.split(",| from| without", group)[0]


def by_op(results: Sequence[Result]) -> dict[str, list[Result]]:
    ops = dict.fromkeys(op_of(row.group) for row in results)
    return {op: [row for row in results if op_of(row.group) == op] for op in ops}


def by_library(row: Result) -> dict[str, float]:
    """Return the ratio to each library's fastest way, and to the yardsticks."""
    ratios: dict[str, float] = {}
    for name, ratio in row.ratios.items():
        if name not in FLOORS:
            column = LIBRARIES.get(name, name)
            ratios[column] = min(ratio, ratios.get(column, ratio))
    return ratios


def line_of(row: Result) -> dict[str, str]:
    missed = {LIBRARIES.get(n, n) for n, ratio in row.peers.items() if ratio < row.target(n)}
    return {
        "Workload": row.label,
        "Ours, ms": figure(row.seconds, scale=1e3),
        **{name: bold(figure(x, "×"), name in missed) for name, x in by_library(row).items()},
        "Temporary, MB": row.memory() if row.peer_temporary_bytes else "",
    }


def summary_line(label: str, statistic: Callable, rows: Sequence[Result]) -> dict[str, str]:
    ratios = [by_library(row) for row in rows]
    names = dict.fromkeys(name for row in ratios for name in row if name != COPY)
    columns = {name: [row[name] for row in ratios if name in row] for name in names}
    return {"Workload": label} | {name: figure(statistic(x), "×") for name, x in columns.items()}


def bold(text: str, wanted: bool) -> str:
    return f"**{text}**" if wanted else text


def op_table(op: str, results: Sequence[Result]) -> str:
    lines = []
    for group, rows in by_group(results).items():
        if group != op:
            lines.append({"Workload": f"*{group.removeprefix(op).lstrip(', ')}*"})
        if rows[0].summarized:
            lines.append(summary_line(f"median of {len(rows)}", statistics.median, rows))
            lines.append(summary_line("worst", min, rows))
            continue
        lines += map(line_of, rows)
        if group in WITH_MEAN:
            lines.append(summary_line("geometric mean", statistics.geometric_mean, rows))
    columns = sorted(dict.fromkeys(name for line in lines for name in line), key=LAST.__contains__)
    return f"### {op}\n\n{markdown([dict.fromkeys(columns, '') | line for line in lines])}\n"


def worst_table(results: Sequence[Result], columns: Mapping[str, tuple]) -> str:
    """Return each op's worst row. A column has a figure to read, the worst of them, and a unit."""

    def cell(rows: Sequence[Result], read: Callable, worst: Callable, unit: str) -> str:
        return figure(worst((x for x in map(read, rows) if x is not None), default=None), unit)

    lines = [
        {"Op": op} | {title: cell(rows, *column) for title, column in columns.items()}
        for op, rows in by_op(results).items()
    ]
    return markdown([line for line in lines if set(line.values()) != {line["Op"], "–"}]) + "\n"


def count_table(counts: Sequence[Count]) -> str:
    def beside(ours: str, plain: str) -> str:
        return ours if plain == "–" else f"{ours} ({plain})"

    lines = [
        {
            "Program": bold(count.title, not all(count.verdicts().values())),
            "Launches": beside(figure(count.launches), figure(count.plain_launches)),
            "Temporary, MB": beside(
                *map(megabytes, (count.temporary_bytes, count.plain_temporary_bytes))
            ),
        }
        for count in counts
    ]
    return markdown(lines) + "\n"


def fill(page: str, name: str, text: str) -> str:
    between = rf"(?<=<!-- {name} -->\n).*(?=<!-- end of {name} -->)"
    return re.sub(between, lambda _: f"\n{text}\n", page, flags=re.DOTALL)


def figures_of(listing: str) -> list[Any]:
    """Return the figures of the rows that exist today, in their order."""
    measured, titles = load(FIGURES), [row.title for row in all_rows(listing)]
    for title in titles:
        if title not in measured:
            print(f"not measured: {title}", file=sys.stderr)
    return [measured[title] for title in titles if title in measured]


def main(argv: Sequence[str]) -> None:
    for path in argv[1:]:
        save(FIGURES, load(Path(path)).values())
    results, counts = figures_of("WORKLOADS"), figures_of("GPU_PROGRAMS")
    FIGURES.unlink()  # rows that no longer exist go with it
    save(FIGURES, results + counts)
    page = fill(PAGE.read_text(), "tables", "\n".join(starmap(op_table, by_op(results).items())))
    page = fill(page, "floors", worst_table(results, AGAINST_OURSELVES))
    page = fill(page, "growth", worst_table(results, COMPILING_AND_GROWTH))
    PAGE.write_text(fill(page, "counts", count_table(counts)))
    charted = [r for r in results if r.peers and r.group not in OVERHEADS]
    draw_chart(charted, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    app.run(main)
