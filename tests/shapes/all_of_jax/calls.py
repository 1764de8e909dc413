"""A call for each public array function of JAX, on arrays whose sizes are `n` and `m`."""

import importlib
import inspect
import pkgutil
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy
import numpy as np
from jax import lax

MODULES = "numpy numpy.linalg numpy.fft lax lax.linalg nn nn.initializers random image".split()
MODULES += [m.name[4:] for m in pkgutil.walk_packages(jax.scipy.__path__, "jax.scipy.")]
PUBLIC = {
    f"{module}.{name}": value
    for module in MODULES
    for name, value in vars(importlib.import_module(f"jax.{module}")).items()
    if name[0] != "_" and callable(value) and not inspect.isclass(value)
    if type(value).__module__ not in ("typing", "types")
}


class Call(NamedTuple):
    """`specs` are as in tests/shapes/masking. `has_fft` gives it upper bounds."""

    fn: Any
    specs: tuple[str, ...]
    has_fft: bool


CALLS: dict[str, Call] = {}
LEFT_OUT: dict[str, str] = {}
M, V, W, SQUARE = "n, m", "n", "m", "n, n"
INTS, INDICES, FLAGS, COMPLEX = "int32: n, m", "int32: n", "bool: n, m", "complex64: n, m"
KEY = partial(jax.random.key, 0)


def each(module, names, call, *specs, has_fft=False):
    """`call` takes the function and then the arrays. A name that this JAX lacks is passed over."""
    for name in (f"{module}.{name}" for name in names.split()):
        assert name not in CALLS, name
        if name in PUBLIC:
            CALLS[name] = Call(partial(call, PUBLIC[name]), specs, has_fft)


def leave_out(reason, module, names):
    LEFT_OUT.update({f"{module}.{name}": reason for name in names.split()})


def plain(f, *arrays):
    return f(*arrays)


def positive(f, *arrays):
    return f(*(0.3 + abs(x) for x in arrays))


def unit(f, *arrays):
    return f(*map(jax.nn.sigmoid, arrays))


def along_both(f, x):
    return f(x), f(x, axis=0), f(x, axis=1)


def definite(x):
    return x @ x.T / len(x) + 2 * jnp.eye(len(x))


def of_definite(f, x, *others):
    return f(definite(x), *others)


def of_length(f, x):
    return f(len(x))


def of_shape(f, x):
    return f(x.shape)


def across_rows(call):
    return lambda f, x: jax.vmap(partial(call, f), axis_name="i")(x)


