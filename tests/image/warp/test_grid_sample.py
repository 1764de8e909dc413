import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec

from jaxdist import affine_grid, bilinear_sampler, grid_sample
from tests.devices import make_mesh
from tests.image.warp.warp_cases import CASES, PADDING_MODES, RECORDING, Case, assert_agrees

pytestmark = pytest.mark.sampled(2)

# Compiling a gradient is slow: here each method and each padding is differentiated in two
# dimensions, and tests/peers does the rest.
DIFFERENTIATED = [
    Case(2, "bilinear", "zeros", False),
    Case(2, "bilinear", "border", True),
    Case(2, "bilinear", "reflection", False),
    Case(2, "bilinear", "reflection", True),
    Case(2, "bicubic", "border", False),
    Case(2, "nearest", "zeros", False),
    Case(3, "bilinear", "zeros", True),
]


@pytest.fixture(scope="module")
def recorded():
    with np.load(RECORDING) as arrays:
        return dict(arrays)


def exact_weights(position, n, method, padding_mode, align_corners=False):
    """Return each pixel's weight on one axis: the kernel over an endless padded line."""
    position, weights = Fraction(position), np.zeros(n)
    for i in range(math.floor(position) - 1, math.floor(position) + 3):
        x, a = abs(position - i), Fraction(-3, 4)
        if method == "linear":
            weight = max(1 - x, 0)
        elif x <= 1:
            weight = (a + 2) * x**3 - (a + 3) * x**2 + 1
        else:
            weight = a * x**3 - 5 * a * x**2 + 8 * a * x - 4 * a
        if padding_mode == "reflection":
            line = [*range(n), *(range(n - 2, 0, -1) if align_corners else range(n - 1, -1, -1))]
            weights[line[i % len(line)]] += weight
        elif padding_mode == "wrap":
            weights[i % n] += weight
        elif padding_mode == "border" or 0 <= i < n:
            weights[min(max(i, 0), n - 1)] += weight
    return weights


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_pytorch(case, recorded):
    inputs = [recorded[f"{case.rank}d inputs {i}"] for i in range(3)]
    expected = [recorded[f"{case} {i}"] for i in range(3)]
    if case in DIFFERENTIATED:
        assert_agrees(jax.jit(case.with_gradients)(*inputs), expected, 1e-5)
    else:
        tolerance = 0 if case.method == "nearest" else 1e-5
        assert_agrees([case.sample(*inputs[:2])], expected[:1], tolerance)


@pytest.mark.parametrize(("rank", "align_corners"), [(2, False), (2, True), (3, False)])
def test_affine_grid_matches_pytorch(rank, align_corners, recorded):
    grid = affine_grid(recorded[f"{rank}d theta"], (2, 3, 5)[-rank:], align_corners=align_corners)
    assert_agrees([grid], [recorded[f"{rank}d affine {align_corners}"]], 1e-6)


def test_affine_grid_puts_a_single_pixel_at_the_centre():
    assert affine_grid([[2, 0.5]], 1, align_corners=True).tolist() == [[0.5]]


@pytest.mark.parametrize(
    ("method", "padding_mode", "align_corners", "n"),
    [
        ("linear", "zeros", False, 1),
        ("linear", "border", False, 3),
        ("linear", "reflection", False, 3),
        ("linear", "reflection", True, 1),
        ("linear", "wrap", False, 3),
        ("cubic", "wrap", True, 3),
        ("cubic", "zeros", False, 3),
        ("cubic", "border", False, 5),
        ("cubic", "reflection", False, 2),
        ("cubic", "reflection", True, 2),
    ],
)
@given(x=st.floats(-9, 9, width=32) | st.floats(allow_nan=False, allow_infinity=False, width=32))
def test_any_finite_coordinate_reads_the_right_pixels(method, padding_mode, align_corners, n, x):
    options = {"padding_mode": padding_mode, "align_corners": align_corners}
    weights = grid_sample(np.eye(n), [x], method, units="pixels", **options)
    np.testing.assert_allclose(weights, exact_weights(x, n, method, **options), atol=2e-6)


def test_cubic_volume_is_cubic_along_each_axis():
    rng = np.random.default_rng(0)
    volume, points = rng.random((3, 6, 5, 2), np.float32), rng.uniform(-2, 7, (9, 3))
    result = grid_sample(volume, points, "cubic", padding_mode="reflection", units="pixels")
    for point, actual in zip(points, result, strict=True):
        axes = zip(point[::-1], volume.shape, strict=False)
        weights = [exact_weights(x, n, "cubic", "reflection") for x, n in axes]
        np.testing.assert_allclose(actual, np.einsum("z,y,x,zyxc", *weights, volume), atol=1e-5)


