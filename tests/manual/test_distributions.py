"""The wheel, the sdist and a git URL each install into a clean environment and do the main job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
USE_BOTH_PACKAGES = """
import importlib.resources, sys
import jax, jaxdist, shape_poly

for package in (jaxdist, shape_poly):
    assert package.__file__.startswith(sys.prefix)
    assert (importlib.resources.files(package) / "py.typed").is_file()
(n,) = shape_poly.parse_spec("n", (3,))
assert shape_poly.decide(2 * (n // 2) + n % 2, "==", n)
exported = shape_poly.export(jaxdist.average, "n")(jax.numpy.ones(3))
assert jax.export.deserialize(exported.serialize()).call(jax.numpy.arange(5.0)) == 2
assert jaxdist.resize([[0.0, 1.0], [2.0, 3.0]], (1, 1)) == 1.5
"""


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=cwd, env=environment | variables, text=True)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "uv", "build", "--out-dir", folder, cwd=ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}


def install(requirement, folder, **variables):
    """Return the Python of the environment in `folder`, after installing into it."""
    python = folder / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", python, requirement]
    run(*command, cwd=folder, **variables)
    return python


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_outside_the_checkout(source, sources, tmp_path):
    python = install(f"jaxdist @ {sources[source]}", tmp_path)
    run(python, "-c", USE_BOTH_PACKAGES, cwd=tmp_path)
    assert "none" not in run(python, "-m", "jaxdist", cwd=tmp_path, JAXDIST_NATIVE="1")


def test_install_without_a_compiler_runs_the_demo(sources, tmp_path):
    python = install(f"jaxdist[examples] @ {sources['sdist']}", tmp_path, CXX="no-such-compiler")
    run(python, "-c", USE_BOTH_PACKAGES, cwd=tmp_path)
    assert run(python, "-m", "jaxdist", cwd=tmp_path) == "Native CPU kernels: none\n"
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run(python, "examples/digits.py", cwd=tmp_path)
