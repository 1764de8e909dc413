"""What runs under `jit`, and plain `jax.export` cannot do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from shape_poly import export, export_program
from tests.shapes.support import assert_as_jit, assert_close, normal, reloaded

QUERIES = np.array([[-1, 0], [0.3, np.nan]], np.float32)
TABLE = jnp.arange(16.0)


def running_sum(x):
    return lax.scan(lambda total, y: (total + y, total), 0.0, x, length=x.shape[0])


def search(x, **options):
    table = jnp.sort(jnp.round(x[1:]))
    return jnp.searchsorted(table, QUERIES, **options), jnp.searchsorted(table, x, **options)


ONE_PROGRAM = {
    "index": lambda x: (x[x.shape[0] - 1], x[-x.shape[0]], TABLE[x.shape[0]]),
    "update": lambda x: x.at[x.shape[0] // 2].set(3.0),
    "powers": lambda x: (x * x.shape[0] ** -0.5, x * x.shape[0] ** -1, x * x.shape[0] ** 2.0),
    "bits": lambda x: jnp.ones((abs(x.size - 5), x.size & 3, x.size >> 1, x.size << 1)),
    "scan": running_sum,
    "scan of nothing": lambda x: lax.scan(lambda c, _: (c + 1, c), 0, length=x.shape[0]),
    "wrap": lambda x: jnp.pad(x, (1, 7), "wrap"),
    "reflect": lambda x: jnp.pad(x, (3, -x.shape[0] % 8), "reflect"),
    "symmetric": lambda x: jnp.pad(x, (9, 4), "symmetric"),
    "array_split": lambda x: jnp.array_split(x, 3),
    "steps": lambda x: (x[1:][::2], x[2:][::-1], x[None, 1:, None][..., 1::3, :]),
    "searchsorted": search,
    "searchsorted right": functools.partial(search, side="right"),
    "sorting search": functools.partial(search, method="sort"),
    "interp": lambda x: jnp.interp(QUERIES[0], jnp.sort(x), x),
}
SEVERAL_CASES = {
    "convolve": lambda x: [jnp.convolve(x, TABLE[:3], mode) for mode in ("same", "full", "valid")],
    "correlate": lambda x: jnp.correlate(x, x[::2], "full"),
    "squeeze": lambda x: x[None].squeeze(),
    "linspace": lambda x: jnp.linspace(0, 1, x.shape[0]),
    "resize": lambda x: jnp.resize(x[1:], (2, 2)),
    "wrap of nothing": lambda x: jnp.pad(x[1:], 2, "wrap"),
}


@pytest.mark.parametrize("name", ONE_PROGRAM)
def test_one_program_does(name):
    fn = ONE_PROGRAM[name]
    loaded = reloaded(export(fn, "n")(normal(13)))
    for n in (1, 2, 8):
        assert_close(loaded.call(normal(n)), jax.jit(fn)(normal(n)))


@pytest.mark.parametrize("name", SEVERAL_CASES)
def test_a_few_cases_do(name):
    fn = SEVERAL_CASES[name]
    assert_as_jit(export_program(fn, "n")(normal(13)), fn, *map(normal, (1, 2, 8)))


def test_a_sorting_search_refuses_more_elements_than_int32_can_rank():
    program = export_program(lambda x: jnp.searchsorted(x, x, method="sort"), "n")(normal(3))
    assert len(program.cases) == 1
    assert program.accepts(jax.ShapeDtypeStruct((2**30 - 1,), np.float32))
    assert not program.accepts(jax.ShapeDtypeStruct((2**30,), np.float32))


@pytest.mark.parametrize("name", ["index", "scan", "wrap", "reflect", "steps", "interp"])
def test_their_gradients(name):
    gradient = jax.grad(
        lambda x: sum(jnp.sin(y).sum() for y in jax.tree.leaves(ONE_PROGRAM[name](x)))
    )
    assert_as_jit(export_program(gradient, "n")(normal(13)), gradient, normal(2), normal(8))


def test_a_scan_of_the_wrong_length_is_refused():
    def fn(x, y):
        return lax.scan(lambda c, _: (c, c), 0, x, length=y.shape[0])[1]

    program = export_program(fn, "m", "n")(normal(3), normal(3))
    assert_as_jit(program, fn, (normal(2), normal(2)), (normal(2), normal(3)))


@pytest.mark.parametrize("reduce", [lax.max, lax.min])
def test_the_gradient_of_a_padded_pooling_on_a_tpu(reduce):
    start = -np.inf if reduce is lax.max else np.inf
    gradient = jax.grad(
        lambda x: jnp.sin(lax.reduce_window(x, start, reduce, (3,), (2,), "SAME")).sum()
    )
    exported = export(gradient, "n", platforms=["tpu"])(normal(4))
    anywhere = (jax.export.DisabledSafetyCheck.platform(),)
    on_this_cpu = type(exported)(**vars(exported) | {"disabled_safety_checks": anywhere})
    for n in (1, 6, 7):
        assert_close(on_this_cpu.call(normal(n)), gradient(normal(n)))


def test_einsum_checks_its_labels():
    trace = functools.partial(jnp.einsum, "ii")
    program = export_program(trace, "h, w")(normal(3, 3))
    assert_as_jit(program, trace, normal(2, 2), normal(2, 3), normal(1, 3))
    assert not program.accepts(normal(2, 3))
    product = lambda x: jnp.einsum("bi,i", x, TABLE[:5])  # noqa: E731
    assert_as_jit(
        export_program(product, "b, n")(normal(2, 5)), product, normal(3, 5), normal(3, 4)
    )


def test_jax_keeps_its_own_fallbacks():
    def fn(x):
        total = lax.fori_loop(0, x.shape[0], lambda i, total: total + x[i], jnp.zeros(x.shape[1]))
        return lax.top_k(x.ravel(), 1)[0], total

    assert_close(export(fn, "h, w")(normal(2, 2)).call(normal(3, 4)), jax.jit(fn)(normal(3, 4)))


@pytest.mark.parametrize(
    "fn",
    [
        jnp.median,
        jnp.fft.fftshift,
        jnp.gradient,
        jnp.trapezoid,
        lambda x: jnp.var(x, ddof=x.ndim - 1),
        lambda x: jnp.roll(x[1:], 3),
        lambda x: jnp.diff(x, 2),
        lambda x: jnp.fft.fftfreq(x.shape[0]),
        lambda x: jnp.fft.rfftfreq(x.shape[0]),
        lambda x: jnp.hanning(x.shape[0]),
        lambda x: jnp.array_equal(x[:2], x),
        lambda x: x[1:].mean(where=x[1:] > 9) > 0,
        lambda x: jnp.cumsum(x[1:]),
        lambda x: jnp.tril(jnp.outer(x, x[1:])),
    ],
)
def test_jaxs_functions_that_branch_on_a_size(fn):
    program = export_program(fn, "n", constraints=["n <= 6"])(normal(5))
    assert_as_jit(program, fn, *map(normal, (1, 2, 4)))
