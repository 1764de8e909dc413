"""Resizing by a factor, and to a given dtype."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from jaxdist import resize
from tests.image.resize import record_resize
from tests.image.resize.record_resize import noise
from tests.image.resize.resize_libraries import SCALED

PILLOW = {
    "nearest": Image.Resampling.NEAREST,
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
    "area": Image.Resampling.BOX,
}


def test_the_factor_places_the_outputs():
    result = resize([0, 1, 2, 3, 4], scale=1.5, convention="torch")
    assert_allclose(result, np.maximum((np.arange(7) + 0.5) / 1.5 - 0.5, 0), atol=1e-6)


def test_torchs_nearest_ignores_a_factor_that_just_doubles_the_size():
    result = resize(np.arange(5), scale=2.15, method="nearest", convention="torch")
    assert_array_equal(result, np.arange(5).repeat(2))


@pytest.mark.parametrize("options", SCALED, ids=str)
def test_a_factor_gives_what_the_library_gave(options):
    with np.load(record_resize.FILE) as recorded:
        for scale in record_resize.FACTORS:
            result = resize(noise((13, 7)), scale=scale, axes=(0, 1), **options._asdict())
            assert_allclose(result, recorded[f"{options} times {scale}"], rtol=0, atol=1e-5)


def test_a_factor_and_its_gradient_match_scale_and_translate():
    image, scale = noise((13, 7))[..., 0], np.float32([0.375, 1.75])
    ours = partial(resize, scale=scale, method="cubic")

    def theirs(x):
        return jax.image.scale_and_translate(x, (4, 12), (0, 1), scale, 0 * scale, "cubic")

    (result, pull), (expected, their_pull) = (jax.vjp(fn, image) for fn in (ours, theirs))
    assert_allclose(result, expected, atol=2e-6)
    assert_allclose(pull(expected)[0], their_pull(expected)[0], atol=2e-6)


@pytest.mark.once
@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2), jnp.array(2.0), [2, 2], np.array([2, 2])])
def test_any_spelling_of_a_factor(scale):
    assert resize(np.ones((2, 3)), scale=scale).shape == (4, 6)


@settings(max_examples=12)
@given(
    st.sampled_from(list(PILLOW)),
    st.lists(st.integers(1, 70), min_size=4, max_size=4),
    st.sampled_from([(), (3,)]),
)
def test_pillows_own_bytes(method, sizes, channels):
    image = 255 * np.random.default_rng(sizes).integers(2, size=(*sizes[:2], *channels), dtype="u1")
    assert_pillows_bytes(image, sizes[2:], method)


@pytest.mark.parametrize(("old", "new"), [((900, 4), (50, 9)), ((9, 1200), (20, 700))])
def test_pillows_own_bytes_of_narrow_images(old, new):
    assert_pillows_bytes(np.random.default_rng(0).integers(256, size=old, dtype="u1"), new, "cubic")


def assert_pillows_bytes(image, size, method):
    ours = resize(image, size, method, axes=(0, 1), convention="pillow", dtype=np.uint8)
    theirs = Image.fromarray(image).resize(size[::-1], PILLOW[method])
    assert_array_equal(ours, np.asarray(theirs), strict=True)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.uint8, [0, 0, 0, 2, 2, 3, 255, 255, 0]),
        (np.int8, [-128, -2, 0, 2, 2, 3, 127, 127, 0]),
        (np.int32, [-(2**31), -2, 0, 2, 2, 3, 300, 2**31 - 1, 0]),
        (bool, [0, 0, 0, 1, 1, 1, 1, 1, 0]),
    ],
)
def test_an_integer_dtype_rounds_and_saturates(dtype, expected):
    values = np.float32([-np.inf, -1.6, 0.4, 1.5, 2.5, 2.6, 300, 3e9, np.nan])
    result = resize(values.repeat(2), len(values), "area", dtype=dtype)
    assert_array_equal(result, np.array(expected, dtype), strict=True)


def test_integers_are_copied_without_passing_through_floats():
    labels = np.int32([-1, 2**30 + 1])
    assert resize(labels, 4, "nearest", dtype=np.uint32).tolist() == [0, 0, 2**30 + 1, 2**30 + 1]
    assert resize(labels, 2, dtype=np.int32).tolist() == labels.tolist()


def test_the_gradient_has_the_dtype_of_the_image():
    def total(x, dtype):
        return resize(x, 6, dtype=dtype).astype(np.float32).sum()

    x = jnp.ones(3, jnp.bfloat16)
    assert_array_equal(jax.grad(total)(x, np.float32), 2 * x, strict=True)
    assert_array_equal(jax.grad(total)(x, np.uint8), 0 * x, strict=True)


@pytest.mark.usefixtures("x64")
def test_float64_results_are_summed_in_float64():
    result = resize(np.uint8([0, 1, 2, 3]), 2, dtype=np.float64)
    assert_allclose(result, [5 / 7, 16 / 7], rtol=1e-15)
