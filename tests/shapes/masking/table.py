"""Calls that reach each masking rule. A row's function gets a generator, to draw its parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.lax import linalg

KEY = jax.random.key(7)
ONE_DEVICE = jax.device_put(0, jax.devices()[0]).sharding


class Row(NamedTuple):
    make: object
    specs: tuple
    gradient: bool


ROWS = {}


def drawn(name, *specs, gradient=True):
    """A row whose parameters are random."""
    return lambda make: ROWS.setdefault(name, Row(make, specs, gradient))


def row(name, fn, *specs, gradient=True):
    drawn(name, *specs, gradient=gradient)(lambda rng: fn)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def some_axes(rng, rank):
    return tuple(np.flatnonzero(rng.random(rank) < 0.5).tolist()) or (int(rng.integers(rank)),)


# Elementwise

UNARY = """
    abs acos acosh asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf
    erf_inv erfc exp exp2 expm1 floor is_finite lgamma log log1p logistic neg round rsqrt sign sin
    sinh sqrt square tan tanh stop_gradient optimization_barrier
    acospi asinpi atanpi cospi exp2m1 log2 log2p1 one_minus_square sinpi tanpi
""".split()
BINARY = "add atan2 div eq ge gt le lt max min mul ne nextafter pow rem sub atan2pi".split()
ON_INTEGERS = """
    bitwise_and bitwise_or bitwise_xor div rem mulhi shift_left shift_right_arithmetic
    shift_right_logical
