"""Importing another checkout's packages. This module must itself import neither of ours."""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

PACKAGES = ("jaxdist", "shape_poly")


def import_from(folder: Path) -> list[Path]:
    """Import the packages with `folder` first on the path, and return where each came from."""
    sys.path.insert(0, os.fspath(folder))
    sys.meta_path.insert(0, PathFinder)  # ahead of the import hook of an editable install
    return [Path(importlib.import_module(name).__path__[0]).resolve() for name in PACKAGES]
