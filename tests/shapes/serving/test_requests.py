"""Whatever a program accepts, it answers as `jax.jit` would."""

import collections
import functools
import os
import pickle
import resource
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import struct

import shape_poly
from shape_poly import export_program, load, load_all, save_all
from shape_poly._serving import arguments, executables
from shape_poly._serving.program import parts_of
from tests.devices import devices, make_mesh
from tests.shapes.support import assert_close, compilations, normal

pytestmark = pytest.mark.usefixtures("lenient")
STORED = Path(__file__).with_name("stored")
WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture(params=["fresh", "loaded"])
def served(request, tmp_path):
    def through_a_file(program):
        program.save(tmp_path / "program")
        return load(tmp_path / "program")

    return through_a_file if request.param == "loaded" else lambda program: program


def assert_refused(program, complaint, *args, **kwargs):
    assert not program.accepts(*args, **kwargs)
    with pytest.raises(ValueError, match=complaint):
        program(*args, **kwargs)


def test_an_nnx_graph_in_another_mode_is_refused(served):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It lags the newest JAX.

    def split(is_training):
        model = nnx.Sequential(nnx.Sequential(nnx.BatchNorm(1, rngs=nnx.Rngs(0))))
        (model.train if is_training else model.eval)()
        return nnx.split(model)

    x = np.float32([[1], [3]])
    export = export_program(lambda parts, x: nnx.merge(*parts, copy=True)(x), None, "b, 1")
    program = served(export(split(False), x))
    assert_close(program(split(False), x), x, 1e-4)
    assert_refused(program, "other static fields", split(True), x)


@struct.dataclass
class State:
    w: jax.Array
    apply_fn: object = struct.field(pytree_node=False)
    tx: object = struct.field(pytree_node=False)


@struct.dataclass
class Lookalike:
    w: jax.Array


def state(rate=0.1, apply_fn=lambda w: w * 2):
    return State(normal(2), apply_fn, optax.sgd(rate))


def test_another_optimizer_function_or_class_is_refused(served):
    def step(state):
        return state.tx.update(state.apply_fn(state.w), state.tx.init(state.w))[0]

    program = served(export_program(step, "n")(state()))
    for _ in range(2):  # The second round is warm.
        assert_close(program(state()), -0.2 * normal(2))
        for other in (state(0.2), state(apply_fn=lambda w: w + 2), state(apply_fn=jnp.sin)):
            assert_refused(program, "other static fields", other)
        assert_refused(program, "was a State in the example", Lookalike(normal(2)))


class Settings:
    def __init__(self, use_cache):
        self.use_cache = use_cache


@pytest.mark.parametrize(
    ("example", "other"),
    [
        (jnp.add, jnp.multiply),
        (Settings(True), Settings(False)),
        (range(2), range(4)),
        (normal, jax.grad(normal)),
        (lambda x: 2 * x + 1, lambda x: 1 * x + 2),
        (lambda x: jnp.pad(x, 1, "edge"), lambda x: jnp.pad(x, 1, "wrap")),
    ],
)
def test_static_fields_that_look_alike_are_told_apart(example, other):
    program = export_program(lambda state: state.w, "n")(state(apply_fn=example))
    assert program.accepts(state(apply_fn=example))
    assert not program.accepts(state(apply_fn=other))


def test_a_weak_type_matters_if_it_does_in_any_case():
    def fn(image, gain):
        return image * gain if len(image) > 4 else image.astype(float) * gain

    program = export_program(fn, "n", None)(np.uint8([200] * 3), 2)
    assert_refused(program, "Pass a Python int", np.uint8([200] * 5), np.int32(2))


def test_a_weak_type_is_refused_only_where_it_changes_a_dtype(served):
    def fn(image, gain, offset):
        return image * gain, offset + 1

    image = np.uint8([200])
    weak = served(export_program(fn, "n", None, None)(image, 2, 1))
    assert_close(weak(image, 2, np.int32(1)), jax.jit(fn)(image, 2, np.int32(1)))
    assert_refused(weak, "`gain`.*Pass a Python int", image, np.int32(2), 1)
    strong = served(export_program(fn, "n", None, None)(image, np.int32(2), np.int32(1)))
    assert strong(image, np.int32(2), 1)[0].tolist() == [400]
    assert_refused(strong, "`gain`.*Pass an array of int32", image, 2, 1)
    halves = served(export_program(lambda x: x * jnp.bfloat16(3), "n")(jnp.full(3, 0.5)))
    assert_refused(halves, "weakly typed", normal(3))


