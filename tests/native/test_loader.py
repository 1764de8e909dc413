"""Which kernels are in use, and that threads do not change what they give."""

import os
import subprocess
import sys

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


def output_of(*arguments, **variables):
    environment = os.environ | {"JAXDIST_NATIVE": "1"} | variables
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def test_the_module_tells_which_kernels_are_in_use():
    best = (*_native.runnable(), "none")[0]
    assert output_of("-m", "jaxdist") == f"Native CPU kernels: {best}\n"
    assert output_of("-m", "jaxdist", JAXDIST_NATIVE="0") == "Native CPU kernels: none\n"


@pytest.mark.skipif(not _native.runnable(), reason="the kernels are not built")
@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
def test_one_thread_gives_the_bits_of_all():
    assert output_of("-c", DIGEST, "1") == output_of("-c", DIGEST, "1000")
