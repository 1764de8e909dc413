"""What the commands share: their flags, and a log that outlives any failing row."""

import argparse
import contextlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import jax

from benchmarks import machine
from benchmarks.device import Device
from benchmarks.results import Plan, Problem, Record, Saved, append
from benchmarks.tables import machine_in_words

T = TypeVar("T")
OUR_PACKAGES = ("jaxdist", "shape_poly", "benchmarks", "examples", "tests")


def parser(description: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--only", action="append", help="run the rows whose title contains this")
    flags.add_argument("--skip", action="append", help="but not those whose title contains this")
    flags.add_argument("--save", type=Path, help="add each row to this file as it finishes")
    flags.add_argument("--resume", action="store_true", help="skip the rows that the file has")
    return flags


def timing_parser(description: str) -> argparse.ArgumentParser:
    flags = parser(description)
    flags.add_argument("--device", choices=["cpu", "gpu"], help="by default, JAX's default")
    flags.add_argument("--quick", action="store_true", help="fewer rounds of the same workloads")
    flags.add_argument(
        "--peers", type=lambda text: text.split(","), help="these alone, such as JAX,PyTorch"
    )
    return flags


def open_device(platform: str | None) -> Device:
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")  # An export is for JAX's first platform.
    return Device.of(platform)


def problem_of(error: Exception, title: str, peer: str | None = None) -> Problem:
    """An error is a failure, unless it only says that another library is not installed."""
    is_absent = isinstance(error, ImportError) and (
        (error.name or "jaxdist").partition(".")[0] not in OUR_PACKAGES
    )
    if not is_absent:
        traceback.print_exception(error)
    reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    return Problem(title, peer, reason, is_failure=not is_absent)


class Log:
    """The records of one command. Each goes to the file at once."""

    def __init__(self, flags: argparse.Namespace, device: Device | None = None) -> None:
        self._flags, self.records = flags, Saved()
        self._earlier = Saved.load(flags.save) if flags.save and flags.save.exists() else Saved()
        if device:
            here = machine.describe(device)
            if self._earlier.machine not in (None, here):
                sys.exit(f"{flags.save} is from {self._earlier.machine}. Save to another file.")
            print(machine_in_words(here), file=sys.stderr)
            self.add(here)

    def choose(self, command: str, rows: Sequence[T]) -> list[T]:
        """Record the plan, and return the rows that the flags ask for."""
        titles, only = [row.title for row in rows], self._flags.only or [""]

        def has(parts: Sequence[str], row: T) -> bool:
            return any(part.lower() in row.title.lower() for part in parts)

        chosen = [row for row in rows if has(only, row) and not has(self._flags.skip or [], row)]
        if not chosen:
            sys.exit("\n".join(["No row matches. The rows are:", *titles]))
        self.add(Plan(command, titles))
        failed = {problem.title for problem in self._earlier.problems if problem.is_failure}
        done = self._earlier.rows.keys() - failed if self._flags.resume else ()
        return [row for row in chosen if row.title not in done]

    def add(self, record: Record) -> None:
        self.records.add(record)
        if self._flags.save:
            append(self._flags.save, record)

    @contextlib.contextmanager
    def attempt(self, title: str) -> Iterator[None]:
        """Record an error in a row, and go on."""
        try:
            yield
        except Exception as error:
            self.add(problem_of(error, title))

    def finish(self) -> int:
        """Print what gave no figure, and return the exit status."""
        for problem in self.records.problems:
            print(problem, file=sys.stderr)
        return int(any(problem.is_failure for problem in self.records.problems))