numpy = partial(each, "numpy")
numpy("""
    abs absolute arcsinh arctan around array asarray asinh atan atleast_1d atleast_2d atleast_3d
    cbrt ceil copy cos cosh deg2rad degrees diag diagflat diagonal diff ediff1d exp exp2 expm1 fabs
    flip fliplr flipud floor frexp i0 iscomplex iscomplexobj isfinite isinf isnan isneginf isposinf
    isreal isrealobj isscalar iterable matrix_transpose modf nan_to_num ndim negative ones_like
    positive rad2deg radians ravel reciprocal rint rot90 round shape sign signbit sin sinc sinh size
    sort_complex spacing square squeeze tan tanh trace transpose trapezoid tril triu trunc
    zeros_like cov corrcoef gradient histogram histogram_bin_edges unwrap
""", plain, M)  # fmt: skip
numpy("acos arccos arcsin arctanh asin atanh log log10 log1p log2 sqrt", unit, M)
numpy("acosh arccosh", lambda f, x: f(1 + abs(x)), M)
numpy("angle conj conjugate imag real", plain, COMPLEX)
numpy("""
    add allclose arctan2 array_equal array_equiv atan2 copysign divide divmod equal floor_divide
    fmax fmin fmod greater greater_equal heaviside hypot isclose less less_equal logaddexp
    logaddexp2 maximum minimum mod multiply nextafter not_equal remainder subtract true_divide
    broadcast_arrays append inner vdot vecdot kron outer isin
""", plain, M, M)  # fmt: skip
numpy("float_power pow power", positive, M, M)
numpy("bitwise_and bitwise_or bitwise_xor gcd lcm", plain, INTS, INTS)
numpy(
    "bitwise_left_shift bitwise_right_shift left_shift right_shift",
    *(lambda f, x, y: f(x, abs(y)), INTS, INTS),
)
numpy("bitwise_count bitwise_invert bitwise_not invert", plain, INTS)
numpy("logical_and logical_or logical_xor", plain, FLAGS, FLAGS)
numpy("logical_not", plain, FLAGS)
numpy("all any count_nonzero packbits", along_both, FLAGS)
numpy("unpackbits", along_both, "uint8: n, m")
numpy("""
    amax amin argmax argmin argsort average cumprod cumsum max mean median min minmax nanargmax
    nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd nansum nanvar prod
    ptp sort std sum var
""", along_both, M)  # fmt: skip
numpy("cumulative_prod cumulative_sum", lambda f, x: f(x, axis=0, include_initial=True), M)
numpy("percentile nanpercentile quantile nanquantile", lambda f, x: f(x, 0.3, 0), M)
numpy("arange bartlett blackman eye hamming hanning identity tri diag_indices", of_length, V)
numpy("tril_indices triu_indices", of_length, V)
numpy("diag_indices_from tril_indices_from triu_indices_from", plain, SQUARE)
numpy("mask_indices", lambda f, x: f(len(x), jnp.triu, size=len(x)), V)
numpy("kaiser", lambda f, x: f(len(x), 2.0), V)
numpy("indices ones zeros", of_shape, M)
numpy("empty", lambda f, x: f(x.shape).shape, M)
numpy("empty_like", lambda f, x: f(x).shape, M)
numpy("full", lambda f, x: f(x.shape, 2.0), M)
numpy("linspace logspace geomspace", lambda f, x: f(1.0, 2.0, len(x)), V)
numpy("full_like repeat tile roll array_split", lambda f, x: f(x, 2), M)
numpy("expand_dims rollaxis delete", lambda f, x: f(x, 1), M)
numpy("argpartition partition", lambda f, x: f(x, 0), M)
numpy("top_k", lambda f, x: f(x, 1), M)
numpy("moveaxis swapaxes", lambda f, x: f(x, 0, 1), M)
numpy("permute_dims", lambda f, x: f(x, (1, 0)), M)
numpy("reshape resize", lambda f, x: f(x, x.shape[::-1]), M)
numpy("broadcast_to", lambda f, x: f(x, (2, *x.shape)), M)
numpy("broadcast_shapes", lambda f, x: f(x.shape, (2, 1, 1)), M)
numpy("astype", lambda f, x: f(3 * x, np.int32), M)
numpy("clip", lambda f, x: f(x, -0.5, 0.5), M)
numpy("pad", lambda f, x: [f(x, 2, mode) for mode in ("constant", "edge", "mean", "wrap")], M)
numpy(
    "block column_stack concat concatenate dstack hstack stack vstack",
    *(lambda f, x, y: f([x, y]), M, M),
)
numpy("split hsplit vsplit dsplit", lambda f, x: f(x, 2), "2*n, 2*m, 2*n")
numpy("lexsort", lambda f, x, y: f([x, y]), M, INTS)
numpy("unstack", plain, "2, n")
numpy("dot matmul", plain, M, "m, n")
numpy("matvec", plain, M, W)
numpy("vecmat", plain, V, M)
numpy("tensordot", plain, M, M)
numpy("cross", plain, "n, 3", "n, 3")
numpy("einsum", lambda f, x, y: f("ij,kj,k->i", x, x, y), M, V)
numpy("convolve correlate meshgrid polyadd polymul polysub polyval", plain, V, W)
numpy("polydiv", plain, V, "2")
numpy("poly polyder polyint vander", plain, V)
numpy("polyfit", lambda f, x, y: f(x + jnp.arange(len(x) * 1.0), y, 1), "n + 2", "n + 2")
numpy("roots", lambda f, x: jnp.sort(abs(f(x, strip_zeros=False))), V)
numpy("ldexp", plain, M, INTS)
numpy("apply_along_axis", lambda f, x: f(jnp.cumsum, 0, x), M)
numpy("apply_over_axes", lambda f, x: f(jnp.sum, x, [0, 1]), M)
numpy("fromfunction", lambda f, x: f(lambda i, j: i - j, x.shape), M)
numpy("frompyfunc", lambda f, x: f(jnp.add, 2, 1).reduce(x), M)
numpy("vectorize", lambda f, x: f(jnp.dot, signature="(k),(k)->()")(x, x), M)
numpy("argwhere flatnonzero nonzero", lambda f, x: f(x, size=x.size), FLAGS)
numpy(
    "unique unique_all unique_counts unique_inverse unique_values",
    *(lambda f, x: f(x, size=len(x)), INDICES),
)
numpy(
    "intersect1d setdiff1d setxor1d union1d",
    *(lambda f, x, y: f(x, y, size=len(x)), INDICES, "int32: m"),
)
numpy("compress extract", lambda f, x: f(x > 0, x, size=len(x)), V)
numpy("bincount", lambda f, x: f(x, length=len(x)), INDICES)
numpy("digitize", lambda f, x, y: f(x, jnp.sort(y)), V, W)
numpy("searchsorted", lambda f, x, y: f(jnp.sort(x), y), V, W)
numpy("interp", lambda f, x, y: f(x, jnp.sort(y), y), V, W)
numpy("histogram2d", plain, V, V)
numpy("histogramdd", plain, "n, 2")
numpy("choose", lambda f, i, x: f(i, [x, -x], mode="clip"), INTS, M)
numpy("where", plain, FLAGS, M, M)
numpy("select", lambda f, x: f([x > 1, x > 0], [x, -x]), M)
numpy("piecewise", lambda f, x: f(x, [x > 0], [jnp.sin, jnp.cos]), M)
numpy("take", lambda f, x, i: f(x, i, 1, mode="wrap"), M, INDICES)
numpy("take_along_axis", lambda f, x, i: f(x, i, 0, mode="clip"), M, INTS)
numpy("put", lambda f, x: f(x, jnp.arange(len(x)), 2.0, inplace=False), M)
numpy("put_along_axis", lambda f, x: f(x, x.argmax(0)[None], 2.0, 0, inplace=False), M)
numpy("place", lambda f, x, y: f(x, x > 0, y, inplace=False), M, V)
numpy("fill_diagonal", lambda f, x: f(x, 2.0, inplace=False), M)
numpy("insert", lambda f, x, y: f(x, 1, y), V, W)
numpy("ix_", plain, INDICES, "int32: m")
numpy("ravel_multi_index", lambda f, i: f((i, i), i.shape, mode="clip"), INTS)
numpy("unravel_index", lambda f, i: f(i, i.shape), INTS)

