"""Sizes as Python's and NumPy's numbers. Python itself, at plain ints, gives the right values."""

import builtins
import concurrent.futures
import math
import operator
import types
from math import log2, sqrt

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shape_poly
from shape_poly import export, export_program
from shape_poly._algebra.expression import evaluate
from shape_poly._serving.program import parts_of
from tests.shapes.support import assert_as_jit, normal, refusal, reloaded

pytestmark = pytest.mark.usefixtures("lenient")


def result_size(program, *shape):
    case, sizes = parts_of(program)[0].choose((shape,))
    return evaluate(case.result_shapes[0][0], sizes)


ONE_PROGRAM = {
    "capacity": lambda h, w: int(h * 1.25 / 4),
    "ceil": lambda h, w: math.ceil(h / 512),
    "float": lambda h, w: int(float(w * 6) / 4),
    "round": lambda h, w: round(h * 0.75),
    "half to even": lambda h, w: round(h / 2),
    "0.15": lambda h, w: math.ceil(0.15 * h),
    "1.1": lambda h, w: int(h * 1.1),
    "a third": lambda h, w: int(h * (1 / 3) + 0.5),
    "aspect": lambda h, w: round(224 * h / w),
    "NumPy": lambda h, w: int(np.ceil(h / 3)) + np.prod((h, w)) + np.maximum(h, 4),
    "float //": lambda h, w: int(h // 2.5 + h % 0.75 * 4),
    "negative": lambda h, w: 9999 + math.floor(-h / 7) + int(-w * 0.5),
    "whole": lambda h, w: math.floor(h) + round(w) + operator.index(h) + sum(map(int, (h, w))),
}
CASES = {
    "0.29": lambda h, w: int(h * 0.29),
    "0.7 + 0.5": lambda h, w: int(h * 0.7 + 0.5),
    "short side": lambda h, w: int(h * (224 / min(h, w))),
    "pi": lambda h, w: round(w * math.pi),
    "portrait": lambda h, w: 3 if h / w > 4 / 3 else 5,
    "0.1 * 3": lambda h, w: 3 if h * 0.1 == w / 10 else 5,
    "threshold": lambda h, w: 3 if sqrt(h) * 0.3 < 4.5 else 5,
    "power of two": lambda h, w: 2 ** math.ceil(log2(h + 1) / 2),
    "bit_length": lambda h, w: (h - 1).bit_length(),
}
PAIRS = [(h, w) for h in range(1, 1100) for w in (1, 2, 49, 224, 333, h, 3 * h)]


@pytest.mark.parametrize("name", [*ONE_PROGRAM, *CASES])
def test_a_size_from_floats_is_pythons(name):
    size = (ONE_PROGRAM | CASES)[name]
    program = export_program(lambda x: jnp.zeros(size(*x.shape), bool), "h, w")(normal(9, 6))
    assert (len(program.cases) == 1) == (name in ONE_PROGRAM)
    assert [result_size(program, *pair) for pair in PAIRS] == [size(*pair) for pair in PAIRS]


def cut(x):
    return x[: int(len(x) * 0.29)].sum() + len(x) / 49 // 1


def test_rounding_is_pythons_wherever_a_function_runs(tmp_path):
    export_program(cut, "n")(normal(9)).save(tmp_path / "cut")
    loaded, masked = shape_poly.load(tmp_path / "cut"), jax.jit(shape_poly.masked(cut, "n"))
    runs = [loaded, loaded.padded(n=[128]), shape_poly.jit(cut, "n")]
    runs.append(lambda x: masked(np.ones(128, np.float32), n=len(x)))
    for run in runs:
        assert [run(np.ones(n, np.float32)) for n in (49, 99, 100)] == [15, 30, 30]
    assert "how a float" in refusal(cut, ["n"], [normal(9)])


def stores_a_half(x):
    sizes = np.array([*x.shape, 3])
    sizes[1] = len(x) / 2
    return jnp.asarray(np.floor(sizes / 2) * np.issubdtype(sizes.dtype, np.integer))


VALUES = {
    "ceil": (lambda x: jnp.ceil(0.15 * len(x)), 100),
    "compared": (lambda x: (jnp.arange(len(x)) < 0.3 * len(x)).sum(), 50),
    "compared by NumPy": (lambda x: (np.arange(99) <= 0.29 * len(x)).sum(), 100),
    "NumPy's array": (lambda x: np.arange(3) / len(x) + np.float32(0.5) * len(x), 3),
    "prod": (lambda x: (np.uint8(200) + (0 * x).astype(np.uint8)) * np.prod(x.shape), 2),
    "shape as array": (lambda x: jnp.uint8(200) * np.array(x.shape).sum(), 2),
    "shape times array": (lambda x: x[:, None] / (np.array([len(x), 2]) * 0.5 + len(x)), 2),
    "typed factor": (lambda x: jnp.int8(100) * (np.int64(2) * len(x)), 2),
    "weak again": (lambda x: jnp.int8(9) * len(x.reshape(np.prod(x.shape))), 2),
    "power": (lambda x: x.astype(jnp.bfloat16) / np.power(len(x), 0.5), 2),
    "weak": (lambda x: x.astype(jnp.bfloat16) / sqrt(len(x)) * len(x) ** -0.5, 2),
    "functions": (lambda x: x * math.log(224 / len(x)) * np.sqrt(len(x)) * math.log(len(x), 2), 7),
    "arange": (lambda x: jnp.arange(float(len(x))) + jnp.arange(0, len(x), 0.5)[::2], 3),
    "in JAX": (lambda x: jax.lax.scan(lambda c, y: (c + y, c), len(x) / 2, x), 3),
    "in a list": (lambda x: jnp.array([len(x) / 2, 1]) + jnp.full(2, 1 / len(x)), 3),
    "as an array": (lambda x: (x.size * 0.5).real, 3),
    "7 // -2": (lambda x: jnp.array([x.size // -2, x.size % -2, -x.size // (x.size - 99)]), 7),
    "shape for JAX": (lambda x: jnp.asarray(np.array(x.shape)) + np.array(x.shape), 3),
    "cast": (
        lambda x: [jnp.int32(f := -0.29 * len(x)), jnp.full(2, f, int), jnp.array([f], int)],
        100,
    ),
    "cast later": (lambda x: jnp.asarray(0.29 * len(x)).astype(int), 100),
    "NumPy's cast": (
        lambda x: x[: len(x) // np.int16(2)].sum() * np.ceil(len(x) / 2).astype(int),
        5,
    ),
    "stored in NumPy": (stores_a_half, 5),
    "axis": (lambda x: x.reshape(np.prod(x.shape, 0), np.prod(x.shape, dtype=object) // len(x)), 2),
    "bits": (lambda x: jnp.array([~len(x), +len(x), 3 & len(x), 1 << len(x) % 8]), 5),
    "no attributes": (lambda x: jnp.array(hasattr(len(x) / 2, "shape")), 5),
    "sign": (lambda x: x * (-1) ** len(x) + 0.9 ** len(x), 3),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_number_as_an_array_is_that_of_jit(name):
    fn, n = VALUES[name]
    loaded = reloaded(export(fn, "n", constraints=["n <= 98"] * ("//" in name))(normal(5)))
    for x in (normal(n), normal(1)):
        for got, wanted in zip(
            *map(jax.tree.leaves, (loaded.call(x), jax.jit(fn)(x))), strict=True
        ):
            assert got.dtype == wanted.dtype
            np.testing.assert_allclose(np.float64(got), np.float64(wanted), 1e-6)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jnp.asarray((np.array([0.29, 0.57]) * len(x)).astype(int)),
        lambda x: jnp.asarray(np.linspace(0, 29, 30) <= 0.29 * len(x)),
        lambda x: x.sum() * (np.arange(99) / len(x)),
    ],
)
def test_a_numpy_array_in_a_program(fn):
    assert_as_jit(export_program(fn, "n")(normal(7)), fn, normal(100), normal(3))


def test_with_x64_a_float_has_all_its_bits(x64):
    def fn(x):
        return jnp.array([len(x) / 49, len(x) * 0.29 - 29])

    exported, masked = export(fn, "n")(normal(3)), jax.jit(shape_poly.masked(fn, "n"))
    for n in (49, 100):
        assert exported.call(normal(n)).tolist() == [n / 49, n * 0.29 - 29]
        assert masked(normal(128), n=n).tolist() == [n / 49, n * 0.29 - 29]


@pytest.mark.parametrize(
    ("fn", "good", "bad"),
    [
        (lambda x: x * (1 / (len(x) - 1)), 2, 1),
        (lambda x: x / (2 ** len(x) * 4), 28, 29),
        (lambda x: x * math.log(len(x) - 2), 3, 2),
        (lambda x: x * (1 / math.exp(len(x))), 709, 710),
    ],
)
def test_where_python_raises_the_call_does(fn, good, bad):
    with pytest.raises((ArithmeticError, ValueError)):
        jax.jit(fn)(normal(bad))
    for call in (export(fn, "n")(normal(5)).call, export_program(fn, "n")(normal(5))):
        assert_as_jit(call, fn, normal(good))
        with pytest.raises(ValueError, match=r"n [<>]= "):
            call(normal(bad))


def test_a_shadow_is_seen_by_no_other_use_and_no_other_thread_and_is_put_back():
    def called():
        return [type(f).__name__ for f in (int, len, math.sqrt)], int("7"), len([1]), sqrt(4)

    def fn(x):
        assert isinstance(3, int)
        assert int is int
        assert (len, float, np.sqrt) == (builtins.len, builtins.float, vars(np)["sqrt"])
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert pool.submit(called).result() == before
        return x.astype(float) / len(x)

    before, names = called(), dict(globals())
    assert_as_jit(export_program(fn, "n")(normal(3)), fn, normal(4))
    assert globals() == names
    assert {type(np), type(math), type(operator)} == {types.ModuleType}


def test_a_module_that_has_its_own_len_keeps_it():
    theirs = types.FunctionType((lambda x: x * len(x)).__code__, {"len": lambda x: 7})
    assert export(theirs, "n")(normal(3)).call(np.ones(2, np.float32)).tolist() == [7, 7]


def test_plain_jax_export_is_as_it_was():
    export(lambda x: x / len(x), "n")(normal(3))
    (n,) = jax.export.symbolic_shape("n")
    assert not isinstance(n, int)
    assert not any(hasattr(n, name) for name in ("__index__", "bit_length"))
    for use in (round, operator.index, lambda n: f"{n:d}"):
        with pytest.raises(TypeError):
            use(n)
    assert jax.eval_shape(lambda: (n / 2).astype(np.int8)).dtype == np.int8
