"""Which kernels are in use, and that threads do not change what they give."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from jaxdist import _native

DIGEST = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])  # sizes XLA's pool
import jax, jaxdist, numpy as np

rng = np.random.default_rng(0)
images = rng.standard_normal((5, 150, 170, 3), np.float32)
grids = rng.uniform(-1, 1, (5, 90, 90, 2)).astype(np.float32)
logits = rng.standard_normal((16, 20_000), np.float32)


@jax.jit
def run(images, grids, logits):
    def views(images, grids):
        crops = jaxdist.resized_crop(images, [10.5, 20, 150, 90], (80, 80))
        return jaxdist.resize(images, (5, 200, 99, 3)), crops, jaxdist.grid_sample(images, grids)

    results, pull_back = jax.vjp(views, images, grids)
    cut = jaxdist.Categorical(logits=logits).truncate(top_k=5000, top_p=0.9)
    return *results, *pull_back(results), cut.logits > -np.inf


print([hashlib.sha256(np.asarray(x)).hexdigest() for x in run(images, grids, logits)])
"""


RESIZE_TWICE = """
import warnings

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import jaxdist, numpy as np

    for size in (3, 4):
        assert np.allclose(jaxdist.resize(np.ones((8, 8)), (size, size)), 1)
print(*(warning.message for warning in caught), sep="\\n")
"""

RUN_EXECUTABLE = """
import pickle, sys
import jaxdist, numpy as np
from jax.experimental.serialize_executable import deserialize_and_load

with open(sys.argv[1], "rb") as file:
    print(deserialize_and_load(*pickle.load(file))(np.full((8, 8), 3, np.float32)).sum())
"""

SAVE_EXECUTABLE = """
import pickle, sys
import jax, jaxdist, numpy as np
from jax.experimental.serialize_executable import serialize

compiled = jax.jit(lambda x: jaxdist.resize(x, (4, 4))).lower(np.ones((8, 8), np.float32)).compile()
assert "jaxdist_resample" in compiled.as_text()
with open(sys.argv[1], "wb") as file:
    pickle.dump(serialize(compiled), file)
"""

needs_kernels = pytest.mark.skipif(not _native.runnable(), reason="the kernels are not built")


def output_of(*arguments, **variables):
    environment = os.environ | {"JAXDIST_NATIVE": "1"} | variables
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def test_the_module_tells_which_kernels_are_in_use():
    best = (*_native.runnable(), "none")[0]
    assert output_of("-m", "jaxdist") == f"Native CPU kernels: {best}\n"
    assert output_of("-m", "jaxdist", JAXDIST_NATIVE="0") == "Native CPU kernels: none\n"


@needs_kernels
@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
def test_one_thread_gives_the_bits_of_all():
    assert output_of("-c", DIGEST, "1") == output_of("-c", DIGEST, "1000")


def test_every_kernel_is_registered():
    sources = "".join(path.read_text() for path in Path(_native.__file__).parent.glob("*.cc"))
    assert sorted(re.findall(r"JAXDIST_KERNEL\(\s*(\w+)", sources)) == sorted(_native.KERNELS)


def test_a_library_that_will_not_load_costs_one_warning(tmp_path):
    _native.library_in(tmp_path).write_text("not a library")
    [warning] = output_of("-c", RESIZE_TWICE, JAXDIST_TEST_KERNELS=str(tmp_path)).splitlines()
    assert re.search("libkernels_baseline.*plain XLA.*Install", warning)


@needs_kernels
def test_a_serialized_executable_runs_after_the_import(tmp_path):
    output_of("-c", SAVE_EXECUTABLE, tmp_path / "executable")
    assert float(output_of("-c", RUN_EXECUTABLE, tmp_path / "executable")) == 48


def test_the_module_tells_when_the_source_hides_the_install(tmp_path, monkeypatch, capsys):
    installed = tmp_path / "site-packages" / "jaxdist" / "_native"
    installed.mkdir(parents=True)
    _native.library_in(installed).touch()
    monkeypatch.setattr(_native, "__path__", [str(tmp_path / "clone")])
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site-packages"), *sys.path])
    runpy.run_module("jaxdist", run_name="__main__")
    assert f"hides the install in {installed.parent}" in capsys.readouterr().out
