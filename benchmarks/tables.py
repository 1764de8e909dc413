"""Figures as text and as Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from benchmarks.results import Machine, Result

T = TypeVar("T")


def figure(value: float | None, unit: str = "", scale: float = 1, digits: int = 3) -> str:
    return "–" if value is None else f"{float(f'{value * scale:.{digits}g}'):.12g}{unit}"


def ratio(value: float | None) -> str:
    """Two digits are all that a ratio holds, but none below 1 is rounded up to it."""
    is_close = value is not None and 0.99 < value < 1
    return figure(0.99 if is_close else value, "×", digits=2)


def megabytes(size: float | None) -> str:
    return figure(size, scale=1e-6)


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    """Return a table of the columns that are not empty throughout."""
    filled = {name for row in rows for name, cell in row.items() if cell not in ("", "–")}
    header = [name for name in dict.fromkeys(x for row in rows for x in row) if name in filled]
    cells = ([row.get(name, "") for name in header] for row in rows)
    lines = (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])
    return "\n".join(lines) if rows else ""


def grouped(rows: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def machine_in_words(machine: Machine) -> str:
    host = f"{machine.cores} cores ({machine.processor})"
    if machine.gpu:
        where = f"one {machine.gpu}, beside {host} with"
    else:
        where = f"{host}, with {machine.kernels or 'no'} native kernels and"
    settings = " and ".join(machine.allocator_settings)
    allocator = f"{settings} set" if settings else "the default allocator"
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return f"The times are from {where} {allocator}: {versions}."


def summary(result: Result) -> str:
    ratios = (f"{figure(x, '×')} {name}" for name, x in result.ratios.items())
    return "; ".join([figure(result.seconds, " ms", 1e3), *ratios])
