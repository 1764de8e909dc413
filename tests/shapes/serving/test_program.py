"""Calling a program."""

import concurrent.futures
import functools
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from shape_poly import Program, export_program
from shape_poly._serving import executables
from tests.devices import make_mesh
from tests.shapes.support import assert_close, compilations, normal

WEIGHTS = normal(3, 2)


def model(batch, scale):
    image = batch["image"].reshape(-1, 2, 3) if batch["label"].shape[0] < 9 else batch["image"]
    return {"sum": jnp.tanh(image @ WEIGHTS).sum() * scale, "label": batch["label"] + 1}


def request(b, h, dtype=np.float32):
    return {"image": normal(b, h, 3).astype(dtype), "label": np.arange(b, dtype=np.int32)}, 2.0


def make(**options):
    specs = {"image": "b, h, 3", "label": "b"}, None
    return export_program(model, *specs, constraints=["h <= 99"], **options)(*request(2, 4))


@pytest.fixture(scope="module")
def program():
    return make(vjp_order=2)


def changed(**changes):
    return request(2, 4)[0] | changes, 2.0


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (request(2, 4)[:1], "takes 2 arguments, got 1"),
        (
            (normal(2), 2.0),
            r"`args\[0\]` must be a dict with the keys \['image', 'label'\], got an",
        ),
        (changed(extra=1), r"got a dict with the keys \['extra', 'image', 'label'\]"),
        (changed(label=None), r"\['label'\]`.* must be an array.*, got None"),
        (changed(label="cat"), r"argument 0 \(`batch\['label'\]`\).*int32\[b\], got 'cat'"),
        (changed(label=[[1], [2, 3]]), r"int32\[b\], got \[\[1\], \[2, 3\]\]"),
        (changed(label=functools.reduce(lambda x, _: [x], range(600), 1)), "must be an array"),
        (changed(label=[0.5, 1.5]), r"int32\[b\], got \[0.5, 1.5\]"),
        (changed(label=[2**40, 1]), r"int32\[b\], got \[1099511627776, 1\]"),
        (request(2, 4, np.float16), r"float32\[b, h, 3\], got float16\[2, 4, 3\]"),
        (changed(image=normal(2, 4)), r"float32\[b, h, 3\], got float32\[2, 4\]"),
        (changed(image=normal(2, 4, 4)), r"float32\[b, h, 3\], got float32\[2, 4, 4\]"),
        (
            changed(image=normal(3, 4, 3)),
            r"\(3, 4, 3\).*\(2,\).*b = 3, but the specs also need b == 2",
        ),
        (request(2, 0), "h = 0, but the specs need h >= 1"),
        (request(2, 100), r"`batch\['image'\]`.*h = 100, but the constraints need h <= 99"),
        (request(1, 3), r"b = 1, h = 3, but the nearest of its 2 cases needs mod\(.*\) == 0"),
        ((request(2, 4)[0], normal(1)), r"argument 1 \(`scale`\).*float32\[\], got float32\[1\]"),
    ],
)
def test_a_bad_request_is_refused_before_anything_compiles(program, args, complaint):
    program(*request(2, 4))
    with compilations() as events:
        assert not program.accepts(*args)
        for call in (program, program.warm):
            with pytest.raises(ValueError, match=complaint):
                call(*args)
    assert not events


def test_every_spelling_of_a_request_runs_one_compiled_program(program):
    batch, scale = request(3, 2)
    expected, on_device = model(batch, scale), jax.device_put(batch)
    structs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), batch)
    assert program.accepts(structs, scale)
    with compilations() as events:
        program.warm(structs, jax.ShapeDtypeStruct((), np.float32))
        assert len(events) == 1
        spellings = [
            (batch, scale),
            (on_device, np.float32(2)),
            (jax.tree.map(np.ndarray.tolist, batch), 2),
            ({"label": np.arange(3), "image": batch["image"].astype(np.float64)}, np.array(2.0)),
            (jax.device_put(batch, jax.devices()[0]), scale),
        ]
        results = [program(*args) for args in spellings * 2]
        assert len(events) == 1
    for result in results:
        assert_close(result, expected)
    with pytest.raises(ValueError, match="called with arrays"):
        program(structs, scale)


@pytest.mark.parametrize(
    ("specs", "constraints", "good", "bad"),
    [
        (["2*n + 1", "n"], [], (7, 3), (8, 3)),
        (["n + m", "m"], [], (5, 3), (3, 3)),
        (["n // 2", "n"], [], (2, 5), (3, 5)),
        (["n - 1", "3*m"], [], (0, 3), (0, 4)),
        (["n", "m"], ["n == 3*k"], (6, 1), (7, 1)),
        (["n", "m"], ["n == 2*m"], (6, 3), (6, 2)),
    ],
)
def test_variables_are_worked_out_from_the_sizes(specs, constraints, good, bad):
    program = export_program(jnp.append, *specs, constraints=constraints)(*map(normal, good))
    assert program(*map(normal, good)).shape == (sum(good),)
    assert not program.accepts(*map(normal, bad))


