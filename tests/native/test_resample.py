"""The kernel of resize and resized_crop, against the XLA form and against dense matrices."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxdist import _native, resize, resized_crop
from tests.native.support import compiled_with, instruction_sets

pytestmark = [
    pytest.mark.skipif(not _native.runnable(), reason="the kernels are not built"),
    pytest.mark.sampled(2),
]


def hostile(rng, shape):
    values = rng.standard_normal(shape).astype(np.float32)
    values.flat[rng.integers(values.size, size=3)] = np.nan, np.inf, -np.inf
    return values


def assert_every_set_matches_xla(fn, *args, atol=1e-5):
    expected = compiled_with(None, fn, *args)(*args)
    for instruction_set in instruction_sets():
        actual = compiled_with(instruction_set, fn, *args)(*args)
        for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            assert ours.dtype == theirs.dtype
            assert_allclose(np.float32(ours), np.float32(theirs), rtol=1e-5, atol=atol)


def with_gradient(fn):
    def run(x, cotangent, *others):
        result, pull_back = jax.vjp(lambda x: fn(x, *others), x)
        return result, pull_back(cotangent)

    return run


@pytest.mark.parametrize(
    ("old", "new", "method"),
    [
        ((2, 150, 41, 3), (2, 67, 90, 3), "linear"),
        ((3, 9, 70), (3, 27, 23), "cubic"),
        ((7, 30, 19), (20, 45, 19), "lanczos3"),
        ((2, 9, 12, 20), (2, 40, 5, 20), "linear"),
        ((9, 5, 8, 6), (4, 5, 11, 3), "area"),
        ((9, 50, 1), (20, 77, 1), "linear"),
        ((5, 21, 130), (10, 42, 130), "linear"),
    ],
)
def test_resize_and_its_gradient(old, new, method):
    rng, fn = np.random.default_rng(0), partial(resize, shape=new, method=method)
    assert_every_set_matches_xla(with_gradient(fn), hostile(rng, old), hostile(rng, new))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pixels_that_are_skipped(channels):
    image = hostile(np.random.default_rng(0), (2, 150, 190, channels))
    assert_every_set_matches_xla(
        partial(resize, shape=(2, 23, 31, channels), antialias=False), image
    )


@pytest.mark.parametrize(("size", "calls"), [(20, 0), (50, 1), (8, 1)])
def test_xla_keeps_a_small_feature_map_that_shrinks_with_few_taps(size, calls):
    fn = jax.jit(partial(resize, shape=(size, size), axes=(1, 2)))
    with _native.using(_native.runnable()[0]):
        program = fn.lower(np.ones((2, 30, 30, 32), np.float32)).as_text()
    assert program.count("custom_call @jaxdist_") == calls


def test_a_result_that_is_written_past_the_cache():
    image = hostile(np.random.default_rng(0), (500, 700, 3))
    assert_every_set_matches_xla(partial(resize, shape=(1000, 1416, 3)), image)


@pytest.mark.parametrize(("convention", "levels"), [("pillow", 0), ("jax", 1)])
def test_bytes(convention, levels):
    image = 255 * np.random.default_rng(0).integers(2, size=(40, 75, 3), dtype=np.uint8)
    fn = partial(resize, method="cubic", convention=convention, dtype=np.uint8)
    assert_every_set_matches_xla(
        lambda x: (fn(x, (17, 90, 3)), fn(x, (70, 30, 3))), image, atol=levels
    )


def test_floats_are_rounded_to_bytes_as_xla_does():
    values = np.float32([-np.inf, -1.6, 0.4, 1.5, 2.5, 254.5, 300, 3e9, np.nan] * 4).repeat(2)
    fn = partial(resize, shape=(16, 36), method="area", dtype=np.uint8)
    assert_every_set_matches_xla(fn, np.tile(values, (16, 1)), atol=0)


def test_crops_of_hostile_boxes_and_their_gradient():
    rng = np.random.default_rng(0)
    boxes = rng.uniform(-10, 50, (24, 4)).astype(np.float32)
    boxes.flat[rng.integers(boxes.size, size=6)] = np.nan, np.inf, -np.inf, 1e30, -1e30, 2**31
    fn = with_gradient(partial(resized_crop, shape=(11, 70)))
    args = hostile(rng, (24, 37, 29, 3)), hostile(rng, (24, 11, 70, 3)), boxes
    assert_every_set_matches_xla(fn, *args, atol=1e-4)


def test_vmap_is_one_call_and_an_export_has_none():
    images, boxes = np.ones((2, 1, 9, 9, 3), np.uint8), np.ones((5, 4), np.float32)
    crop = jax.jit(partial(resized_crop, shape=(4, 4)))
    with _native.using(_native.runnable()[0]):
        assert crop.lower(images, boxes).as_text().count("custom_call @jaxdist_") == 1
        assert "custom_call" not in jax.export.export(crop)(images, boxes).mlir_module()


def random_table(rng, batch, rows, columns):
    """Return a band that wanders, has gaps and leaves the matrix, and its dense matrices."""
    width = rng.integers(1, 7)
    first = np.linspace(-2, columns, rows).astype(int)[:: rng.choice([-1, 1])]
    first = first + rng.choice([0, 0, 0, 3, -9, 2**31 - 3000, 3000 - 2**31], (batch, 1, rows))
    weights = rng.integers(-2, 3, (batch, width, rows)).astype(np.float32)
    is_read = (first + np.arange(width)[:, None])[..., None] == np.arange(columns)
    return first.astype(np.int32), weights, (is_read * weights[..., None]).sum(1)


@pytest.mark.parametrize("seed", range(24))
def test_any_table_at_any_size_gives_the_dense_product(seed):
    rng = np.random.default_rng(seed)
    channels = [1, 2, 3, 4, 5, 8, 16, 17, 32, 70][seed % 10]
    height, width, new_height, new_width = np.exp(rng.uniform(0, [5, 6.5] * 2)).astype(int).tolist()
    transposed, down_first = seed % 3 == 0, bool(rng.integers(2))
    image = rng.integers(256, size=(rng.integers(1, 3), height, width, channels))
    tables, matrices = [], []
    for batch, sizes in ((2, (new_height, height)), (rng.integers(1, 3), (new_width, width))):
        *table, matrix = random_table(rng, batch, *sizes[:: -1 if transposed else 1])
        tables += table
        matrices.append(matrix.swapaxes(1, 2) if transposed else matrix)
    expected = np.einsum("...ih,...jw,...hwc->...ijc", *matrices, image, optimize=True)

    result = jax.ShapeDtypeStruct(expected.shape, np.float32)
    flags = {"down_first": down_first, "transposed": transposed, "fixed_point": False}
    run = partial(_native.call, "resample", result, **flags)
    args = image.astype([np.uint8, np.float32][rng.integers(2)]), *tables
    for instruction_set in instruction_sets():
        assert_array_equal(compiled_with(instruction_set, run, *args)(*args), expected)