linalg = partial(each, "numpy.linalg")
linalg("cholesky cond det eigh eigvalsh inv slogdet", of_definite, SQUARE)
linalg("eig eigvals", of_definite, SQUARE)
linalg("""
    diagonal matrix_norm matrix_rank matrix_transpose norm pinv qr svd svdvals trace vector_norm
""", plain, M)  # fmt: skip
linalg("cross", plain, "n, 3", "n, 3")
linalg("lstsq", lambda f, x, y: f(x, y)[0], M, V)
linalg("matmul", plain, M, "m, n")
linalg("matrix_power", lambda f, x: f(x, 3), SQUARE)
linalg("multi_dot", lambda f, x: f([x, x.T, x]), M)
linalg("outer", plain, V, W)
linalg("solve tensorsolve", of_definite, SQUARE, V)
linalg("tensordot vecdot", plain, M, M)
linalg("tensorinv", lambda f, x: f(definite(x), 1), SQUARE)

fft = partial(each, "numpy.fft")
fft("fft fft2 fftn ifft ifft2 ifftn hfft irfft irfft2 irfftn", plain, COMPLEX, has_fft=True)
fft("rfft rfft2 rfftn ihfft", plain, M, has_fft=True)
fft("fftfreq rfftfreq", of_length, V)
fft("fftshift ifftshift", plain, M)