@pytest.mark.parametrize(
    ("method", "padding_mode", "expected"),
    [
        ("linear", "zeros", [0, 0, 0, 0, np.nan]),
        ("nearest", "border", [3, 1, 3, 1, np.nan]),
        ("cubic", "border", [3, 1, 3, 1, np.nan]),
        ("linear", "reflection", [2, 2, np.nan, np.nan, np.nan]),  # 3e38 is a multiple of 4
        ("linear", "wrap", [2, 2, np.nan, np.nan, np.nan]),
    ],
)
def test_huge_infinite_and_nan_coordinates(method, padding_mode, expected):
    grid = np.float32([3e38, -3e38, np.inf, -np.inf, np.nan])[:, None]
    result = grid_sample([[1.0], [2.0], [3.0]], grid, method, padding_mode=padding_mode)
    np.testing.assert_array_equal(result[:, 0], expected)


def test_infinite_coordinate_on_a_single_aligned_pixel():
    assert grid_sample([[7.0]], [np.inf], padding_mode="border", align_corners=True) == 7.0


def test_zero_weight_skips_a_nan():
    assert grid_sample([[1.0], [np.nan]], [[0]], units="pixels").tolist() == [[1.0]]
    assert np.isnan(grid_sample([[1.0], [np.nan]], [[1e-30]], units="pixels"))


def test_gradients_stay_clear_of_pixels_without_weight():
    image = np.float32([[1], [2], [np.nan], [4]])
    grid = np.float32([[0], [1], [3], [np.nan], [np.inf], [-3e38]])
    cotangent = np.float32([[1], [1], [np.inf], [np.nan], [np.nan], [1]])
    _, pullback = jax.vjp(lambda *args: grid_sample(*args, units="pixels"), image, grid)
    in_image, in_grid = jax.jit(pullback)(cotangent)
    assert in_image[:, 0].tolist() == [1, 1, 0, np.inf]
    assert np.isfinite(in_grid[1])
    np.testing.assert_array_equal(in_grid[np.array([0, 3, 4, 5]), 0], [1, np.nan, 0, 0])


@pytest.mark.parametrize("exported", [False, True], ids=["jit", "exported"])
@pytest.mark.parametrize("fill_value", [0, 7])
@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
def test_a_nan_point_shows_in_the_grids_gradient_only_if_it_is_used(method, fill_value, exported):
    image = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
    grid = np.float32([[np.nan, 1], [1, np.nan], [np.inf, 1], [1.25, 0.5]])
    cotangent = np.float32([[1, -1], [0, 0], [1, 1], [1, 1]])

    def sample(grid):
        return grid_sample(image, grid, method, units="pixels", fill_value=fill_value)

    gradient = jax.jit(lambda grid: jax.vjp(sample, grid)[1](cotangent)[0])
    slopes = (jax.export.export(gradient)(grid).call if exported else gradient)(grid)
    np.testing.assert_array_equal(slopes[:3], [[np.nan, np.nan], [0, 0], [0, 0]])
    assert np.isfinite(slopes[3]).all()
    _, change = jax.jit(lambda grid: jax.jvp(sample, [grid], [abs(cotangent)]))(grid)
    assert np.isnan(change).all(1).tolist() == [True, False, False, False]


def test_mixed_second_derivative_on_a_whole_pixel():
    def value(z):
        return grid_sample(z[:3, None], z[3:], units="pixels")[0]

    for mode in (jax.jacfwd, jax.jacrev):
        hessian = jax.jit(mode(mode(value)))(np.float32([5, 7, 2, 1]))
        assert hessian[3].tolist() == hessian[:, 3].tolist() == [0, -1, 1, 0]


@pytest.mark.parametrize(
    ("method", "dtype"),
    [("linear", np.float32), ("cubic", np.float32), ("linear", jnp.bfloat16), ("nearest", "i4")],
)
def test_whole_pixels_come_back_bit_for_bit(method, dtype):
    values = [0.1, -0.0, 1e-39, np.inf, np.nan, -3e38]
    image = np.array([2**31 - 1, -(2**24) - 1, *range(4)] if dtype == "i4" else values, dtype)
    grid = np.stack(np.meshgrid(range(3), range(2)), axis=-1)
    result = grid_sample(image.reshape(2, 3, 1), grid, method, units="pixels")
    assert np.asarray(result).tobytes() == image.tobytes()


