"""The benchmark's `--baseline` runs the other checkout, although this one is installed."""

import subprocess
import sys
from pathlib import Path

SHOW_ORIGINS = """
import sys
from pathlib import Path
from benchmarks.checkout import import_from
print(*import_from(Path(sys.argv[1])), sep="\\n")
"""


def test_both_packages_come_from_the_other_checkout(tmp_path):
    folders = [tmp_path.resolve() / name for name in ("jaxdist", "shape_poly")]
    for folder in folders:
        folder.mkdir()
        (folder / "__init__.py").touch()
    command = [sys.executable, "-c", SHOW_ORIGINS, tmp_path]
    origins = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert origins.splitlines() == list(map(str, folders))