""".split()


def each(names, *args):
    return [getattr(lax, name)(*args) for name in names if hasattr(lax, name)]


row("unary", lambda x: each(UNARY, jnp.tanh(x)), "n, m", gradient=False)
row("binary", lambda x, y: each(BINARY, x, y), "n, m", "n, 1", gradient=False)
row(
    "integers",
    lambda x, y: each(ON_INTEGERS, x, y) + each(["clz", "population_count", "bitwise_not"], x),
    "int32:n, m",
    "int32:n, m",
)
row(
    "complex",
    lambda z, x: (z.real, z.imag, z.conj() * lax.complex(x, x), abs(z).sum()),
    "complex64:n",
    "n",
)
row(
    "conversions",
    lambda x: (x.astype(jnp.int8), x.view(jnp.int32), lax.reduce_precision(x, 5, 3), x**3),
    "n, 2",
)
row("bytes", lambda x: lax.bitcast_convert_type(x, jnp.uint8).sum(0), "n, m", gradient=False)
row("choices", lambda x, y: (jnp.where(x > y, x, y), lax.clamp(-1.0, x, abs(y))), "n, m", "n, m")
row("placement", lambda x: lax.with_sharding_constraint(x, ONE_DEVICE).mean(0), "n, m")
row("copies", lambda x: (jnp.array(x), jax.device_put(x), checkpoint_name(x, "x")), "n, m")
row(
    "special",
    lambda a, x: (
        [
            fn(abs(a) + 1, abs(x) + 2)
            for fn in (lax.igamma, lax.igammac, lax.igamma_grad_a, lax.zeta)
        ]
        + [lax.betainc(abs(a) + 1, abs(a) + 2, lax.logistic(x)), lax.polygamma(1.0, abs(x) + 1)]
    ),
    "n",
    "n",
    gradient=False,
)
row("sizes", lambda x: x * (x.shape[0] // 2) + x.shape[1] % 3 - jnp.asarray(x.size) / 4, "n, m")
row("iota", lambda x: x + jnp.eye(*x.shape) + jnp.arange(x.shape[1]), "n, m")
row("empty", lambda x: lax.empty(x.shape, x.dtype).at[:].set(x), "n, m")
row("powers", lambda x: jnp.polyval(jnp.arange(3.0), x) + jnp.ldexp(x, 2), "n", gradient=False)

# Reductions

for name in ("sum", "max", "min", "mean", "var"):
    drawn(name, "n, 3, m")(
        lambda rng, name=name: lambda x, axes=some_axes(rng, 3): getattr(jnp, name)(x, axes)  # noqa: B008
    )
row("prod", lambda x: (x.prod(0), jnp.round(2 * x).prod(1), x.prod()), "n, m")
row("cumprod", lambda x: (lax.cumprod(x, 1), lax.cumlogsumexp(x, 0, reverse=True)), "n, m")
row("logical", lambda x: (x.all(0), x.any(1), x.all(), x.max(0), x.min(1)), "bool:n, m")
row(
    "bitwise",
    lambda x: (
        [fn(x, (0,)) for fn in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
        + [x.max(), x.min(), x.astype(jnp.uint8).min(0)]
    ),
    "int32:n, m",
)
row("argmax", lambda x: (x.argmax(0), x.argmin(1), x.argmax(), (x - jnp.inf).argmax(0)), "n, m")
row("narrow floats", lambda x: (x.max(0), x.min(1)), "float8_e4m3fn:n, m")
row("logsumexp", lambda x: jax.nn.logsumexp(x - 3, 0) + jax.nn.softmax(x).sum(0), "n, m")
row(
    "reduce",
    lambda x, y: lax.reduce((x, y), (0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0,)),
    "n, m",
    "n, m",
    gradient=False,
)
row("cumsum", lambda x: (lax.cumsum(x, 0), lax.cumsum(x, 1, reverse=True)), "n, m")
row(
    "cumulative",
    lambda x: [
        fn(x, 1, reverse)
        for fn in (lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
        for reverse in (False, True)
    ],
    "n, m",
    gradient=False,
)
row("dot", lambda x, y: (x @ y, jnp.einsum("bnm,bmk->k", x, y)), "2, n, m", "2, m, k")
row("attention", lambda x: jax.nn.dot_product_attention(x, x, x, is_causal=True), "n, m, 2, 4")
row(
    "ragged dot",
    lambda x, w: lax.ragged_dot(x, w, jnp.array([1, x.shape[0] - 1], jnp.int32)),
    "n, m",
    "2, m, 3",
    gradient=False,
)
row("sort", lambda x: (jnp.sort(x, 0), jnp.argsort(x.round(), 1, descending=True)), "n, m")
row("sort by keys", lambda i, x: lax.sort((i, x), num_keys=2), "int32:n", "n", gradient=False)
row("sort NaN", lambda x: jnp.sort(jnp.log(x)), "n", gradient=False)
row("top k", lambda x: (lax.top_k(x, 2), lax.top_k(x, x.shape[1] // 2 + 1)), "n, m + 1")
row("top k of ties", lambda i: lax.top_k(jnp.where(i > 6, 1.0, -jnp.inf), 2), "int32:n + 1")
row(
    "approximate top k",
    lambda x: (lax.approx_max_k(x, 2), lax.approx_min_k(x, 2, 0)),
    "n + 1, m + 1",
    gradient=False,
)
row("median", lambda x: jnp.median(x, 0), "n, m")
row("search", lambda x, y: jnp.searchsorted(jnp.sort(x), y), "n", "m", gradient=False)
row("nonzero", lambda x: jnp.nonzero(x, size=4, fill_value=-1), "bool:n, m")

# Layout


@drawn("slice", "n, m, 3")
def _(rng):
    def bound():
        return pick(rng, None, None, 1, -1, 2, -3)

    index = tuple(slice(bound(), bound(), pick(rng, 1, 1, 2, -1, 3)) for _ in range(2))
    return lambda x: x[index]


row("slice by sizes", lambda x: (x[-1], x[x.shape[0] // 2 :, -1], x[:, x.shape[1] // 2]), "n, m")
row("slice a table", lambda x: x + jnp.arange(6.0)[: x.shape[0]], "n")
row("stride by a size", lambda x, y: lax.slice(x, (0,), x.shape, y.shape), "n", "m", gradient=False)
row("split", lambda x: (jnp.array_split(x, 3), jnp.split(x, 2, 1)), "n, 2*m")
row("concatenate", lambda x, y: jnp.concatenate([x[:1], x, y, x[:1], x]), "n, k", "m, k")
row("concatenate fixed", lambda x, y: jnp.concatenate([x, y], 1), "n, 2", "n, m")
row("stack", lambda x: jnp.unstack(jnp.stack([x, 2 * x], 1) + 1, axis=1), "n, m")
row("reverse", lambda x: (x[::-1], jnp.flip(x), jnp.roll(x, 2, 1)), "n, m, 2")
row("tile", lambda x: (jnp.tile(x, (2, 3)), jnp.tile(x[0], x.shape[0]), x.repeat(2, 0)), "n, 2")
row("squeeze", lambda x: (x[:, None].squeeze(1).T, jnp.broadcast_to(x, (2, *x.shape))), "n, m")


@drawn("pad", "n, m")
def _(rng):
    config = [(*rng.integers(-1, 3, 2).tolist(), int(rng.integers(3))) for _ in range(2)]
    return lambda x: lax.pad(x, x[0, 0] + 1, config)


row(
    "pad by sizes",
    lambda x: (
        jnp.pad(x, ((x.shape[1], 0), (0, -x.shape[1] % 4))),
        lax.pad(x, 2.0, [(3 - x.shape[0], x.shape[0], 0), (0, 1, x.shape[0] - 1)]),
    ),
    "n, m",
    gradient=False,
)
row("pad modes", lambda x: [jnp.pad(x, 2, mode) for mode in ("edge", "wrap", "reflect")], "n, m")


@drawn("reshape", "n, 2, m, 3")
def _(rng):
    order, cuts = rng.permutation(4), sorted({*rng.integers(5, size=2).tolist(), 0, 4})

    def reshape(x):
        sizes = [x.shape[i] for i in order]
        return x.reshape([np.prod([1, *sizes[a:b]]) for a, b in zip(cuts, cuts[1:], strict=False)])  # noqa: RUF007

    return reshape


row("merge and split", lambda x: jnp.sin(x.reshape(-1, 3)).reshape(x.shape), "n, m, 3")
row("patches", lambda x: x.reshape(x.shape[0] // 2, 2, -1, 2).swapaxes(1, 2).ravel(), "2*n, 2*m")
row("reshape in an order", lambda x: lax.reshape(x, (x.size,), (1, 0)), "n, m")

# Indexing

for mode in ("clip", "fill"):
    row(
        f"gather, {mode}",
        lambda x, i, mode=mode: (
            x.at[i].get(mode=mode, fill_value=5),
            x.at[:, i].get(mode=mode, fill_value=5),
            x.at[i, i[::-1]].get(mode=mode, fill_value=5),
        ),
        "n, m",
        "int32:k",
    )
row("gather", lambda x, i: (x[i], x[1:, i]), "n, m", "int32:k, 2", gradient=False)
row("narrow indices", lambda x, i: (x[i], x.at[i].add(1)), "n", "uint8:k", gradient=False)
row("gather rows", lambda x, i: jnp.take_along_axis(x, i, 1, mode="clip"), "n, m", "int32:n, k")
row(
    "gather windows",
    lambda x, i: jax.vmap(lambda at: lax.dynamic_slice(x, (at,), (x.shape[0] // 2 + 1,)))(i),
    "n",
    "int32:k",
)
row(
    "dynamic slice",
    lambda x, i: lax.dynamic_slice(x, i, (1, (x.shape[1] + 1) // 2)),
    "n, m",
    "int32:2",
)
row("dynamic update", lambda x, y, i: lax.dynamic_update_slice(x, y, i), "n, m", "k, 1", "int32:2")


@drawn("scatter", "n, m", "int32:k", "k, m", gradient=False)
def _(rng):
    mode = pick(rng, "clip", "drop")
    names = ("add", "subtract", "multiply", "min", "max")
    return lambda x, i, y: [getattr(x.at[i], name)(y, mode=mode) for name in names]


row("scatter set", lambda x, y: x.at[2 * jnp.arange(y.shape[0])].set(y), "n, m", "k, m")
row("scatter windows", lambda x: (x.at[1:].set(2 * x[:-1]), x.at[:-1, 0].add(x[1:, -1])), "n, m")
row(
    "scatter apply", lambda x, i: x.at[i, 1:].apply(jnp.negative), "n, m", "int32:k", gradient=False
)
row("scatter everything", lambda x, y: x.at[:].add(y), "n, m", "m")
row("scatter rows", jax.vmap(lambda x, i: x.at[i].add(x[0])), "n, m", "int32:n, k")
row("segments", lambda x, i, y: jax.ops.segment_sum(x, i, y.shape[0]), "k, 2", "int32:k", "n")

# Windows


@drawn("conv", "n, 2, m, k", "3, 2, 3, 2")
def _(rng):
    strides, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(2))
    padding = pick(rng, "SAME", "SAME", "SAME_LOWER", "VALID", ((2, 1), (0, 3)))
    return lambda x, w: lax.conv_general_dilated(x, w, strides, padding, rhs_dilation=dilation)


@drawn("transposed conv", "2, n, m", "3, m, 2")
def _(rng):
    stride, padding = int(rng.integers(1, 4)), pick(rng, "SAME", "VALID")
    return lambda x, w: lax.conv_transpose(x, w, (stride,), padding)


row("strided conv", lambda x, w: lax.conv(x, w, (2, 2), "SAME"), "n, 2, m, k", "3, 2, 3, 3")
row(
    "depthwise conv",
    lambda x, w: lax.conv_general_dilated(x, w, (2,), "SAME", feature_group_count=2),
    "n, 2, m",
    "4, 1, 3",
)
row(
    "conv padded by sizes",
    lambda x, w: lax.conv_general_dilated(x, w, (2,), [(x.shape[2] % 3, 2)], (2,)),
    "1, 2, n",
    "3, 2, 2",
)
row(
    "infinity in a convolution of fixed size",
    lambda x, y: lax.conv(x.at[-1].set(-jnp.inf)[None, None], y[None, None] ** 2, (1,), "VALID")[
        ..., 0
    ],
    "n + 1",
    "n",
    gradient=False,
)
row("convolve", lambda x, y: (jnp.convolve(x, y), jnp.correlate(x, y, "same")), "n + m", "m")
row(
    "convolve infinity",
    lambda x, y: jnp.isfinite(jnp.convolve(x.at[-1].set(jnp.inf), y, "valid")),
    "n + m",
    "m",
    gradient=False,
)

for name, initial in [("add", 0.0), ("max", -np.inf), ("min", np.inf)]:

    @drawn(f"pool, {name}", "n, m, k")
    def _(rng, combine=getattr(lax, name), initial=initial):  # noqa: B008
        window, strides = ((1, *rng.integers(1, 4, 2).tolist()) for _ in range(2))
        padding = pick(rng, "SAME", "SAME", "VALID")
        return lambda x: lax.reduce_window(x, initial, combine, window, strides, padding)

    row(
        f"global pool, {name}",
        lambda x, combine=getattr(lax, name), initial=initial: lax.reduce_window(  # noqa: B008
            x, initial, combine, (1, *x.shape[1:]), (1, *x.shape[1:]), "VALID"
        ),
        "2, n, m",
    )
row(
    "dilated pool",
    lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 3), (2, 1), [(1, 2), (2, 2)], (2, 1), (1, 2)),
    "n, m",
)
row(
    "pool by a function",
    lambda x: lax.reduce_window(x, 1.0, lambda a, b: a * b, (3,), (2,), "SAME"),
    "n",
    gradient=False,
)
row(
    "tangent of a pool",
    lambda x, y: jax.jvp(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "SAME"), [x], [y]
    ),
    "n",
    "n",
    gradient=False,
)
row("image resize", lambda x: jax.image.resize(x, (4, 2 * x.shape[1]), "linear"), "n, m")

# Random

row("bits", lambda x: [jax.random.bits(KEY, x.shape, t) for t in ("uint8", "uint32")], "n, 2, m, 3")
row("dropout", lambda x: jnp.where(jax.random.bernoulli(KEY, 0.5, x.shape), x, 0), "2, n, m")
row(
    "distributions",
    lambda x: (
        jax.random.normal(KEY, x.shape),
        jax.random.randint(KEY, x.shape, 0, x.shape[0]),
        jax.random.categorical(KEY, x),
    ),
    "n, m",
)
row(
    "rejection",
    lambda x: (jax.random.gamma(KEY, abs(x) + 1), jax.random.poisson(KEY, 9 * abs(x))),
    "2, n",
    gradient=False,
)
row(
    "keys",
    lambda i: (
        keys := jax.random.split(KEY, (2, i.shape[0])),
        jax.vmap(jax.random.uniform)(jax.vmap(jax.random.fold_in)(keys[1, ::-1], i)),
        jax.random.wrap_key_data(jax.random.key_data(jax.vmap(jax.random.key)(i))),
        jax.random.clone(keys.ravel()),
    ),
    "int32:n",
)
row("stateful draw", lambda x: lax.rng_uniform(1.0, 2.0, x.shape).sum() >= x.size, "n, m")

# Linear algebra


def positive(x):
    return x @ x.mT + 4 * jnp.eye(x.shape[-1])


row("cholesky", lambda x: jnp.linalg.cholesky(positive(x)), "k, n, n")
row("solve", lambda x, b: jnp.linalg.solve(positive(x), b), "n, n", "n, m")
row("lu", lambda x: linalg.lu(x), "2, n, m", gradient=False)
row(
    "permutation",
    lambda x: linalg.lu_pivots_to_permutation(linalg.lu(x)[1], x.shape[0]),
    "n, m",
    gradient=False,
)
row("determinant", lambda x: tuple(jnp.linalg.slogdet(x)), "n, n", gradient=False)
row("qr", lambda x: (linalg.qr(x), linalg.qr(x, full_matrices=False)), "n, m", gradient=False)
row("qr with pivots", lambda x: linalg.qr(x, pivoting=True), "n, m", gradient=False)
row(
    "reflections",
    lambda x, t: (linalg.householder_product(x, t), linalg.ormqr(x, t, x)),
    "n + m, m",
    "m",
    gradient=False,
)
row(
    "reductions of a matrix",
    lambda x: (linalg.hessenberg(x), linalg.tridiagonal(x), linalg.tridiagonal(x, lower=False)),
    "n + 1, n + 1",
    gradient=False,
)
row(
    "updates",
    lambda x, w: (
        jnp.triu(linalg.cholesky_update(jnp.linalg.cholesky(positive(x)).T, w)),
        linalg.symmetric_product(x, x, symmetrize_output=True),
    ),
    "n, n",
    "n",
    gradient=False,
)
row(
    "tridiagonal solve",
    lambda d, b: linalg.tridiagonal_solve(d[0], d[1] + 9, d[2], b),
    "3, n",
    "n, m",
    gradient=False,
)
row("singular values", lambda x: jnp.linalg.svd(x, compute_uv=False), "n, m", gradient=False)
row(
    "spectra of a batch",
    lambda x: (linalg.eigh(x), linalg.svd(x), linalg.eig(x)[0], linalg.schur(x)),
    "n, 3, 3",
    gradient=False,
)
row("fft", lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2), "n, m, 8")

# Control flow


def cell(carry, x):
    return (new := jnp.tanh(carry * x + x.mean())), new.sum()


@drawn("scan", "n, m")
def _(rng):
    options = {"reverse": pick(rng, False, True), "unroll": pick(rng, 1, 1, 2)}
    return lambda x: lax.scan(cell, x[0], x, **options)


row("reversed scan", lambda x: lax.scan(cell, x[0], x, reverse=True), "n, m")
row("scan of fixed length", lambda x: lax.scan(cell, x[0], x), "3, m")
row("scan of a size", lambda x: lax.scan(lambda c, _: (c + 1, c), 0.0, length=x.shape[0]), "n")
row("nested scans", lambda x: lax.scan(lambda c, y: lax.scan(cell, c, y), x[0, 0], x), "n, m, 2")
row("fori", lambda x: lax.fori_loop(0, x.shape[0], lambda i, c: c * x[i], 1.0), "n", gradient=False)


def halve(x):
    return lax.while_loop(lambda c: ~(abs(c).max() < 0.1), lambda c: c / 2, x)


row("while", halve, "n, m", gradient=False)
row("mapped while", jax.vmap(halve), "n, m", gradient=False)  # It would never end on NaN.
row("while in a scan", lambda x: lax.map(halve, x), "n, 2", gradient=False)
row("cond", lambda x: lax.cond(x.sum() > 0, lambda: x[::-1], lambda: x - x.mean()), "n, m")
row(
    "platforms",
    lambda x: lax.platform_dependent(x, tpu=jnp.sum, cpu=jnp.mean, default=jnp.max),
    "n",
)
row("checkpoint", lambda x: jax.checkpoint(lambda x: jnp.sin(x).mean(0) * x)(x), "n, m")
row("custom jvp", lambda x: jax.nn.relu(x).mean(0), "n, m")
row("composite", lax.composite(lambda x: x - x.mean(), "test.centre"), "n", gradient=False)
row("custom vmap", jax.custom_batching.sequential_vmap(lambda x: x.mean()), "n", gradient=False)


@jax.custom_vjp
def centre_the_gradient(x):
    return jnp.sin(x)


centre_the_gradient.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (x * (g - g.mean()),))
row("custom vjp", centre_the_gradient, "n, m")
