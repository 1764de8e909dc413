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
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "uv", "build", "--out-dir", folder, cwd=ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_install_outside_the_checkout(source, sources, tmp_path):
    python = tmp_path / "env" / "bin" / "python"
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    run(*install, f"jaxdist @ {sources[source]}", cwd=tmp_path)
    run(python, "-c", USE_BOTH_PACKAGES, cwd=tmp_path)

    run(*install, f"jaxdist[examples] @ {sources[source]}", cwd=tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run(python, "examples/digits.py", cwd=tmp_path)
