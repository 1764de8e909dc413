"""Any public function, given anything plausible in any argument, works or says what to do."""

import inspect
import traceback
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import jaxdist
import shape_poly

KEY = np.uint32([0, 1])
ROWS = np.float32([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
IMAGES = np.ones((2, 5, 4, 3), np.float32)
GRID = np.zeros((2, 3, 3, 2), np.float32)
SIGNAL, FILTER = np.ones((2, 3, 3), np.float32), np.ones((3, 3, 3), np.float32)
TAKE = jax.lax.GatherDimensionNumbers((1,), (0,), (0,))

TRACED_INT, TRACED_FLOAT, TRACED_PAIR = "a traced int", "a traced float", "a traced pair"
PLAUSIBLE = [
    *(None, True, False, 0, 1, 2, -1, -3, 9, 0.5, 2.0, float("nan")),
    *(np.int64(2), np.uint8(2), np.bool_(True), np.float64(0.5), np.array(2), np.array(0.5)),
    *((), [], [2, 3], (np.int32(1), -1), [0.5, 1.5, 1.0], [[1, 2, 3], [4, 5, 6]], [True, False]),
    *([[1], [2, 3]], np.array([3, 4]), range(2), {"a": 1}, np.zeros(0), np.zeros((2, 0))),
    *(np.zeros((0, 3)), np.zeros((2, 0, 4, 3)), np.ones(3, np.complex64)),
    *(IMAGES.astype(np.float64), IMAGES.astype(np.uint8), IMAGES.astype(bool)),
    *(Image.new("RGB", (4, 5), "teal"), Image.new("L", (3, 2), 7)),
    *("bilnear", "Linear", "", TRACED_INT, TRACED_FLOAT, TRACED_PAIR),
]


def method(name, *args):
    def call(*args, **kwargs):
        return getattr(jaxdist.Categorical(probs=ROWS), name)(*args, **kwargs)

    call.__name__ = name
    unbound = inspect.signature(getattr(jaxdist.Categorical, name))
    call.__signature__ = unbound.replace(parameters=list(unbound.parameters.values())[1:])
    return call, args


def valid_calls():
    """Yield each public function that takes arguments, with arguments that it accepts."""
    for divide in (jaxdist.floor_divide, jaxdist.floor_mod):
        yield divide, (ROWS, 2.0)
    for elementwise in (jaxdist.floor, jaxdist.prob2logit, jaxdist.logit2prob):
        yield elementwise, (ROWS,)
    yield jaxdist.average, (ROWS, -1, ROWS)
    yield jaxdist.multinomial, (KEY, ROWS, 2)
    yield jaxdist.multinomial_log_prob, ([0, 2], ROWS)
    yield jaxdist.linear_cross_entropy, (ROWS, ROWS.T, [0, 1])
    yield jaxdist.sum_right_most, (ROWS, 1)
    yield jaxdist.constraint_check, (True, "constraint_check failed")
    yield jaxdist.Categorical, ()
    yield from (method(name, 1) for name in ("log_prob", "prob", "cdf", "quantile", "temper"))
    yield from (method(name, KEY) for name in ("sample", "sample_and_log_prob"))
    for name in ("cross_entropy", "kl_divergence"):
        yield method(name, jax.tree.map(np.asarray, jaxdist.Categorical(probs=ROWS)))
    yield method("relaxed_sample", KEY, 0.5)
    yield from map(method, ("truncate", "entropy"))
    yield jaxdist.resize, (IMAGES, (2, 3, 6, 3))
    yield jaxdist.resized_crop, (IMAGES, [0, 1, 3, 4], (2, 6))
    yield jaxdist.grid_sample, (IMAGES, GRID)
    yield jaxdist.roi_align, (IMAGES[:1], [[0, 0, 2, 3]], (2, 2))
    yield jaxdist.affine_grid, (ROWS, (3, 4))
    yield jaxdist.bilinear_sampler, (IMAGES, GRID[..., 0], GRID[..., 1])
    for kind in ("divisive", "subtractive", "contrastive"):
        yield getattr(jaxdist, f"{kind}_normalization"), (IMAGES, [1.0, 2.0, 1.0])
    for conv in (jaxdist.conv, jaxdist.conv_transpose):
        yield conv, (SIGNAL, FILTER, (2,), "SAME")
    for rule in (shape_poly.conv_shape, shape_poly.conv_transpose_shape):
        yield rule, (SIGNAL.shape, FILTER.shape, (2,), "SAME")
    for rule in (shape_poly.gather_shape, shape_poly.classify_gather):
        yield rule, ((5, 3), (2, 1), TAKE, (1, 3))
    for of_two_shapes in (shape_poly.symbolic_equal_shape, shape_poly.divide_shape_sizes):
        yield of_two_shapes, ((2, 3), (2, 3))
    for to_shape in (shape_poly.broadcast_to, shape_poly.reshape):
        yield to_shape, (ROWS, (1, 2, 3))
    yield shape_poly.reduce_window_shape, ((5, 4), (2, 2), (1, 2), "VALID")
    yield shape_poly.parse_spec, ("b, _", (2, 3))
    yield shape_poly.symbolic_equal_dim, (2, 2)
    yield shape_poly.symbolic_equal_one_of_dim, (2, (1, 2))
    yield shape_poly.decide, (2, "<", 3)
    yield shape_poly.dimension_as_value, (2,)
    yield shape_poly.broadcast_shapes, ((2, 3),)
    yield shape_poly.export, (jnp.sin, "b, _")
    yield shape_poly.export_program, (jnp.sin, "b, _")
    yield shape_poly.jit, (jnp.sin, "b, _")
    yield shape_poly.masked, (jnp.sin, "b, _")
    for load in (shape_poly.load, shape_poly.load_all):
        yield load, (Path(__file__).parent / "shapes/serving/stored/version_1.safetensors",)
    yield shape_poly.verify, (shape_poly.export(jnp.sin, None)(ROWS), jnp.sin, ROWS)


CALLS = list(valid_calls())
OUR_FOLDERS = [*jaxdist.__path__, *shape_poly.__path__]


def assert_works_or_explains(function, args, name, value):
    signature = inspect.signature(function)
    bound = signature.bind(*args)

    def call(number, fraction, pair):
        traced = {TRACED_INT: number, TRACED_FLOAT: fraction, TRACED_PAIR: pair}
        given = traced.get(value, value) if isinstance(value, str) else value
        is_starred = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        bound.arguments[name] = (given,) if is_starred else given
        result = function(*bound.args, **bound.kwargs)
        wrappers = shape_poly.export, shape_poly.export_program, shape_poly.jit, shape_poly.masked
        if function in wrappers and name != "static_argnums":  # A static array is JAX's error.
            result(ROWS)

    # Tracing spares compiling, but `verify` has to see values.
    run = call if function is shape_poly.verify else partial(jax.eval_shape, call)
    try:
        run(2, 0.5, np.int32([2, 3]))
    except FileNotFoundError:
        assert function in (shape_poly.load, shape_poly.load_all)
    except (ValueError, TypeError, AssertionError, shape_poly.InconclusiveDimensionOperation) as e:
        origin = traceback.extract_tb(e.__traceback__)[-1]
        is_ours = any(Path(origin.filename).is_relative_to(folder) for folder in OUR_FOLDERS)
        if not (is_ours and origin.line.startswith("raise ")):
            raise
        if not function.__module__.startswith("shape_poly"):
            assert function.__name__ in str(e)  # noqa: PT017 - returning is as good as raising


def test_every_public_function_is_tried():
    tried = {function.__name__ for function, _ in CALLS}
    jaxs_own = {"digamma", "gammaln", "erf", "erfinv", "InconclusiveDimensionOperation"}
    made_by_us = {"Case", "Dim", "Program", "Verdict"}
    untried = jaxs_own | made_by_us | {"save_all"}  # Any text is a path, to which it would write.
    assert {*jaxdist.__all__, *shape_poly.__all__} - tried == untried


@pytest.mark.parametrize(("function", "args"), CALLS, ids=[call[0].__name__ for call in CALLS])
@given(data=st.data())
def test_any_plausible_argument_works_or_is_explained(function, args, data):
    name = data.draw(st.sampled_from(list(inspect.signature(function).parameters)))
    assert_works_or_explains(function, args, name, data.draw(st.sampled_from(PLAUSIBLE)))