def test_a_warm_call_checks_byte_order_and_range(served):
    program = served(export_program(lambda x: x + 0, "n")(np.int32([1, 2])))
    for _ in range(2):
        for dtype in ("<i4", ">i4", ">i8", "<i8"):
            assert program(np.array([1, 2], dtype)).tolist() == [1, 2]
        assert_refused(program, "integers from 0 to 4294967301", np.int64([2**32 + 5, 0]))


def scaled(x, mask=None, *, scale):
    return (x * mask).sum(1) * scale


def test_arguments_by_name(served):
    export = export_program(scaled, "b, t", keywords={"mask": "b, t", "scale": "b"})
    program = served(export(scale=normal(2), mask=normal(2, 3), x=normal(2, 3)))
    x, scale = normal(4, 5), normal(4)
    batch = collections.UserDict(x=x, mask=-x)
    for run in (program, program.padded(t=[8])):
        for result in (
            run(x, -x, scale=scale),
            run(x, scale=scale, mask=-x),
            run(**batch, scale=scale),
        ):
            assert_close(result, scaled(x, -x, scale=scale))
    for args, kwargs in [
        ((x, x, scale), {}),
        ((x, x), {"x": x}),
        ((x, x), {"scale": scale, "y": x}),
    ]:
        assert_refused(program, r"Its parameters are \(x, mask, scale=\)", *args, **kwargs)
    shape_poly.verify(program, scaled, x, x, scale)
    with pytest.raises(ValueError, match="a spec for `mask`, but there is no example"):
        export(x, scale=scale)


def test_a_jitted_function_keeps_its_static_keywords():
    jitted = jax.jit(lambda x, *, axis, y: x.sum(axis) + y, static_argnames="axis")
    program = export_program(jitted, "n, 2")(normal(3, 2), axis=0, y=1.0)
    assert_close(program(x=normal(4, 2), y=2.0), normal(4, 2).sum(0) + 2)


@pytest.mark.cpu
def test_a_file_of_version_1_takes_names_too():
    assert load(STORED / "version_1.safetensors")(batch={"x": normal(1, 3)})["y"].shape == (1, 2)


def test_a_namedtuple_loads_as_one(tmp_path):
    export_program(jnp.linalg.qr, "n + 2, 2")(normal(4, 2)).save(tmp_path / "qr")
    q, r = result = load(tmp_path / "qr")(normal(5, 2))
    assert_close(q @ r, normal(5, 2))
    assert result.Q is result["Q"] is result[0] is q
    assert type(pickle.loads(pickle.dumps(result))) is type(result)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_donation(served, is_jitted):
    def step(cache, x):
        return cache.at[0].add(x.sum())

    fn, options = (
        (jax.jit(step, donate_argnums=0), {}) if is_jitted else (step, {"donate_argnums": 0})
    )
    program = served(export_program(fn, "c", "n", **options)(normal(4), normal(2)))
    for run in (program, program.padded(n=[4]), program.padded(c=[16])):
        cache, x = jnp.zeros(9), jnp.ones(3)
        address = cache.unsafe_buffer_pointer()
        result = run(cache, x)
        assert (result[0], cache.is_deleted(), x.is_deleted()) == (3, True, False)
        assert result.unsafe_buffer_pointer() == address or "c: 16" in str(run)
    shape_poly.verify(program, step, jnp.zeros(4), normal(2))


def test_a_call_runs_where_jit_would(served):
    weights = jnp.asarray(WEIGHTS)
    jitted, four = jax.jit(lambda x: x @ weights), devices(4)
    program = served(export_program(lambda x: x @ weights, "b, 3")(normal(1, 3)))
    meshes = [make_mesh((2,), ("b",), (kind,)) for kind in list(jax.sharding.AxisType)[:2]]
    places = [None, four[0], four[2], *(jax.NamedSharding(m, jax.P("b")) for m in meshes)]
    for run in (program, program.padded(b=[8])):
        for default in (four[1], None, four[3]):
            for place in places:
                x = normal(4, 3) if place is None else jax.device_put(normal(4, 3), place)
                with jax.default_device(default):
                    found, expected = run(x), jitted(x)
                assert found.devices() == expected.devices()
                assert found.committed == expected.committed
                assert_close(found, expected)
    with jax.set_mesh(meshes[0]):
        assert program(normal(4, 3)).devices() == jitted(normal(4, 3)).devices()


