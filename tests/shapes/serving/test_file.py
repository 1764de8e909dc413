"""Saving and loading."""

import collections
import hashlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import struct

import shape_poly
from shape_poly import export_program, load
from tests.shapes.support import assert_close, normal

STORED = Path(__file__).with_name("stored")
WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)


def model(batch):
    y = batch["x"] @ WEIGHTS
    return {"y": y if y.shape[0] % 2 else -y, "more": [y.sum(), (None, batch["x"][0])]}


@pytest.fixture(scope="module")
def program():
    return export_program(model, "b, 3", vjp_order=1)({"x": normal(1, 3)})


@pytest.fixture
def path(program, tmp_path):
    program.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, change, is_signed=True):
    """Lets `change` alter the manifest and the tensors, and stores them with right checksums."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors, manifest = safetensors.numpy.load_file(path), json.loads(metadata["shape_poly"])
    change(manifest, tensors)
    if is_signed:
        manifest["sha256"] = {
            n: hashlib.sha256(t.tobytes()).hexdigest() for n, t in tensors.items()
        }
    metadata["shape_poly"] = json.dumps(manifest)
    if is_signed:
        metadata["shape_poly.sha256"] = hashlib.sha256(metadata["shape_poly"].encode()).hexdigest()
    safetensors.numpy.save_file(tensors, path, metadata)


def assert_is_the_model(loaded):
    for b in (2, 5):
        batch = {"x": normal(b, 3)}
        assert jax.tree.structure(loaded(batch)) == jax.tree.structure(model(batch))
        assert_close(loaded(batch), model(batch))
    gradient = jax.grad(lambda batch: loaded(batch)["y"].sum())(batch)["x"]
    assert_close(gradient, np.tile(WEIGHTS.sum(1), (5, 1)))


def test_it_comes_back_whole(program, path):
    loaded = load(str(path))
    assert_is_the_model(loaded)
    assert str(loaded) == str(program)
    loaded.save(path.with_name("again"))
    assert_is_the_model(load(path.with_name("again")))
    cases = ["case.0", "case.0.padded.0", "case.1", "case.1.padded.0"]
    assert sorted(safetensors.numpy.load_file(path)) == [*cases, "weight.0"]


@pytest.mark.cpu
def test_a_file_of_version_1_opens():
    """Written once from `model`, by JAX 0.10.2. Never write it again."""
    assert_is_the_model(load(STORED / "version_1.safetensors"))


@pytest.mark.cpu
def test_a_file_of_version_1_is_not_padded_and_says_so_once(tmp_path):
    padded = load(STORED / "version_1.safetensors").padded(b=(8,))
    padded.save(tmp_path / "again")
    for program in (padded, load(tmp_path / "again")):
        with pytest.warns(UserWarning, match="compile for each.*format version 1") as caught:
            assert_is_the_model(program)
        assert len(caught) == 1


@pytest.mark.cpu
def test_a_file_of_version_2_opens_and_pads():
    """Written once from `model`, by JAX 0.10.2. Never write it again."""
    assert_is_the_model(load(STORED / "version_2.safetensors"))
    assert_is_the_model(load(STORED / "version_2.safetensors").padded(b=(8,)))


@pytest.mark.cpu
def test_what_release_0_1_0_stored_opens():
    verdict = pickle.loads((STORED / "verdict_0.1.0.pickle").read_bytes())
    assert verdict == shape_poly.Verdict("sometimes", {"h": 1})
    assert b"_proof" not in pickle.dumps(verdict)
    exported = jax.export.deserialize(bytearray((STORED / "pairs_0.1.0.jax").read_bytes()))
    shape_poly.verify(exported, lambda x: x.reshape(-1, 2).sum(1), normal(4))


def test_it_holds_no_path_of_this_machine(path):
    for text in (Path(__file__).parent, Path(shape_poly.__file__).parent, sys.prefix, ".py"):
        assert str(text).encode() not in path.read_bytes()


def test_an_adam_step_on_an_nnx_state_is_resumed_from_a_file(tmp_path):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # It lags the newest JAX.
    graph, params = nnx.split(nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), jnp.tanh))
    optimizer = optax.adam(0.1)

    def step(state, x):
        params, moments = state
        gradient = jax.grad(lambda params: (nnx.merge(graph, params)(x) ** 2).mean())(params)
        updates, moments = optimizer.update(gradient, moments)
        return optax.apply_updates(params, updates), moments

    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        start = params, optimizer.init(params)
        program = export_program(step, None, "b, 3")(start, normal(2, 3))
        expected = step(step(step(start, normal(4, 3)), normal(4, 3)), normal(1, 3))
    program.save(tmp_path / "step")
    loaded = load(tmp_path / "step")
    plain = loaded(loaded(start, normal(4, 3)), normal(4, 3))
    assert plain[1][0]._fields == ("count", "mu", "nu")
    assert type(plain[0]) is dict
    assert_close(loaded(plain, normal(1, 3)), expected)
    assert jax.tree.structure(program(plain, normal(1, 3))) == jax.tree.structure(expected)
    assert_close(program(plain, normal(1, 3)), expected)


def test_a_nodes_children_keep_their_names_in_any_order(tmp_path):
    pair = collections.namedtuple("Pair", ["z", "a"])

    def fn(p, table):
        return (
            pair(p.z - p.a, table[1, "x"]),
            collections.OrderedDict(z=p.z, a=p.a),
            {2: (), 10: p.z},
        )

    export_program(fn, "", None)(pair(1.0, 2.0), {(1, "x"): 3}).save(tmp_path / "file")
    loaded = load(tmp_path / "file")
    for given in [pair(5.0, 2.0), {"a": 2.0, "z": 5.0}] * 2:
        result = loaded(given, {(1, "x"): 7})
        assert result == ((3, 7), {"z": 5, "a": 2}, {2: (), 10: 5})


@struct.dataclass
class Scaled:
    x: jax.Array
    scale: int = struct.field(pytree_node=False)


def test_other_static_fields_are_refused(tmp_path):
    fresh = export_program(lambda node: node.x * node.scale, "n")(Scaled(normal(3), 2))
    fresh.save(tmp_path / "file")
    for program in (fresh, load(tmp_path / "file")):
        for given in (Scaled(normal(2), 2), {"x": normal(2)}):
            assert_close(program(given), 2 * normal(2))
        with pytest.raises(ValueError, match=r"the Scaled at `args\[0\]` has other static fields"):
            program(Scaled(normal(2), 10))


def test_a_key_that_a_file_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"save: .* has the key b'x'"):
        export_program(lambda x: {b"x": x}, "n")(normal(2)).save(tmp_path / "file")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file_whole(program, path, monkeypatch, error):
    def fail(tensors, filename, metadata):
        Path(filename).write_bytes(b"half")
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.numpy, "save_file", fail)
    with pytest.raises(type(error)):
        program.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_the_file_has_the_usual_permissions_or_those_that_it_had(program, path):
    path.with_name("other").touch()
    assert path.stat().st_mode == path.with_name("other").stat().st_mode
    path.chmod(0o600)
    program.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="the folder of missing/file does not exist"):
        program.save("missing/file")


def test_truncated_files(path):
    whole = path.read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is damaged"):
            load(path)


def test_a_changed_byte_is_noticed_anywhere(path):
    whole = path.read_bytes()
    for position in range(0, len(whole), 53):
        changed = bytearray(whole)
        changed[position] ^= 1
        path.write_bytes(changed)
        with pytest.raises(ValueError, match=r"is damaged|is not a program"):
            load(path)


def test_foreign_files(tmp_path):
    safetensors.numpy.save_file({"weight": WEIGHTS}, tmp_path / "weights", {"format": "pt"})
    (tmp_path / "pickle").write_bytes(pickle.dumps(WEIGHTS))
    (tmp_path / "empty").touch()
    for path in [*tmp_path.iterdir(), STORED / "pairs_0.1.0.jax"]:
        with pytest.raises(ValueError, match="is not a program"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "missing")
    with pytest.raises(TypeError, match="load: `path` must be a string"):
        load(3)


def from_a_newer_jax(manifest, tensors):
    manifest["jax_version"] = "99.1.0"
    tensors["case.0"] = tensors["case.0"][::-1].copy()


@pytest.mark.parametrize(
    ("change", "is_signed", "complaint"),
    [
        (lambda m, t: m.update(format_version=3), False, "format version 3, which is newer"),
        (from_a_newer_jax, True, "written by JAX 99.1.0, which is too new"),
        (lambda m, t: m.update(name="x" * 2**24), False, "at most 16,777,216"),
        (lambda m, t: m.update(name="other"), False, "manifest does not match its checksum"),
        (lambda m, t: t.update({"weight.0": WEIGHTS + 1}), False, "weight.0 does not match"),
        (lambda m, t: t.pop("case.1"), True, "is damaged"),
        (lambda m, t: m.pop("cases"), True, "is damaged"),
        (lambda m, t: m.update(constraints=["__import__('os').abort() == 0"]), True, "is damaged"),
        (lambda m, t: m.update(structure={"eval": []}), True, "is damaged"),
    ],
)
def test_altered_and_future_files(path, change, is_signed, complaint):
    rewrite(path, change, is_signed)
    with pytest.raises(ValueError, match=complaint):
        load(path)


SERVER = """
import runpy, sys
sys.modules.update(z3=None, flax=None, optax=None)
import numpy as np, shape_poly

program = shape_poly.load(sys.argv[1]).padded(b=(5,))
assert program({"x": np.ones((3, 3))})["y"].tolist() == [[6, 9]] * 3
assert not program.accepts({"x": np.ones((6, 3))})
runpy.run_module("shape_poly", run_name="__main__")
"""


def test_a_fresh_process_without_the_solver_serves_and_describes_it(program, path):
    def run(*command):
        return subprocess.run([sys.executable, *command], capture_output=True, text=True)

    served = run("-c", SERVER, path)
    assert served.stdout == f"{program}\n", served.stderr
    refused = run("-m", "shape_poly", STORED / "pairs_0.1.0.jax")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "is not a program" in refused.stderr
