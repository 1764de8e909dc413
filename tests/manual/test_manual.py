"""Everything that the manual shows runs: its snippets, the example scripts and the notebooks."""

import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    if SNIPPET.search(page.read_text())
]
# The others are modules that these import or start.
SCRIPTS = [
    path for path in sorted(ROOT.glob("examples/*.py")) if re.search('"(--)?out"', path.read_text())
]
SCRIPTS.remove(ROOT / "examples" / "data_parallel.py")  # tests/test_devices.py runs it
SCRIPTS.remove(ROOT / "examples" / "serve_distilgpt2.py")  # tests/zoo runs it


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@each(PAGES)
def test_snippets_of_a_page_run_in_order(path, tmp_path):
    script = tmp_path / "snippets.py"
    script.write_text("\n".join(SNIPPET.findall(path.read_text())))
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)


@each(SCRIPTS)
def test_example_passes_its_own_check(path, tmp_path):
    subprocess.run([sys.executable, path, "--out", tmp_path], check=True)


@each(sorted(ROOT.glob("examples/*.ipynb")))
def test_notebook_runs_and_plots(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
