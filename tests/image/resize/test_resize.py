"""The values of resize, its edge cases and its refusals."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shape_poly
from jaxdist import resize
from tests.image.resize import record_resize
from tests.image.resize.record_resize import noise
from tests.image.resize.resize_libraries import OFFERED, Options, our_resize, their_resize

pytestmark = pytest.mark.sampled(2)

TORCH, ALIGNED = {"convention": "torch"}, {"align_corners": True}


@pytest.mark.parametrize(
    ("values", "method", "options", "expected"),
    [
        ([0, 3], "linear", ALIGNED, [0, 1, 2, 3]),
        ([0, 1, 0], "cubic", TORCH | ALIGNED, [0, 0.59375, 1, 0.59375, 0]),
        ([0, 1, 2, 3], "linear", {}, [5 / 7, 16 / 7]),
        ([0, 1, 2, 3], "linear", {"antialias": False}, [0.5, 2.5]),
        ([0, 1, 2, 3, 4], "nearest", {}, [0, 2, 4]),
        ([0, 1, 2, 3, 4], "nearest", TORCH, [0, 1, 3]),
        ([0, 1, 2, 3, 4], "nearest", {"convention": "opencv"}, [0, 1, 3]),
        ([0, 1, 2, 3, 4], "nearest-exact", {}, [0, 2, 4]),
        ([0, 1, 2, 3, 4], "nearest-exact", TORCH, [0, 2, 4]),
        ([0, 1], "nearest", {}, [0] * 20 + [1] * 21),
        ([0, 3, 6], "area", {}, [1, 5]),
        ([0, 3, 6], "area", TORCH, [1.5, 4.5]),
        ([0, 1, 2, 3], "nearest", ALIGNED, [0, 2, 3]),
        ([0, 3, 6], "area", ALIGNED, [1, 5]),
        ([4, 5, 9], "cubic", ALIGNED, [4]),
        ([4], "area", ALIGNED, [4, 4, 4]),
        ([4], "lanczos3", ALIGNED, [4, 4, 4]),
    ],
)
def test_values_worked_out_by_hand(values, method, options, expected):
    assert_allclose(resize(values, (len(expected),), method, **options), expected, atol=1e-6)


@pytest.mark.parametrize("options", [o for o in OFFERED if o.convention == "jax"], ids=str)
def test_replaces_jax_image_resize(options):
    image, size = noise((11, 3)), (4, 7)
    assert_allclose(our_resize(image, size, options), their_resize(image, size, options), atol=2e-6)


@pytest.mark.parametrize("options", [o for o in OFFERED if o.convention != "jax"], ids=str)
def test_matches_what_the_library_gave(options):
    with np.load(record_resize.FILE) as recorded:
        for old, new in record_resize.size_pairs(options):
            result, pull_back = jax.vjp(partial(our_resize, size=new, options=options), noise(old))
            tolerance = 0 if options.method == "nearest" else 1e-5
            assert_allclose(result, recorded[f"{options} {new}"], rtol=0, atol=tolerance)
            if options.convention == "torch":
                gradient = recorded[f"{options} {new} gradient"]
                assert_allclose(pull_back(noise(new))[0], gradient, rtol=1e-5, atol=1e-5)


def lanczos4_matrix(n_in, n_out, antialias, align_corners):
    scale = (n_in - 1) / (n_out - 1) if align_corners else n_in / n_out
    centres = np.arange(n_out) * scale + (0 if align_corners else (scale - 1) / 2)
    distance = (np.arange(n_in) - centres[:, None]) / (max(scale, 1) if antialias else 1)
    weights = np.sinc(distance) * np.sinc(distance / 4) * (np.abs(distance) < 4)
    return weights / weights.sum(1, keepdims=True)


@settings(max_examples=8)
@given(st.integers(2, 60), st.integers(2, 60), st.booleans(), st.booleans())
def test_float64_matches_the_dense_formula(n_in, n_out, antialias, align_corners):
    with jax.enable_x64():
        matrix = resize(
            np.eye(n_in), n_out, "lanczos4", antialias, axes=0, align_corners=align_corners
        )
    assert_allclose(matrix, lanczos4_matrix(n_in, n_out, antialias, align_corners), atol=1e-13)


@settings(max_examples=8)
@given(st.sampled_from(OFFERED), st.lists(st.integers(1, 40), min_size=4, max_size=4))
def test_gradient_is_the_adjoint(options, sizes):
    image, cotangent = noise(sizes[:2]), noise(sizes[2:])
    result, pull_back = jax.vjp(partial(our_resize, size=sizes[2:], options=options), image)
    assert_allclose(np.vdot(result, cotangent), np.vdot(image, pull_back(cotangent)[0]), rtol=1e-5)


def test_gradient_matches_finite_differences():
    def loss(signal):
        return jnp.sin(resize(signal, (3,), "cubic")).sum()

    signal, steps = noise((7,))[:, 0], 1e-2 * np.eye(7, dtype=np.float32)
    expected = [(loss(signal + step) - loss(signal - step)) / 2e-2 for step in steps]
    assert_allclose(jax.grad(loss)(signal), expected, atol=1e-4)


def test_any_rank_and_any_order_of_axes():
    volume = noise((5, 4, 3, 6))
    expected = jax.image.resize(volume, (2, 4, 7, 3, 1), "trilinear")
    assert_allclose(resize(volume, (3, 2, 7), "trilinear", axes=(-2, 0, 2)), expected, atol=1e-6)
    assert resize(2, ()) == np.float32(2)


@pytest.mark.parametrize("method", jax.image.ResizeMethod)
def test_takes_the_methods_and_precisions_of_jax(method):
    expected = jax.image.resize(np.arange(5.0), (3,), method, False, "float32")
    assert_allclose(resize(np.arange(5.0), (3,), method, False, "float32"), expected, atol=1e-5)


def test_a_nan_stays_local():
    image = np.ones((8, 8), np.float32)
    image[0, 0] = np.nan
    assert np.isnan(resize(image, (16, 16))).sum() == 9


@pytest.mark.parametrize("method", ["linear", "cubic", "lanczos3"])
def test_a_weight_of_zero_lets_nothing_through(method):
    # Outputs 1, 4 and 7 lie exactly on the three inputs.
    result, pull_back = jax.vjp(lambda x: resize(x, (9,), method), np.float32([1, np.nan, np.inf]))
    assert (result[1], result[7]) == (1, np.inf)
    cotangent = np.where(np.arange(9) == 4, np.nan, 0).astype(np.float32)
    assert_array_equal(pull_back(cotangent)[0], [0, np.nan, 0])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
def test_integers_become_float32_except_for_nearest(dtype):
    values = np.array([0, 2**31 - 1]).astype(dtype)
    assert_array_equal(resize(values, (4,), "nearest"), values.repeat(2), strict=True)
    assert_array_equal(resize(values, (1,)), values.astype(np.float32)[1:] / 2, strict=True)
    assert resize(values, (2,)).dtype == np.float32


def test_the_gradient_of_nearest_sums_in_float32():
    gradient = jax.grad(lambda x: resize(x, (1024,), "nearest").sum())(jnp.ones(1, jnp.bfloat16))
    assert gradient.tolist() == [1024]


def test_empty_results():
    assert resize(np.ones((3, 4)), (0, 2)).shape == (0, 2)
    assert resize(np.ones((0, 4)), (0, 2), "nearest").shape == (0, 2)


def test_long_axes_are_exact():
    n_in, n_out = 3_000_017, 70_001
    twice_centres = (2 * np.arange(n_out) + 1) * n_in
    picked = resize(np.arange(n_in, dtype=np.int32), (n_out,), "nearest")
    assert_array_equal(picked, twice_centres // (2 * n_out))
    zigzag = np.arange(n_in) % 2
    expected = np.interp(twice_centres / (2 * n_out) - 0.5, np.arange(n_in), zigzag)
    assert_allclose(resize(zigzag, (n_out,), antialias=False), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "n_in", "n_out"),
    [
        (Options("jax", "linear", True), 2**18 + 1, 95_000),  # with a common factor
        (Options("jax", "linear", True), 2**18 + 3, 95_000),
        (Options("torch", "cubic", False), 95_000, 2**18 + 1),
        (Options("torch", "nearest", False), 2**18 + 1, 200_000),
        (Options("jax", "lanczos3", True), 1500, 1100),
        (Options("pillow", "area", True), 5000, 300),
    ],
    ids=str,
)
def test_the_gradient_of_a_long_axis_is_the_adjoint(options, n_in, n_out):
    signal, cotangent = (noise((n,))[:, 0] - np.float32(0.5) for n in (n_in, n_out))
    result, pull_back = jax.vjp(partial(resize, shape=n_out, **options._asdict()), signal)
    products = np.float64(result) @ cotangent, np.float64(pull_back(cotangent)[0]) @ signal
    assert_allclose(*products, atol=1e-3)


@pytest.mark.parametrize("length", [2**18 + 1, 2**18 + 3], ids=["periodic", "coprime"])
def test_a_long_axis_matches_pillow_and_keeps_nan_local(length):
    signal = noise((length,))[:, 0]
    signal[[0, 70_000]] = np.nan, np.inf
    expected = Image.fromarray(signal[None]).resize((95_000, 1), Image.Resampling.BICUBIC)
    assert_allclose(resize(signal, 95_000, "cubic"), np.asarray(expected)[0], atol=2e-6)


def test_a_tpu_gathers_no_pixels_and_honours_precision():
    def program(size, **options):
        shrink = jax.grad(lambda x: (resize(x, (size, size), axes=(1, 2), **options) ** 2).sum())
        traced = jax.jit(shrink).trace(jax.ShapeDtypeStruct((5, 2 * size, 2 * size, 3), np.float32))
        return traced.lower(lowering_platforms=("tpu",)).as_text()

    for size in (100, 2000):  # dense, and in blocks
        text = program(size)
        assert not re.findall(r"stablehlo.(gather|scatter).*tensor<5x", text)
        assert text.count("precision = [HIGHEST, HIGHEST]") == 4
    assert "HIGHEST" not in program(100, precision="default")


def test_a_wide_window_sums_accurately():
    assert_allclose(resize(np.full(1_000_000, 0.1), (3,)), 0.1, rtol=1e-5)


@pytest.mark.once
@pytest.mark.parametrize(
    ("image", "shape", "most_bytes"),
    [
        (jax.ShapeDtypeStruct((4_410_000,), np.float32), (1_600_000,), 4 * 4 * 6_010_000),
        (jax.ShapeDtypeStruct((16_000,), np.float32), (8_000,), 10**6),
        (jax.ShapeDtypeStruct((1, 5_000), np.float32), (5_000, 1), 10**6),
        (jax.ShapeDtypeStruct((1080, 1920, 3), np.uint8), (224, 224, 3), 10**7),
        (jax.ShapeDtypeStruct((32, 256, 256, 3), np.float32), (32, 224, 224, 3), 45 * 10**6),
        (jax.ShapeDtypeStruct((2160, 3840, 3), np.float32), (1080, 1920, 3), 10**8 // 3),
    ],
)
def test_temporary_memory_is_small(image, shape, most_bytes):
    compiled = jax.jit(lambda x: resize(x, shape).sum()).lower(image).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < most_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lanczos5", **TORCH}, "no method 'lanczos5'. Use one of"),
        ({"method": "lanczos3", **TORCH}, "Pass antialias=True"),
        ({"method": "area", "antialias": True, **TORCH}, "Pass antialias=False"),
        ({"method": "nearest", **TORCH, **ALIGNED}, "align_corners"),
        ({"convention": "pillow", "antialias": False}, "Pass antialias=True"),
        ({"convention": "opencv", "antialias": True}, "Pass antialias=False"),
        ({"convention": "tensorflow", "method": "lanczos4"}, "no method"),
        *[({"convention": name, **ALIGNED}, "align_corners") for name in ("pillow", "opencv")],
    ],
)
def test_refuses_what_a_library_lacks(options, message):
    with pytest.raises(ValueError, match=message):
        resize([1.0, 2.0], (3,), **options)


def test_refuses_empty_and_endless_axes():
    with pytest.raises(ValueError, match="axis 0 of `image` is empty"):
        resize([], (4,))
    with pytest.raises(ValueError, match="past the limit"):
        resize([1.0], (2**40,))


@pytest.mark.parametrize("traced", [{"shape": 3}, {"antialias": True}, {"axes": 0}])
def test_refuses_traced_options(traced):
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(lambda options: resize([1.0], **{"shape": 3, **options}))(traced)


@pytest.mark.once
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_large_shrink_stores_a_strip_at_a_time(symbolic):
    rng = np.random.default_rng(0)
    column, row = rng.integers(0, 16, 4500, np.uint8), rng.integers(0, 16, 2800, np.uint8)
    image = np.outer(column, row)
    shrink = jax.jit(lambda x: resize(x, (3001, 7)))  # 32 strips do not divide the rows
    if symbolic:
        shrink = jax.jit(shape_poly.export(shrink, "h, w")(image).call)
    compiled = shrink.lower(image).compile()
    factors = [jax.image.resize(x, (n,), "linear") for x, n in ((column, 3001), (row, 7))]
    assert_allclose(compiled(image), np.outer(*factors), atol=0.2)  # JAX's positions are float32
    assert compiled.memory_analysis().temp_size_in_bytes < 3001 * 2800 * 4 / 8
