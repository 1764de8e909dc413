"""Unchanged Flax models, each exported once and compared with `jit`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shape_poly
from examples.models import CASES
from tests import THOROUGH
from tests.shapes.support import assert_close, normal, refusal, reloaded, suggested

IMAGES = [(2, 33, 50, 3), (1, 1, 1, 3), (3, 64, 64, 3), (1, 97, 31, 3), (1, 257, 300, 3)]
SHAPES = {
    "U-Net": [(2, 16, 48, 3), (1, 16, 16, 3), (3, 64, 32, 3), (1, 80, 48, 3), (1, 112, 112, 3)],
    "causal transformer": [(2, 7), (1, 1), (3, 64), (5, 5), (1, 33)],
    "audio encoder": [(2, 1043, 1), (1, 400, 1), (1, 719, 1), (3, 720, 1), (1, 16001, 1)],
}
# The same strides and branches, with less to compile.
LIGHTER = {
    "ResNet-18": {"widths": (2, 3, 4, 5), "blocks_per_stage": 1},
    "ResNet of eight strided stages": {"widths": range(2, 11)},
    "U-Net": {"widths": (2,) * 5},
    "U-Net that resizes": {"widths": (2,) * 5},
    "vision transformer": {"width": 8, "depth": 1},
    "causal transformer": {"width": 8, "depth": 1},
    "audio encoder": {"width": 4},
}


@pytest.fixture(autouse=True)
def _standard_promotion():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def build(name):
    """A model's `apply`, and random variables at a scale that keeps its activations alive."""
    model = CASES[name].model if THOROUGH else CASES[name].model.clone(**LIGHTER[name])
    rng = np.random.default_rng(0)

    def draw(leaf):
        if leaf.ndim == 1:
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        return rng.standard_normal(leaf.shape, np.float32) / math.prod(leaf.shape[:-1]) ** 0.5

    shapes = jax.eval_shape(model.init, jax.random.key(0), CASES[name].example)
    return model.apply, jax.tree.map(draw, shapes)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", CASES)
def test_one_export_equals_jit_at_every_size(name):
    (apply, variables), case = build(name), CASES[name]
    exporter = shape_poly.export(apply, None, case.spec, constraints=case.constraints)
    loaded = reloaded(exporter(variables, case.example), vjp_order=int(THOROUGH))
    for shape in SHAPES.get(name, IMAGES)[: None if THOROUGH else 2]:
        x = normal(*shape)
        x = x if case.example.dtype == jnp.float32 else np.abs(30 * x).astype(np.int32)
        assert_close(loaded.call(variables, x), jax.jit(apply)(variables, x), 1e-4)


# The audio encoder's bound only saves cases: it exports without one too.
@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.constraints and name != "audio encoder"]
)
def test_a_model_without_its_bounds_is_told_them(name):
    (apply, variables), case = build(name), CASES[name]
    message = refusal(apply, [None, case.spec], [variables, case.example])
    assert "models.py" in message
    assert suggested(message) == list(case.constraints)