xla = partial(each, "lax")
xla("""
    abs asinh atan atanpi bessel_i0e bessel_i1e cbrt ceil cos cosh cospi cumlogsumexp cummax cummin
    cumprod cumsum erf erfc exp exp2 exp2m1 expm1 floor is_finite logistic neg one_minus_square
    optimization_barrier reciprocal round sign sin sinh sinpi sort square stage stop_gradient tan
    tanh tanpi dce_sink
""", plain, M)  # fmt: skip
xla("""
    acos acospi asin asinpi atanh digamma erf_inv lgamma log log1p log2 log2p1 rsqrt sqrt
""", unit, M)  # fmt: skip
xla("acosh", lambda f, x: f(1 + abs(x)), M)
xla("conj imag real", plain, COMPLEX)
xla("""
    add atan2 atan2pi complex div eq ge gt le lt max min mul ne nextafter rem sort_key_val sub
""", plain, M, M)  # fmt: skip
xla("igamma igamma_grad_a igammac pow random_gamma_grad", positive, M, M)
xla("zeta", lambda f, x, y: f(2 + abs(x), 1 + abs(y)), M, M)
xla("polygamma", lambda f, x: f(1.0, 1 + abs(x)), M)
xla("betainc", unit, M, M, M)
xla("clamp fma fmuladd", plain, M, M, M)
xla("polynomial", lambda f, x: f(x, [1.0, 2.0]), M)
xla("bitwise_and bitwise_or bitwise_xor mulhi", plain, INTS, INTS)
xla("shift_left shift_right_arithmetic shift_right_logical", plain, INTS, INTS)
xla("bitwise_not clz population_count", plain, INTS)
xla("approx_max_k approx_min_k top_k", lambda f, x: f(x, 1), M)
xla("argmax argmin", lambda f, x: f(x, 0, np.int32), M)
xla("associative_scan", lambda _, x: lax.associative_scan(jnp.add, x), M)
xla("batch_matmul", plain, "n, n, m", "n, m, 2")
xla("dot", plain, M, "m, n")
xla("dot_general", lambda f, x, y: f(x, y, (((0,), (0,)), ((), ()))), M, M)
xla("scaled_dot", plain, "2, n, m", "2, m, n")
xla("ragged_dot", lambda f, x, y: f(x, y, jnp.array([1, len(x) - 1])), M, "2, m, 3")
xla(
    "ragged_dot_general",
    lambda f, x, y: f(
        x,
        y,
        jnp.array([1, len(x) - 1]),
        lax.RaggedDotDimensionNumbers((([1], [1]), ([], [])), [0], [0]),
    ),
    *(M, "2, m, 3"),
)
xla("bitcast_convert_type convert_element_type", lambda f, x: f(x, np.int32), M)
xla("broadcast", lambda f, x: f(x, x.shape), M)
xla("broadcast_in_dim", lambda f, x, y: f(x, y.shape, [0]), V, M)
xla("broadcast_like", plain, W, M)
xla("broadcast_shapes", lambda f, x: f(x.shape, (2, 1, 1)), M)
xla("broadcast_to_rank integer_pow", lambda f, x: f(x, 3), M)
xla("broadcasted_iota", lambda f, x: f(np.int32, x.shape, 1), M)
xla("iota", lambda f, x: f(np.int32, len(x)), V)
xla("collapse index_in_dim dynamic_index_in_dim", lambda f, x: f(x, 0), M)
xla("concatenate", lambda f, x, y: f([x, y], 0), V, W)
xla("stack", lambda f, x, y: f([x, y]), M, M)
xla("unstack", plain, "2, n")
xla("split", lambda f, x: f(x, (1, len(x) - 1)), M)
xla("composite", lambda f, x: f(jnp.sin, "my.sine")(x), M)
xla("cond", lambda f, x: f(x.sum() > 0, jnp.sin, jnp.cos, x), M)
xla("switch", lambda f, x: f(x.argmax(), [jnp.sin, jnp.cos, jnp.tan], x), M)
xla("fori_loop", lambda f, x: f(0, len(x), lambda i, total: total + x[i], x[0]), M)
xla("while_loop", lambda f, x: f(lambda y: y.sum() < 9, lambda y: y + 1, x), M)
xla("scan", lambda f, x: f(lambda total, row: (total + row, total), x[0], x), M)
xla("map", lambda f, x: f(jnp.cumsum, x, batch_size=2), M)
xla("platform_dependent", lambda f, x: f(x, cpu=jnp.sin, default=jnp.sin), M)
xla("custom_linear_solve", lambda f, x: f(lambda y: 2 * y, x, lambda _, y: y / 2), M)
xla("custom_root", lambda f, x: f(lambda y: y - x, 0 * x, lambda *_: x, lambda _, y: y), M)
IMAGE, KERNEL = "2, 2, n, m", "2, 2, 3, 2"
xla("conv conv_general_dilated", lambda f, x, k: f(x, k, (2, 1), "SAME"), IMAGE, KERNEL)
xla("conv_transpose", lambda f, x, k: f(x, k, (2, 1), "SAME"), "2, n, m, 2", "3, 2, 2, 2")
xla(
    "conv_with_general_padding",
    *(lambda f, x, k: f(x, k, (1, 2), [(1, 1)] * 2, (2, 1), None), IMAGE, KERNEL),
)
xla("conv_general_dilated_patches", lambda f, x: f(x, (3, 2), (2, 1), "SAME"), IMAGE)
xla("conv_general_dilated_local", lambda f, x, k: f(x, k, (1,), "SAME", (3,)), "m, 2, n", "1, 6, n")
xla("reduce_window", lambda f, x: f(x, -np.inf, lax.max, (2, 3), (2, 1), "SAME"), M)
xla("dynamic_slice", lambda f, x: f(x, (1, 1), (len(x) // 2, 1)), M)
xla("dynamic_slice_in_dim", lambda f, x: f(x, 1, len(x) // 2), M)
xla("dynamic_update_slice", lambda f, x: f(x, -x[:1], (2, 0)), M)
xla("dynamic_update_slice_in_dim dynamic_update_index_in_dim", lambda f, x: f(x, -x[:1], 2, 0), M)
xla("block_slice", lambda f, x: f(x, (1, 2), (0, 0)), "n, 2*m")
xla("block_update", lambda f, x: f(x, -x[:1, :2], (0, 0)), "n, 2*m")
xla("slice", lambda f, x: f(x, (1, 0), x.shape, (1, 2)), M)
xla("slice_in_dim", lambda f, x: f(x, 1, None), M)
xla("empty", lambda f, x: f(x.shape, x.dtype).shape, M)
xla("full", lambda f, x: f(x.shape, 2.0), M)
xla("full_like", lambda f, x: f(x, 2.0), M)
xla("shape_as_value", of_shape, M)
xla("expand_dims rev reduce_max reduce_min reduce_prod reduce_sum", lambda f, x: f(x, (0,)), M)
xla("reduce_and reduce_or reduce_xor", lambda f, x: f(x, (0,)), INTS)
xla("reduce", lambda f, x: f(x, 0.0, lambda a, b: a + b, (0,)), M)
xla("reduce_precision", lambda f, x: f(x, 5, 3), M)
xla("squeeze", lambda f, x: f(x[None], (0,)), M)
xla("reshape", lambda f, x: f(x, x.shape[::-1]), M)
xla("transpose", lambda f, x: f(x, (1, 0)), M)
xla("tile", lambda f, x: f(x, (2, len(x))), M)
xla("pad", lambda f, x: f(x, 0.0, [(1, len(x), 1), (-1, 2, 0)]), M)
xla("select select_n", plain, FLAGS, M, M)
xla("fft", lambda f, x: f(x, lax.FftType.FFT, x.shape[1:]), COMPLEX, has_fft=True)
ROWS = lax.GatherDimensionNumbers((1,), (0,), (0,)), lax.ScatterDimensionNumbers((1,), (0,), (0,))
xla("gather", lambda f, x, i: f(x, i[:, None], ROWS[0], x[:1].shape, mode="clip"), M, INDICES)
xla("index_take", lambda f, x, i: f(x, (abs(i),), (0,)), M, INDICES)
xla(
    "scatter_add scatter_max scatter_min scatter_mul scatter_sub",
    *(lambda f, x, i: f(x, i[:, None], x, ROWS[1]), M, INDICES),
)
xla("scatter", lambda f, x: f(x, jnp.arange(len(x))[::-1, None] + 1, x, ROWS[1]), M)
xla(
    "scatter_apply",
    lambda f, x: f(x, jnp.arange(len(x))[:, None] + 1, jnp.sin, ROWS[1], update_shape=x.shape),
    M,
)
xla("rng_bit_generator", lambda f, x: f(jnp.zeros(4, np.uint32), x.shape), M)
xla("rng_uniform", lambda f, x: f(0.0, 1.0, x.shape) < 1.5, M)
xla(
    "with_sharding_constraint",
    lambda f, x: f(x, jax.device_put(0, jax.devices()[0]).sharding),
    M,
)
xla("all_gather pmax pmean pmin psum", across_rows(lambda f, x: f(x, "i")), M)
xla("axis_index axis_size", across_rows(lambda f, x: x + f("i")), M)
xla("all_to_all", across_rows(lambda f, x: f(x, "i", 0, 0)), SQUARE)
xla("psum_scatter", across_rows(lambda f, x: f(x, "i")), SQUARE)
xla("pswapaxes", across_rows(lambda f, x: f(x, "i", 0)), SQUARE)
xla("ppermute", across_rows(lambda f, x: f(x, "i", [(0, 1), (1, 0)])), "2, n")
xla("pshuffle", across_rows(lambda f, x: f(x, "i", [1, 0])), "2, n")

lapack = partial(each, "lax.linalg")
lapack("cholesky eig eigh qdwh schur hessenberg tridiagonal", of_definite, SQUARE)
lapack("lu qr svd", plain, M)
lapack("cholesky_update", lambda f, x, y: f(jnp.triu(definite(x)), y), SQUARE, V)
lapack("householder_product", plain, "n + m, m", W)
lapack("ormqr", plain, "n + m, m", W, "n + m, 2")
lapack("lu_pivots_to_permutation", lambda f, x: f(lax.linalg.lu(x)[1], len(x)), M)
lapack("symmetric_product", plain, M, SQUARE)
lapack("triangular_solve", of_definite, SQUARE, "m, n")
lapack("tridiagonal_solve", lambda f, x, y: f(x.at[0].set(0), 9 + x, x.at[-1].set(0), y), V, M)

nn = partial(each, "nn")
nn("""
    celu elu gelu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log_sigmoid
    log_softmax logmeanexp logsumexp mish relu relu6 selu sigmoid silu soft_sign softmax softplus
    sparse_plus sparse_sigmoid squareplus standardize swish tanh
""", plain, M)  # fmt: skip
nn("log1mexp", positive, M)
nn("glu", plain, "n, 2*m")
nn("one_hot", lambda f, i: f(i, len(i)), INDICES)
nn(
    "dot_product_attention",
    *(lambda f, q, k: f(q, k, k, is_causal=True, local_window_size=2), "n, 2, 4", "m, 2, 4"),
)
nn("scaled_dot_general", lambda f, x: f(x, x, (((2,), (2,)), ((0,), (0,)))), "2, n, m")
initializer = partial(each, "nn.initializers")
initializer("""
    glorot_normal glorot_uniform he_normal he_uniform kaiming_normal kaiming_uniform lecun_normal
    lecun_uniform normal orthogonal truncated_normal uniform xavier_normal xavier_uniform
""", lambda f, x: f()(KEY(), x.shape), M)  # fmt: skip
initializer("constant", lambda f, x: f(2.0)(KEY(), x.shape), M)
initializer("delta_orthogonal", lambda f, x: f()(KEY(), (3, *x.shape)), "n, n + m")
initializer("ones zeros", lambda f, x: f(KEY(), x.shape), M)
initializer("variance_scaling", lambda f, x: f(2.0, "fan_geo_avg", "normal")(KEY(), x.shape), M)

random = partial(each, "random")
random("""
    bernoulli bits cauchy exponential gumbel laplace logistic lognormal maxwell normal rademacher
    uniform
""", lambda f, x: f(KEY(), shape=x.shape), M)  # fmt: skip
random("""
    chisquare dirichlet gamma loggamma pareto poisson rayleigh wald
""", lambda f, x: f(KEY(), 0.5 + abs(x)), M)  # fmt: skip
random("beta f", lambda f, x: f(KEY(), 1 + abs(x), 2.0), M)
random("t generalized_normal", lambda f, x: f(KEY(), 2.5, x.shape), M)
random("geometric", lambda f, x: f(KEY(), jax.nn.sigmoid(x)), M)
random("binomial", lambda f, x: f(KEY(), 7.0, jax.nn.sigmoid(x)), M)
random("multinomial", lambda f, x: f(KEY(), 7.0, jax.nn.softmax(x)), M)
random(
    "double_sided_maxwell truncated_normal weibull_min", lambda f, x: f(KEY(), 1.0, 2.0, x.shape), M
)
random("triangular", lambda f, x: f(KEY(), x - 1, x, x + 2), M)
random("randint", lambda f, x: f(KEY(), x.shape, 0, len(x)), M)
random("categorical permutation", lambda f, x: f(KEY(), x), M)
random("choice", lambda f, x: [f(KEY(), x, (len(x) // 2,), flag) for flag in (True, False)], V)
random("ball orthogonal", lambda f, x: f(KEY(), len(x)), V)
random("multivariate_normal", lambda f, x, y: f(KEY(), y, definite(x)), SQUARE, V)
random("split", lambda f, x: f(KEY(), x.shape), M)
random("PRNGKey key", of_length, V)
random("fold_in", lambda f, x: f(KEY(), len(x)), V)
random("clone key_data", lambda f, x: f(jax.random.split(KEY(), len(x))), V)
random("wrap_key_data", plain, "uint32: n, 2")

each("image", "resize", lambda f, x: [f(x, (3, 2 * len(x)), k) for k in ("cubic", "nearest")], M)
each(
    "image",
    "scale_and_translate",
    *(lambda f, x: f(x, x.shape[::-1], (0, 1), jnp.full(2, 0.7), jnp.ones(2), "linear"), M),
)

each("scipy.cluster.vq", "vq", plain, "n, 3", "m, 3")
each("scipy.fft", "dct dctn idct idctn", plain, M, has_fft=True)
each("scipy.integrate", "trapezoid", plain, M)
scipy_linalg = partial(each, "scipy.linalg")
scipy_linalg(
    "cholesky det eigh expm hessenberg inv lu_factor polar schur sqrtm", of_definite, SQUARE
)
scipy_linalg("cho_factor", lambda f, x: f(definite(x))[0], SQUARE)
scipy_linalg("cho_solve", lambda f, x, y: f((definite(x), True), y), SQUARE, M)
scipy_linalg("lu_solve", lambda f, x, y: f(jax.scipy.linalg.lu_factor(definite(x)), y), SQUARE, M)
scipy_linalg("solve solve_triangular", of_definite, SQUARE, M)
scipy_linalg("lu qr svd", plain, M)
scipy_linalg("qr_multiply", plain, "n + m, m", "2, n + m")
scipy_linalg("block_diag", plain, M, SQUARE)
scipy_linalg("circulant companion fiedler fiedler_companion", plain, V)
scipy_linalg("hankel toeplitz", plain, V, W)
scipy_linalg("leslie", plain, "n + 1", V)
scipy_linalg("convolution_matrix", lambda f, x, y: f(x, len(y)), V, W)
scipy_linalg("dft hadamard helmert hilbert invhilbert invpascal pascal", of_length, V)
scipy_linalg("eigh_tridiagonal", lambda f, x, y: f(x, y, eigvals_only=True), "n + 1", V)
scipy_linalg("expm_frechet", plain, SQUARE, SQUARE)
scipy_linalg("funm", lambda f, x: f(definite(x), jnp.sin), SQUARE)
scipy_linalg("rsf2csf", lambda f, x: f(jnp.triu(x), x), SQUARE)
scipy_linalg(
    "solve_sylvester", lambda f, a, b, c: f(definite(a), definite(b), c), SQUARE, "m, m", M
)
each("scipy.ndimage", "map_coordinates", lambda f, x, y: f(x, [y, 2 * y], 1, "mirror"), M, V)
each(
    "scipy.optimize",
    "minimize",
    *(lambda f, x: f(lambda y: ((y - x) ** 2).sum(), 0 * x, method="BFGS").x, V),
)
signal = partial(each, "scipy.signal")
signal("convolve correlate", plain, V, W)
signal("convolve2d correlate2d", plain, "n + 1, m + 1", "2, 2")
signal("fftconvolve", plain, V, W, has_fft=True)
signal("detrend", plain, "m, n + 1")
signal("stft welch", lambda f, x: f(x, nperseg=4), "3*n + 1")
signal("csd", lambda f, x: f(x, x**2, nperseg=4), "3*n + 1")
signal("istft", lambda f, x: f(x), "complex64: 3, n + 1")
each("scipy.sparse.linalg", "bicgstab cg gmres", lambda f, x, y: f(definite(x), y)[0], SQUARE, V)
special = partial(each, "scipy.special")
special("""
    cosm1 dawsn erf erfc erfcx expit fresnel i0 i0e i1 i1e log_ndtr log_softmax logsumexp ndtr sici
    softmax
""", plain, M)  # fmt: skip
special("digamma entr exp1 expi factorial gamma gammaln gammasgn loggamma spence", positive, M)
special("erfcinv erfinv logit ndtri", unit, M)
special("ndtri_exp", lambda f, x: f(-abs(x)), M)
special("wofz", plain, COMPLEX)
special("""
    beta betaln boxcox boxcox1p comb gammainc gammaincc kl_div owens_t poch rel_entr xlog1py
    xlogy
""", positive, M, M)  # fmt: skip
special("gammainccinv gammaincinv", unit, M, M)
special("betainc betaincinv hyp1f1", unit, M, M, M)
special("hyp2f1", lambda f, x: f(0.5, 1.5, 2.5, jax.nn.sigmoid(x)), M)
special("zeta", lambda f, x: f(2 + abs(x), 1.5), M)
special("expn iv jn kn polygamma yn", lambda f, x: f(2, 0.5 + abs(x)), M)
special("multigammaln", lambda f, x: f(2 + abs(x), 2), M)
special("bernoulli", of_length, V)
special("bessel_jn", lambda f, x: f(2 + abs(x), v=2, n_iter=12), M)
special("sph_harm_y", lambda f, i, x: f(abs(i) % 3, 0 * i, abs(x), abs(x), n_max=2), INDICES, V)

each("scipy.stats", "rankdata sem", plain, M)
each("scipy.stats", "mode", plain, INTS)
DISTRIBUTION = "cdf isf logcdf logpdf logpmf logsf pdf pmf ppf sf"
for law, parameters in {
    **dict.fromkeys("cauchy expon gumbel_l gumbel_r laplace logistic norm uniform".split(), ()),
    **dict.fromkeys("chi2 gamma gennorm t vonmises".split(), (2.5,)),
    "beta": (2.5, 1.5),
    "pareto": (2.5, -1.0),
    "truncnorm": (-1.0, 2.0),
    "wrapcauchy": (0.5,),
}.items():
    each(f"scipy.stats.{law}", DISTRIBUTION, lambda f, x, p=parameters: f(jax.nn.sigmoid(x), *p), M)
for law, parameters in {
    "bernoulli": (0.3,),
    "betabinom": (9, 2.5, 1.5),
    "binom": (9, 0.3),
    "geom": (0.3,),
    "nbinom": (9, 0.3),
    "poisson": (2.5,),
}.items():
    each(f"scipy.stats.{law}", DISTRIBUTION, lambda f, i, p=parameters: f(i, *p), INTS)
each("scipy.stats.poisson", "entropy", positive, M)
each("scipy.stats.dirichlet", "logpdf pdf", lambda f, x, y: f(jax.nn.softmax(x, 0), 1 + y**2), M, V)
each(
    "scipy.stats.multinomial",
    "logpmf pmf",
    *(lambda f, i, x: f(abs(i), abs(i).sum(), jax.nn.softmax(x)), INDICES, V),
)
each(
    "scipy.stats.multivariate_normal",
    "logpdf pdf",
    *(lambda f, x, y: f(y, 0 * y[0], definite(x)), SQUARE, "m, n"),
)

NO_ARRAYS = "it neither takes nor makes an array"
leave_out(NO_ARRAYS, "numpy", """
    can_cast einsum_path get_printoptions isdtype issubdtype printoptions promote_types result_type
    set_printoptions
""")  # fmt: skip
leave_out(NO_ARRAYS, "lax", """
    after_all conv_dimension_numbers conv_general_permutations conv_general_shape_tuple
    conv_shape_tuple conv_transpose_shape_tuple create_token dtype nd_loop padtype_to_pads
    reduce_window_shape_tuple
""")  # fmt: skip
leave_out(NO_ARRAYS, "nn", "get_scaled_dot_general_config")
leave_out("it needs an accelerator's scaled or sparse formats", "lax", "dot_general_ext")
leave_out("it runs only on a GPU", "nn", "scaled_matmul")
leave_out(NO_ARRAYS, "random", "Key key_dtype key_impl")
leave_out("it takes no traced array", "numpy", """
    array_repr array_str from_dlpack frombuffer fromfile fromiter fromstring load save savez
    trim_zeros
""")  # fmt: skip
leave_out(
    "it runs only across devices",
    "lax",
    "pbroadcast pcast precv psend psum_scatter_start ragged_all_to_all",
)