def test_under_jit_vmap_and_grad(program):
    def loss(fn, image, scale):
        return fn({"image": image, "label": np.arange(2, dtype=np.int32)}, scale)["sum"]

    images, scales = normal(5, 2, 6, 3), normal(5)
    transforms = [
        lambda f: jax.jit(f)(images[0], scales[0]),
        lambda f: jax.vmap(f, (0, None))(images, scales[0]),
        lambda f: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(images, scales),
        lambda f: jax.grad(f, (0, 1))(images[0], scales[0]),
        lambda f: jax.vmap(jax.grad(f))(images, scales),
        lambda f: jax.grad(lambda x: jax.vmap(f)(x, scales).sum())(images),
        lambda f: jax.grad(lambda x: (jax.grad(f)(x, 2.0) ** 2).sum())(images[0]),
    ]
    for transform in transforms:
        ours, theirs = (transform(lambda *a, f=f: loss(f, *a)) for f in (program, model))
        assert_close(ours, theirs)


def test_with_jit_disabled_and_inside_a_plain_export():
    program = export_program(jnp.cumsum, "n")(normal(2))
    with jax.disable_jit():
        assert_close(program(normal(3)), normal(3).cumsum())
    outer = jax.export.export(jax.jit(program))(*jax.export.symbolic_args_specs([normal(2)], "m"))
    assert_close(outer.call(normal(4)), normal(4).cumsum())


def test_inside_another_program(program):
    outer = export_program(lambda batch: program(batch, 2.0), {"image": "n, m, 3", "label": "n"})
    outer = outer(request(2, 4)[0])
    for b, h in [(3, 2), (9, 3)]:
        assert_close(outer(request(b, h)[0]), model(*request(b, h)))
    assert not outer.accepts(request(3, 3)[0])


def test_a_gradient_needs_its_order():
    program = export_program(jnp.sum, "n")(normal(2))
    with pytest.raises(ValueError, match="higher `vjp_order`"):
        jax.grad(program)(normal(3))


def test_a_sharded_batch_stays_sharded():
    mesh = make_mesh((2,), ("batch",), (AxisType.Auto,))
    x = jax.device_put(normal(4, 3), NamedSharding(mesh, PartitionSpec("batch")))
    program = export_program(lambda x: x @ WEIGHTS, "b, 3")(normal(1, 3))
    program(normal(4, 3))
    assert program(x).sharding.shard_shape((4, 2)) == (2, 2)
    assert_close(program(x), normal(4, 3) @ WEIGHTS)


def test_threads_compile_each_size_once():
    program, sizes = make(), [2, 4, 6] * 8
    with compilations() as events, concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda h: program(*request(1, h)), sizes))
    assert len(events) == 3
    for h, result in zip(sizes, results, strict=True):
        assert_close(result["sum"], 2 * np.tanh(normal(1, h, 3) @ WEIGHTS).sum())


def test_the_least_recently_used_size_is_freed(monkeypatch):
    monkeypatch.setattr(executables, "MAX_COMPILED", 2)
    program = export_program(jnp.sin, "n")(normal(1))
    backend = jax.devices()[0].client
    gc.collect()
    before = len(backend.live_executables())
    with compilations() as events, pytest.warns(UserWarning, match="drops the compiled code"):
        list(map(program, map(normal, (1, 2, 1, 3, 1, 2, 4, 5))))
    assert len(events) == 6
    gc.collect()
    assert len(backend.live_executables()) <= before + 2
    alive = weakref.ref(program)
    del program
    assert alive() is None


def test_what_it_says_of_itself(program):
    assert str(program).splitlines() == [
        "Program model",
        "Arguments:",
        "  batch['image']: float32[b, h, 3]",
        "  batch['label']: int32[b]",
        "  scale: float32[]",
        "Results of case 0:",
        "  result['label']: int32[b]",
        "  result['sum']: float32[]",
        "Constraints:",
        "  h <= 99",
        "Cases:",
        "  0: b <= 8 and mod(b*h, 2) == 0",
        "  1: b >= 9",
        "Platforms: cpu",
        "Weights: 1 array, 0.0 MB (24 bytes)",
        "Orders of gradient: 2",
        f"Written by JAX {jax.__version__}",
    ]
    with pytest.raises(TypeError, match="made by `export_program`"):
        Program(model)
