import os
import subprocess
import sys
import warnings

import einops
import jax
import numpy as np
import pytest

import shape_poly
from tests.shapes.support import normal
from tests.zoo.entry import assert_same

with warnings.catch_warnings(action="ignore"):  # The libraries warn of their own deprecations.
    from tests.zoo.other_fields import ENTRIES

BY_NAME = {f"{entry.library} {entry.name}": entry for entry in ENTRIES}
HAVE_CALLBACKS = ["diffrax a cubic Hermite path", "Equinox `error_if`"]

pytestmark = [pytest.mark.filterwarnings("default"), pytest.mark.usefixtures("lenient")]


def check(name):
    entry = BY_NAME[name]
    fn = entry.build()
    program, jitted = entry.export(fn), jax.jit(lambda *args: fn(*args))
    for arguments in map(entry.arguments, entry.unseen_sizes()):
        assert_same(program(*arguments), jitted(*arguments))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", BY_NAME)
def test_equals_jit_at_unseen_sizes(name):
    if name not in HAVE_CALLBACKS:
        check(name)
        return
    with pytest.raises(NotImplementedError, match=r"(?s)other_fields.py:\d+.*EQX_ON_ERROR=nan"):
        check(name)
    script = f"import sys, {__name__} as tests; tests.check(sys.argv[1])"
    environment = os.environ | {"EQX_ON_ERROR": "nan"}
    subprocess.run([sys.executable, "-c", script, name], check=True, env=environment)


def test_einops_gives_no_warning_of_sizes_that_jit_refuses_too():
    def split(x):
        return einops.rearrange(x, "(h p) -> h p", p=4)

    with warnings.catch_warnings(action="error", category=UserWarning):
        program = shape_poly.export_program(split, "n")(normal(8))
    assert_same(program(normal(12)), normal(12).reshape(3, 4))
    assert not program.accepts(normal(6))


def test_a_refusal_inside_a_keras_layer_has_the_layers_line():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    class Halves(keras.layers.Layer):
        def call(self, x):
            return x[: int(len(x) * np.float32(0.5))]

    with pytest.raises(shape_poly.InconclusiveDimensionOperation, match=r"in call\n +return x\["):
        shape_poly.export_program(Halves(), "n, 2")(normal(4, 2))
