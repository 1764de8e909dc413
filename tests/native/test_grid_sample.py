import functools

import jax
import numpy as np
import pytest

from jaxdist import grid_sample
from tests.native.support import compiled_with

FAR = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 1e9, 1e-30, -1e-6, -0.0]
# (image, points, padding, aligned corners, units). The channels take each width of vector.
CASES = [
    ((3, 5, 9, 1), 301, "zeros", False, "normalized"),
    ((1, 190, 180, 1), 777, "border", False, "normalized"),
    ((2, 1, 2, 1), 40, "zeros", False, "pixels"),
    ((2, 3, 1, 1), 40, "reflection", False, "normalized"),
    ((1, 1, 2, 3), 513, "zeros", True, "normalized"),
    ((2, 1, 1, 2), 17, "border", True, "normalized"),
    ((2, 9, 5, 3), 7001, "reflection", False, "normalized"),
    ((1, 2, 1, 3), 129, "zeros", False, "pixels"),
    ((2, 3, 7, 4), 130, "reflection", True, "pixels"),
    ((1, 5, 3, 23), 1500, "zeros", True, "normalized"),
    ((2, 4, 6, 37), 77, "border", False, "pixels"),
]


CASES += [(*case, "cubic") for case in CASES]


def with_gradients(image, grid, cotangent, **options):
    result, pullback = jax.vjp(functools.partial(grid_sample, **options), image, grid)
    return result, *pullback(cotangent)


def ordinary(case, rng):
    shape, count, _, _, units, *_ = case
    grid = rng.normal(0, 1.5, (shape[0], count, 2))
    grid[:, ::3] = np.round(grid[:, ::3] * 2) / 2  # whole pixels and edges among them
    grid = 2 * grid + 1 if units == "pixels" else grid
    cotangent = rng.normal(size=(shape[0], count, shape[-1]))
    return [np.float32(x) for x in (rng.normal(size=shape), grid, cotangent)]


@functools.cache
def program(instruction_set, case):
    options = dict(
        zip(["padding_mode", "align_corners", "units", "method"], case[2:], strict=False)
    )
    args = ordinary(case, np.random.default_rng(0))
    return compiled_with(instruction_set, functools.partial(with_gradients, **options), *args)


def nan_unless_finite(x):
    return np.where(np.isfinite(x), x, np.nan)


def assert_agree(actual, expected):
    for ours, wanted in zip(actual, expected, strict=True):
        scale = np.abs(wanted).max(where=np.isfinite(wanted), initial=1)
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=1e-5 * scale)


@pytest.mark.sampled(5)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_any_coordinate_matches_xla(instruction_set, case):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        image, grid, cotangent = ordinary(case, rng)
        grid = np.where(rng.random(grid.shape) < seed / 20, rng.choice(FAR, grid.shape), grid)
        args = image, np.float32(grid), cotangent
        assert_agree(program(instruction_set, case)(*args), program(None, case)(*args))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_nan_and_infinity_reach_what_they_do_in_xla(instruction_set, case):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        args = ordinary(case, rng)
        spoiled = args[2 * (seed % 2)].reshape(-1)  # the image or the cotangent
        spoiled[rng.integers(spoiled.size, size=3)] = np.nan, np.inf, -np.inf
        *actual, in_grid = program(instruction_set, case)(*args)
        *expected, wanted = program(None, case)(*args)
        if "cubic" in case:  # where padding repeats an infinity, XLA first adds up its weights
            actual, expected = ([nan_unless_finite(x) for x in xs] for xs in (actual, expected))
        assert_agree(actual, expected)
        # Whether a slope through an infinity is that or NaN depends on the order of the sums.
        assert_agree([nan_unless_finite(in_grid)], [nan_unless_finite(wanted)])


def test_random_shapes_match_xla(instruction_set):
    rng = np.random.default_rng(0)
    for _ in range(3):
        case = (tuple(rng.integers(1, 20, 4)), rng.integers(1, 999), "zeros", False, "normalized")
        args = ordinary(case, rng)
        assert_agree(program(instruction_set, case)(*args), program(None, case)(*args))


@pytest.mark.parametrize("channels", [1, 3])
def test_whole_pixels_come_back_bit_for_bit(instruction_set, channels):
    image = np.float32([0.1, -0.0, 1e-39, np.inf, np.nan, -1e-39]).reshape(2, 3, 1)
    image = image.repeat(channels, -1)
    grid = np.stack(np.meshgrid(range(3), range(2)), axis=-1)
    sample = compiled_with(instruction_set, lambda x: grid_sample(x, grid, units="pixels"), image)
    assert np.asarray(sample(image)).tobytes() == image.tobytes()


@pytest.mark.parametrize("method", ["linear", "cubic"])
def test_nested_vmap_with_shared_arguments_is_one_call_each(instruction_set, method):
    images, grids, cotangents = ordinary(CASES[0], np.random.default_rng(0))
    fn = functools.partial(with_gradients, method=method)
    mapped = jax.vmap(jax.vmap(fn, (0, None, None)), (None, 0, None))
    args = images, grids[:2], cotangents[0]
    compiled = compiled_with(instruction_set, mapped, *args)
    assert compiled.as_text().count("custom_call_target") == 3
    assert "while" not in compiled.as_text()
    assert_agree(compiled(*args), compiled_with(None, mapped, *args)(*args))