def test_what_was_warmed_stays_and_a_refusal_evicts_nothing(monkeypatch):
    monkeypatch.setattr(executables, "MAX_COMPILED", 2)
    program = export_program(jnp.sin, "n", constraints=["n <= 9"])(normal(1))
    padded = program.padded(n=(2, 4, 6))
    for n in (2, 4, 6):
        padded.warm(normal(n))
    program.warm(normal(9))
    with pytest.warns(UserWarning, match="more than 2 sets of sizes") as caught:
        list(map(program, map(normal, range(1, 7))))
    assert len(caught) == 1
    with compilations() as events, warnings.catch_warnings(action="error"):
        for n in range(10, 14):
            assert_refused(program, "n <= 9", normal(n))
        for run, n in [(program, 5), (program, 6), (program, 9), *((padded, n) for n in (1, 3, 5))]:
            run(normal(n))
    assert not events


def test_requests_as_people_send_them(monkeypatch):
    program = export_program(lambda batch: batch["x"].sum(0), "b, 3")({"x": normal(1, 3)})
    x = normal(4, 3)
    for spelled in (list(x), tuple(x.astype(float)), [x[0].tolist(), *x[1:]], list(jnp.asarray(x))):
        assert_close(program(collections.UserDict(x=spelled)), x.sum(0))
    endless = []
    endless += [endless] * 3
    for bad in (
        functools.reduce(lambda inner, _: [inner], range(5000), 1.0),
        endless,
        [x[0], "abc"],
    ):
        assert_refused(program, r"float32\[b, 3\]", {"x": bad})
    monkeypatch.setattr(arguments, "MAX_LISTED_NUMBERS", 9)
    assert_refused(program, "lists may hold 9 numbers, got 12", {"x": x.tolist()})


def entry_points():
    return {
        "project": export_program(
            lambda x: jnp.linalg.slogdet(x.T @ x @ WEIGHTS @ WEIGHTS.T + jnp.eye(3)), "b, 3"
        )(normal(2, 3)),
        "step": export_program(
            lambda total, *, y: total + WEIGHTS @ y, None, keywords={"y": "2"}, donate_argnums=0
        )(normal(3), y=normal(2)),
    }


def assert_are_the_entry_points(programs):
    assert [*programs] == ["project", "step"]
    x, total = normal(5, 3), jnp.ones(3)
    expected = np.linalg.slogdet(np.float64(x.T @ x @ WEIGHTS @ WEIGHTS.T + np.eye(3)))
    np.testing.assert_allclose(programs["project"].padded(b=[8])(x=x).logabsdet, expected[1], 1e-3)
    assert programs["step"](total, y=[1, 0]).tolist() == [1, 3, 5]
    assert total.is_deleted()


def test_several_programs_share_one_file_and_their_weights(tmp_path):
    save_all(path := tmp_path / "all", entry_points())
    assert_are_the_entry_points(programs := load_all(path))
    weights = [w for name, w in safetensors.numpy.load_file(path).items() if "weight" in name]
    assert [w.shape for w in weights].count((3, 2)) == 1
    first, second = ({*map(id, parts_of(p)[0].weights)} for p in programs.values())
    assert first & second
    with pytest.raises(ValueError, match=r"\['project', 'step'\]. Read it with `load_all`"):
        load(path)
    with pytest.raises(TypeError, match="save_all: `programs` must be a dict"):
        save_all(path, [*programs.values()])
    assert [*load_all(STORED / "version_1.safetensors")] == ["model"]


@pytest.mark.cpu
def test_a_file_of_several_programs_opens():
    """Written once from `entry_points`, by JAX 0.10.2. Never write it again."""
    assert_are_the_entry_points(load_all(STORED / "version_2_several.safetensors"))


def test_a_full_disk_is_an_oserror_and_leaves_the_earlier_file(tmp_path):
    program, path = load(STORED / "version_2.safetensors"), tmp_path / "file"
    program.save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            program.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["file"])


KILLED = """
import os, signal, sys, shape_poly
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
shape_poly.load(sys.argv[1]).save(sys.argv[2])
"""


def test_the_next_save_clears_what_a_killed_one_left(tmp_path):
    source, path = STORED / "version_2.safetensors", tmp_path / "file"
    assert (
        subprocess.run([sys.executable, "-c", KILLED, source, path]).returncode == -signal.SIGTERM
    )
    assert len(os.listdir(tmp_path)) == 1
    load(source).save(path)
    assert os.listdir(tmp_path) == ["file"]
