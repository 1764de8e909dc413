"""Resize at symbolic sizes, where the program works out its own taps."""

import math
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shape_poly
from jaxdist import resize
from jaxdist._image.resize.conventions import opencv, picking, pillow
from jaxdist._image.resize.coordinates import LONGEST_AXIS, half_pixel
from tests.image.resize.record_resize import noise
from tests.image.resize.resize_libraries import Options

pytestmark = pytest.mark.sampled(3)


def export(fn, *specs, dtype=np.float32, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    shapes = [jax.export.symbolic_shape(spec, scope=scope) for spec in specs]
    return jax.export.export(jax.jit(fn))(*(jax.ShapeDtypeStruct(s, dtype) for s in shapes))


def resize_like(signal, target, **options):
    return resize(signal, target.shape, **options)


@pytest.mark.parametrize(
    "options",
    [
        Options("jax", "area", True, align_corners=True),
        Options("torch", "cubic", True, align_corners=True),
        Options("pillow", "area", True),
        Options("tensorflow", "cubic", False),
    ],
    ids=str,
)
def test_one_export_shrinks_and_grows(options):
    concrete = partial(resize_like, **options._asdict())
    exported = export(concrete, "n", "m").call
    pairs = [(noise((n,))[:, 0], noise((m,))[:, 0]) for n, m in [(47, 3), (5, 17)]]

    def run(fn):
        results = [jax.vjp(partial(lambda y, x: fn(x, y), y), x) for x, y in pairs]
        return [(out, pull(y)[0]) for (out, pull), (_, y) in zip(results, pairs, strict=True)]

    actual, expected = (jax.jit(partial(run, fn))() for fn in (exported, concrete))
    jax.tree.map(partial(assert_allclose, atol=1e-5), actual, expected)


def test_opencv_area_sees_at_run_time_whether_an_axis_grows():
    concrete = partial(resize, shape=(2, 4), method="area", convention="opencv")
    exported = export(concrete, "7, w")
    for width in (3, 4):
        image = noise((7, width))[..., 0]
        assert_allclose(exported.call(image), concrete(image), atol=1e-6)


def test_an_axis_that_turns_out_equal_is_left_alone():
    signal = np.float16([-0.0, np.nan, np.inf, 1, 6e-8])
    exported = export(partial(resize, shape=(5,), method="cubic"), "n", dtype=np.float16)
    assert np.asarray(exported.call(signal)).tobytes() == signal.tobytes()


def test_sizes_that_may_be_zero():
    def halve_and_double(x):
        half = resize(x, (x.shape[0] // 2,))
        return resize(half, (2 * half.shape[0],), "nearest")

    exported = export(halve_and_double, "n")
    assert exported.call(np.ones(1, np.float32)).shape == (0,)
    assert_allclose(exported.call(np.float32([0, 1, 2, 3])), np.repeat([5 / 7, 16 / 7], 2), 1e-6)
    with pytest.raises(ValueError, match=r"may be empty .* 'n - 1 >= 1'"):
        export(lambda x: resize(x[1:], (4,)), "n")


def test_halving_under_a_constraint_that_respells_the_size():
    exported = export(lambda x: resize(x, x.shape[0] // 2), "n", constraints=["mod(n, 2) == 0"])
    assert_allclose(exported.call(np.float32([0, 1, 2, 3])), [5 / 7, 16 / 7], 1e-6)


@pytest.mark.parametrize(("convention", "scale"), [("torch", 1.1), ("opencv", 0.9), ("jax", 2.5)])
def test_a_factor_of_a_symbolic_size(convention, scale):
    concrete = partial(resize, scale=scale, convention=convention)
    exported = export(concrete, "n")
    for n in (3, 15):  # the first is too short for a tenth to change it
        signal = noise((n,))[:, 0]
        assert_allclose(exported.call(signal), concrete(signal), atol=1e-6)


@pytest.mark.once
@pytest.mark.parametrize("scale", [0.5, 2.75])
@pytest.mark.parametrize(("convention", "rounded"), [("torch", math.floor), ("opencv", round)])
def test_a_symbolic_size_is_rounded_as_a_concrete_one(scale, convention, rounded):
    exported = export(partial(resize, scale=scale, method="nearest", convention=convention), "n")
    for n in range(1, 21):
        assert jax.eval_shape(exported.call, np.ones(n, np.float32)).shape == (rounded(n * scale),)


@pytest.mark.once
def test_refuses_a_factor_that_a_symbolic_size_cannot_take():
    for scale in (1.00001, 0.29):
        with pytest.raises(ValueError, match="cannot round its product"):
            export(partial(resize, scale=scale), "n")
    program = shape_poly.export_program(partial(resize, scale=0.29), "n")(np.ones(9, np.float32))
    assert [program(np.ones(n, np.float32)).size for n in (100, 200, 300)] == [28, 57, 87]


PICKS = [
    *((c, "nearest") for c in ("pillow", "torch", "opencv", "tensorflow")),
    ("pillow", "area"),
    ("opencv", "area"),
    ("tensorflow", "cubic"),
]


@pytest.mark.parametrize(("convention", "method"), PICKS)
def test_a_tie_goes_as_at_concrete_sizes(convention, method):
    concrete = partial(resize, shape=(224,), method=method, convention=convention)
    exported, masked = export(concrete, "n").call, jax.jit(shape_poly.masked(concrete, "n"))
    signal = noise((640,))[:, 0]
    for n in (640, 96, 608):
        assert_allclose(exported(signal[:n]), concrete(signal[:n]), atol=1e-6)
        assert_allclose(masked(signal, n=n), concrete(signal[:n]), atol=1e-6)


@pytest.mark.parametrize(
    "picker",
    [pillow.centre, opencv.corner, picking.centre_in_float32, pillow.covered],
)
def test_a_program_rounds_each_position_as_numpy_does(picker, x64):
    outputs = np.arange(700.0)
    traced = jax.jit(lambda outputs, *sizes: picker(outputs, picking.Sizes(*sizes, None)))
    for sizes in np.float64(np.random.default_rng(0).integers(1, [3000, 700], (300, 2))):
        expected = picker(outputs, picking.Sizes(*sizes, None))
        assert_array_equal(traced(outputs, *sizes), expected)


@pytest.mark.parametrize("method", ["linear", "lanczos3"])
def test_pillows_bytes_at_symbolic_sizes(method):
    concrete = partial(resize, shape=(224, 300), method=method, convention="pillow", dtype=np.uint8)
    image = np.uint8(256 * noise((640, 300))[..., 0])
    kind = {"linear": Image.Resampling.BILINEAR, "lanczos3": Image.Resampling.LANCZOS}[method]
    masked = jax.jit(shape_poly.masked(concrete, "n, 300"))
    for n in (640, 333, 97):
        expected = np.asarray(Image.fromarray(image[:n]).resize((300, 224), kind))
        assert_array_equal(export(concrete, "n, 300", dtype=np.uint8).call(image[:n]), expected)
        assert_array_equal(masked(image, n=n), expected)


def test_one_export_takes_pillows_order_of_axes():
    concrete = partial(resize, shape=(6, 6), convention="pillow", dtype=np.uint8)
    exported = export(concrete, "h, 8", dtype=np.uint8, constraints=["h >= 7"])
    for height in (10, 11):
        image = np.uint8(256 * noise((height, 8))[..., 0])
        expected = Image.fromarray(image).resize((6, 6), Image.Resampling.BILINEAR)
        assert_array_equal(exported.call(image), np.asarray(expected))


def test_a_long_axis_does_not_overflow():
    n_in, n_out = 100_003, 70_001
    exported = export(partial(resize_like, method="nearest"), "n", "m", dtype=np.int32)
    picked = exported.call(np.arange(n_in, dtype=np.int32), np.zeros(n_out, np.int32))
    assert_array_equal(picked, (2 * np.arange(n_out) + 1) * n_in // (2 * n_out))


@settings(max_examples=200)
@given(st.integers(1, LONGEST_AXIS), st.integers(1, LONGEST_AXIS))
def test_positions_in_int32_are_exact(n_in, n_out):
    outputs = np.linspace(-5, n_out, 64).astype(np.int32)
    whole, rest, unit = half_pixel(n_in, n_out).split(jax.device_put(outputs))
    exact = [divmod((2 * i + 1) * n_in - n_out, 2 * n_out) for i in outputs.tolist()]
    assert (list(zip(whole.tolist(), rest.tolist(), strict=True)), unit) == (exact, 2 * n_out)