@pytest.mark.usefixtures("optimized")
@pytest.mark.parametrize("options", [{"align_corners": True}, {}, {"units": "pixels"}], ids=str)
def test_slope_holds_within_rounding_of_a_whole_pixel(options):
    n = 1000
    ramp, pixels = np.float32(1000 + np.arange(n))[:, None], np.arange(1, n - 1)[:, None]
    rate = 1 if "units" in options else (n - 1) / 2 if options else n / 2
    grid = pixels if "units" in options else (pixels - (n - 1) / 2) / rate

    def value(tenths):  # with a product of the caller's, which XLA could fuse too
        return grid_sample(ramp, tenths * 0.1, **options).sum()

    np.testing.assert_allclose(jax.jit(jax.grad(value))(np.float32(10 * grid)), 0.1 * rate, 1e-3)


def test_identity_theta_returns_the_image():
    image = np.random.default_rng(0).random((1, 37, 53, 3), np.float32)

    def warp(image):  # with a constant grid, of which XLA folds some parts and not others
        with jax.ensure_compile_time_eval():
            grid = affine_grid(np.eye(2, 3)[None], (37, 53), align_corners=True)
        return bilinear_sampler(image, grid[..., 0], grid[..., 1])

    np.testing.assert_allclose(jax.jit(warp)(image), image, atol=1e-5)


def test_half_precision_image_keeps_float32_coordinates():
    stripes = (np.arange(2000) % 2).astype(np.float16)[:, None]
    result = grid_sample(stripes, np.float32([(2 * 1900.25 + 1) / 2000 - 1]))
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, 0.25, atol=5e-4)


def test_integer_image_gives_floats_and_a_gradient_in_the_grid():
    def value(x):
        return grid_sample(np.uint8([[250], [10]]), x, units="pixels")[0]

    result, slope = jax.jit(jax.value_and_grad(value))(np.float32([0.25]))
    assert (result.dtype, result, slope.tolist()) == (np.float32, 190, [-240])


@pytest.mark.parametrize("count", [0, 33])
def test_image_gradient_is_the_adjoint(count):
    rng = np.random.default_rng(count)
    image, cotangent = rng.random((4, 5, 3), np.float32), rng.random((count, 3), np.float32)
    grid = rng.uniform(-1.2, 1.2, (count, 2)).astype(np.float32)
    result, pullback = jax.vjp(lambda image: grid_sample(image, grid), image)
    np.testing.assert_allclose(
        np.vdot(*pullback(cotangent), image), np.vdot(cotangent, result), 1e-5
    )


def total(image, points):
    return jnp.sum(grid_sample(image, points, units="pixels"))


def test_image_shared_by_a_vmap_has_one_gradient():
    image, points = np.ones((1000, 1), np.float32), np.full((1000, 1), 1.5, np.float32)
    gradient = jax.grad(lambda *args: jax.vmap(total, (None, 0))(*args).sum())
    compiled = jax.jit(gradient).lower(image, points).compile()
    assert compiled(image, points)[:4, 0].tolist() == [0, 500, 500, 0]
    assert compiled.memory_analysis().temp_size_in_bytes < 50 * image.nbytes


def test_image_shared_by_shards_sums_their_gradients():
    mesh = make_mesh((8,), ("points",), axis_types=(jax.sharding.AxisType.Auto,))
    sharded = jax.shard_map(
        lambda *args: jax.lax.psum(total(*args), "points"),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec("points")),
        out_specs=PartitionSpec(),
    )
    gradient = jax.jit(jax.grad(sharded))(np.ones((2, 1)), np.full((8, 1), 0.25))
    assert gradient[:, 0].tolist() == [6, 2]


def test_gradient_exports_with_its_own_gradient():
    specs = jax.export.symbolic_args_specs([np.ones((2, 1), np.float32)] * 2, ["w, c", "n, 1"])
    exported = jax.export.export(jax.jit(jax.grad(total, argnums=1)))(*specs)
    image, points = np.float32([[1], [4], [9]]), np.float32([[1.5]])
    assert exported.vjp().call(image, points, np.ones_like(points))[0].tolist() == [[0], [-1], [1]]


@pytest.mark.parametrize("padding_mode", PADDING_MODES)
def test_no_points_need_no_pixels(padding_mode):
    result = grid_sample(np.ones((0, 4, 3)), np.ones((0, 2)), padding_mode=padding_mode)
    assert result.shape == (0, 3)


def test_image_without_pixels_is_all_zero_padding():
    assert grid_sample(np.ones((0, 4, 1)), [0, 0]).tolist() == [0]


