"""Finding the rows that the modules of this folder define."""

import importlib
import pkgutil
from collections.abc import Sequence
from typing import Any

from absl import app

import benchmarks

# Importing one of these would define its flags, or need PyTorch.
WITHOUT_ROWS = {"__main__", "h100", "page", "serving", "sizes", "varying_torch"}


def rows_by_module(listing: str) -> dict[str, list[Any]]:
    """Return each module's `WORKLOADS`, or its `GPU_PROGRAMS`."""
    found = pkgutil.iter_modules(benchmarks.__path__)
    names = [f"benchmarks.{module.name}" for module in found if module.name not in WITHOUT_ROWS]
    return {name: getattr(importlib.import_module(name), listing, []) for name in names}


def all_rows(listing: str) -> list[Any]:
    return [row for rows in rows_by_module(listing).values() for row in rows]


def chosen_rows(listing: str, only: Sequence[str]) -> list[Any]:
    """Return the rows whose title contains one of `only`."""
    known = all_rows(listing)
    chosen = [row for row in known if any(part.lower() in row.title.lower() for part in only)]
    if not chosen:
        titles = "\n".join(row.title for row in known)
        raise app.UsageError(f"no row contains any of {list(only)}. The rows are:\n{titles}")
    return chosen