def test_flat_index_passes_int32():
    @jax.jit
    def read(points):  # XLA computes only the pixels that are read
        rows = jax.lax.broadcasted_iota(jnp.int32, (60_000, 60_000, 1), 0)
        return grid_sample(rows, points, "nearest", units="pixels")

    compiled = read.lower(np.ones(2, np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1e6
    assert compiled(np.float32([5, 59_999])).tolist() == [59_999]


@pytest.mark.parametrize("spatial", [(2**16, 2**16), (2**29 + 1, 1)])
def test_image_beyond_the_limit_is_refused(spatial):
    with pytest.raises(ValueError, match="over the limit"):
        jax.eval_shape(grid_sample, jax.ShapeDtypeStruct((*spatial, 1), np.uint8), np.ones(2))


def test_a_skipped_nan_leaves_the_slopes_of_other_channels_alone():
    def second_channel(grid):
        return grid_sample([[1.0, 2.0], [np.nan, 5.0]], grid, units="pixels")[0, 1]

    assert jax.grad(second_channel)(jnp.zeros((1, 1))) == 3


@pytest.mark.parametrize(
    ("batch", "count"),
    [(3, 110_003), (101, 701)],  # an image at a time, in parts; groups. Neither divides evenly.
)
@pytest.mark.usefixtures("optimized")
def test_image_gradient_of_many_points_counts_each_once(batch, count):
    rng = np.random.default_rng(0)
    halves = rng.integers(-3, 12, (batch, count, 1))
    cotangent = rng.integers(-9, 9, (batch, count, 3)).astype(np.float32)
    expected = np.zeros((batch, 9, 3))
    for pixel in (halves // 2, (halves + 1) // 2):
        np.add.at(expected, (np.arange(batch)[:, None], pixel[..., 0] + 2), cotangent / 2)
    cotangent[halves[..., 0] == -2] = np.nan  # these have a weight of zero on the first pixel

    def gradient(points, cotangent):
        image = jnp.zeros((points.shape[0], 5, 3))
        return jax.vjp(lambda x: grid_sample(x, points, units="pixels"), image)[1](cotangent)[0]

    args = [np.float32(halves / 2), cotangent]
    specs = jax.export.symbolic_args_specs(args, ["b, n, 1", "b, n, 3"])
    for run in (jax.jit(gradient), jax.export.export(jax.jit(gradient))(*specs).call):
        np.testing.assert_array_equal(run(*args), expected[:, 2:7])


def test_gradient_exported_for_one_device_keeps_a_sharded_batch():
    args = np.ones((8, 40_000, 4), np.float32), np.ones((8, 9, 1), np.float32)
    exported = jax.export.export(jax.jit(jax.grad(total)))(*args)
    mesh = make_mesh((8,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    sharded = jax.device_put(args, jax.NamedSharding(mesh, PartitionSpec("batch")))
    assert "all-gather" not in jax.jit(exported.call).lower(*sharded).compile().as_text()


def test_pullback_transposes_to_the_op():
    image, points = np.float32([[[1], [4], [9]]]), np.float32([[[0.5], [1.25]]])
    result, pullback = jax.vjp(lambda x: grid_sample(x, points, units="pixels"), image)
    [again] = jax.linear_transpose(pullback, result)((image,))
    assert again.tolist() == [[[2.5], [5.25]]]


@pytest.mark.parametrize("channels", [33, 36])
def test_grid_gradient_sums_over_many_channels(channels):
    image = np.random.default_rng(0).integers(-9, 9, (3, channels)).astype(np.float32)
    slopes = jax.jit(jax.grad(total, argnums=1))(image, np.float32([[0.5], [1.25]]))
    assert slopes[:, 0].tolist() == np.diff(image.sum(1)).tolist()


def test_only_a_point_without_weight_hides_a_nan_cotangent():
    points = np.float32([[-1], [0.5]])  # the first has a slope, the second has none
    _, pullback = jax.vjp(lambda x: grid_sample([[2.0], [2.0]], x, units="pixels"), points)
    np.testing.assert_array_equal(*pullback(np.full((2, 1), np.nan, np.float32)), [[0], [np.nan]])


def test_a_small_cotangent_keeps_the_slopes_of_a_huge_image_finite():
    def value(x):
        return grid_sample(np.full((512, 1), 2.0**123, np.float32), x).sum() * 2.0**-40

    assert jax.grad(value)(np.float32([[0.3]])) == 0


def test_gradient_of_a_batch_without_points():
    image, points = np.ones((3, 4, 2), np.float32), np.ones((3, 0, 1), np.float32)
    in_image, in_points = jax.grad(total, (0, 1))(image, points)
    assert (in_image.tolist(), in_points.shape) == ((0 * image).tolist(), points.shape)


@pytest.mark.once
def test_a_cotangent_shared_by_a_vmap_still_takes_the_points_in_parts():
    image, points = np.ones((8, 9, 32), np.float32), np.ones((8, 2**17, 1), np.float32)
    compiled = jax.jit(jax.vmap(jax.grad(total))).lower(image, points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * points.nbytes
