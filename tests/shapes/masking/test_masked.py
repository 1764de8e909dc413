"""`masked`: its sizes, its errors, and JAX's transformations of it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive

from shape_poly import InconclusiveDimensionOperation, masked
from shape_poly._masking.interpreter import equations
from tests.devices import make_mesh
from tests.lowerings import exported_for
from tests.shapes.masking.support import assert_in_corner
from tests.shapes.support import assert_close, compilations, normal

pytestmark = [pytest.mark.usefixtures("lenient"), pytest.mark.sampled(2)]

LENGTHS = np.int32([3, 6, 1, 4])
PARAMS = {"table": normal(7, 3), "kernel": normal(3, 3, 2), "cell": normal(3, 3), "bias": normal(3)}


def batch():
    """Four sequences, with NaN past their lengths."""
    return np.where(np.arange(6)[:, None] < LENGTHS[:, None, None], normal(4, 6, 3), np.nan)


def model(params, x):
    """It uses its weights in each way whose gradient sums over a batch."""
    x = x + params["table"][jnp.arange(x.shape[0]) % 7] + params["bias"]
    x = lax.conv(x.T[None], params["kernel"], (2,), "SAME")[0].T
    _, states = lax.scan(lambda h, y: (jnp.tanh(h @ params["cell"].T + y),) * 2, x[0], x)
    return jnp.log1p(jnp.square(states @ params["cell"])).mean()


def alone(fn):
    """The sum of `fn` over the examples, each at its own length."""
    return lambda params, xs: sum(fn(params, x[:n]) for x, n in zip(xs, LENGTHS, strict=True))


def ragged(fn):
    each = jax.vmap(lambda params, x, n: masked(fn, None, "t, 3")(params, x, t=n), (None, 0, 0))
    return lambda params, xs: each(params, xs, LENGTHS).sum()


@functools.cache
def expected_gradients():
    return jax.jit(jax.value_and_grad(alone(model), (0, 1)))(PARAMS, batch())


def closing_over(params, xs):
    g = masked(lambda x: model(params, x), "t, 3")
    return jax.vmap(lambda x, n: g(x, t=n))(xs, LENGTHS).sum()


G = masked(model, None, "t, 3")


def scanned(params, xs):
    return lax.scan(lambda s, a: (s + G(params, a[0], t=a[1]), None), 0.0, (xs, LENGTHS))[0]


def mapped_twice(params, xs):
    each = jax.vmap(jax.vmap(lambda x, n: G(params, x, t=n)))
    return each(xs.reshape(2, 2, 6, 3), LENGTHS.reshape(2, 2)).sum()


def sharded(params, xs):
    mesh = make_mesh((2,), ("data",), (jax.sharding.AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("data"), jax.P("data")), out_specs=jax.P())
    def total(params, xs, lengths):
        g = masked(lambda x: model(params, x), "t, 3")
        return lax.psum(jax.vmap(lambda x, n: g(x, t=n))(xs, lengths).sum(), "data")

    return total(params, xs, LENGTHS)


@pytest.mark.parametrize(
    "loss",
    [ragged(model), closing_over, scanned, mapped_twice, sharded, jax.checkpoint(ragged(model))],
    ids=["vmap", "closure", "scan", "two vmaps", "shard_map", "checkpoint"],
)
def test_gradients_under_a_transformation(loss):
    assert_close(jax.jit(jax.value_and_grad(loss, (0, 1)))(PARAMS, batch()), expected_gradients())


def test_each_examples_own_gradient():
    each = jax.vmap(jax.grad(lambda p, x, n: G(p, x, t=n)), (None, 0, 0))(PARAMS, batch(), LENGTHS)
    assert_close(jax.tree.map(lambda x: x.sum(0), each), expected_gradients()[1][0])
    assert_close(jax.tree.map(lambda x: x[2], each), jax.grad(model)(PARAMS, batch()[2, :1]))


def test_shared_weights_get_one_gradient_and_not_one_an_example():
    width, count = 64, 32
    params = {
        "table": normal(500, width),
        "cell": normal(width, width),
        "k": normal(width, width, 3),
    }

    def fn(params, tokens):
        x = lax.conv(params["table"][tokens].T[None], params["k"].astype(float), (1,), "SAME")[0].T
        last, _ = lax.scan(
            lambda h, y: (jnp.tanh(h @ params["cell"] + y), None), jnp.zeros(width), x
        )
        return (x @ params["cell"].T + last).sum()

    def loss(params, tokens, lengths):
        return jax.vmap(lambda x, n: masked(fn, None, "t")(params, x, t=n))(tokens, lengths).sum()

    types = jax.ShapeDtypeStruct((count, 2), np.int32), jax.ShapeDtypeStruct((count,), np.int32)
    options = {"xla_backend_optimization_level": 1}
    compiled = jax.jit(jax.grad(loss)).lower(params, *types).compile(options)
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * count * width * width * 1.5


def small(w, x):
    return jnp.sum(jnp.log(1 + (x @ w) ** 2) / x.shape[0]) * jnp.sqrt(jnp.sum(x**2))


@pytest.mark.parametrize(
    "derive",
    [
        jax.jacfwd,
        jax.hessian,
        lambda f: jax.jacrev(jax.jacrev(f)),
        lambda f: jax.jacrev(jax.jacfwd(f)),
        lambda f: jax.jacfwd(jax.hessian(f)),
    ],
    ids=["forward", "forward over reverse", "reverse twice", "reverse over forward", "third"],
)
def test_derivatives_of_any_order(derive):
    actual, expected = (jax.jit(derive(f(small)))(normal(3), batch()) for f in (ragged, alone))
    assert_close(actual, expected, 1e-4)


def test_eagerly_a_new_size_compiles_nothing():
    g, x = masked(lambda x: x - x.mean(), "t"), jnp.asarray(normal(6))
    g(x, t=2)
    with compilations() as events:
        results = [g(x, t=t) for t in (3, np.int64(4), np.array(5))]
    assert not events
    for t, result in enumerate(results, 3):
        assert_in_corner(result, normal(6)[:t] - normal(6)[:t].mean())
    with jax.disable_jit():
        assert_in_corner(g(x, t=2), normal(6)[:2] - normal(6)[:2].mean())


def test_a_size_that_is_not_given_is_the_full_one():
    g, x = masked(lambda x: x.mean(0)[::-1], "b, t"), normal(3, 4)
    assert_close(g(x), x.mean(0)[::-1])
    assert_in_corner(g(x, t=3), x[:, :3].mean(0)[::-1])


def test_results_have_room_for_their_largest_size():
    def fn(x):
        t = x.shape[0]
        return jnp.ones(t % 4), jnp.ones(9 - t), x[::2], x[1:] if t % 2 else jnp.tile(x, 2)

    results, shapes = masked(fn, "t", return_shapes=True)(normal(7), t=5)
    assert [x.shape for x in results] == [(3,), (9,), (4,), (12,)]
    assert jax.tree.map(int, shapes) == ((1,), (4,), (3,), (4,))
    assert {size.dtype for size in jax.tree.leaves(shapes)} == {np.dtype(np.int32)}
    assert_in_corner(results, fn(jnp.asarray(normal(7)[:5])))


def test_a_size_may_be_zero_where_the_function_runs():
    g = masked(lambda x, y: (x.sum() + y.sum(), jnp.concatenate([x, y])), "n", "m")
    x, y = np.float32([1, 2, np.nan]), np.float32([4, np.nan])
    totals, joined = jax.vmap(lambda n, m: g(x, y, n=n, m=m))(*np.int32([[0, 2, 0], [1, 0, 0]]))
    assert totals.tolist() == [4, 3, 0]
    assert joined[:, :3].tolist() == [[4, 0, 0], [1, 2, 0], [0, 0, 0]]
    assert jax.grad(lambda x: g(x, y, n=0, m=1)[0])(x).tolist() == [0, 0, 0]


def test_a_bad_size_marks_its_own_example_or_raises():
    def fn(x):
        return x.max(), x.argmax(), x.reshape(-1, 2)

    g, x = masked(fn, "t", constraints=["t >= 3"]), np.float32([1, 5, 2, 7, 3, 9])
    sizes = np.int32([4, -1, 8, 0, 5, 2])
    peaks, places, pairs = jax.vmap(lambda n: g(x, t=n))(sizes)
    assert (peaks[0], places.tolist()) == (7, [3, -1, -1, -1, -1, -1])
    assert np.isnan(peaks[1:]).all()
    assert np.isnan(pairs[1:]).all()
    gradient = jax.grad(lambda x: jax.vmap(lambda n: g(x, t=n))(sizes)[0][0])(x)
    assert gradient.tolist() == [0, 0, 0, 1, 0, 0]
    for t, complaint in [(-1, "is -1, but"), (8, "0 to 6"), (5, "t = 5.*reshape"), (2, "t >= 3")]:
        with pytest.raises(ValueError, match=f"masked: .*{complaint}"):
            g(x, t=t)


def test_a_huge_traced_size_does_not_wrap_into_range(x64):
    result = jax.jit(lambda n: masked(jnp.sum, "t")(np.ones(4), t=n))
    assert result(3) == 3
    assert np.isnan(result(2**32 + 3))


def test_a_size_that_would_overflow_is_a_bad_value():
    g, x = masked(lambda x: jnp.asarray(x.shape[0] ** 4 // 7), "t"), np.ones(300, np.float32)
    assert jax.vmap(lambda n: g(x, t=n))(np.int32([200, 250])).tolist() == [200**4 // 7, -1]


def test_arguments_that_are_not_arrays_reach_the_function_as_they_are():
    g = masked(lambda x, k, how: getattr(lax.top_k(x, k)[0], how)(), "t", None, None)
    assert [g(np.float32([1, 4, 2, 9]), k, "sum", t=3) for k in (1, 2)] == [4, 6]


def test_it_sees_what_the_function_closes_over_at_each_call():
    state = {"weight": jnp.float32(2), "power": 1}
    g = masked(lambda x: (x * state["weight"]).sum() ** state["power"], "t")

    def loss(weight):
        state["weight"] = weight
        return g(np.ones(4, np.float32), t=2)

    assert [loss(jnp.float32(2)), loss(jnp.float32(5))] == [4, 10]
    assert jax.value_and_grad(loss)(jnp.float32(3)) == (6, 2)
    state["power"] = 2
    assert loss(jnp.float32(2)) == 16


@pytest.mark.parametrize("kind", ["debug", "pure", "io"])
def test_a_callback_in_a_ragged_batch_sees_no_junk(kind):
    seen = []

    def note(value):
        seen.append(float(value))
        return value

    def call_back(y):
        if kind == "debug":
            return jax.debug.callback(note, y) or y
        return (jax.pure_callback if kind == "pure" else io_callback)(note, y, y)

    g = masked(lambda x: lax.map(call_back, x).sum() + call_back(10 * x.sum()), "t")
    xs = np.float32([[1, 2, np.nan], [4, np.nan, np.nan]])
    assert jax.vmap(lambda x, n: g(x, t=n))(xs, np.int32([2, 1])).tolist() == [33, 44]
    jax.effects_barrier()
    assert sorted(seen) == [1, 2, 4, 30, 40]


def test_a_print_in_a_ragged_batch_sees_no_junk(capsys):
    g = masked(lambda x: jax.debug.print("{}", x.mean()), "t")
    jax.vmap(lambda x, n: g(x, t=n))(np.float32([[1, 3], [4, np.nan]]), np.int32([2, 1]))
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.split()) == ["2.0", "4.0"]


def test_junk_is_no_false_alarm_for_debug_nans():
    def fn(x):
        return (x / x.sum(1, keepdims=True)).std()

    x = np.float32([[1, 2], [4, 1], [0, 0]])
    with jax.debug_nans():
        assert_in_corner(jax.grad(lambda x: masked(fn, "t, 2")(x, t=2))(x), jax.grad(fn)(x[:2]))


def test_a_derivative_that_cannot_be_traced_names_its_line():
    total = jax.custom_jvp(lambda x: x.sum())
    total.defjvps(lambda tangent, *_: sum(tangent[i] for i in range(len(tangent))))
    g = masked(lambda x: total(x), "t")
    with pytest.raises(InconclusiveDimensionOperation, match=r"masked: the deriv.*test_masked.py"):
        jax.grad(lambda x: g(x, t=2))(normal(4))


def test_effects_run_once_for_each_true_step():
    seen = []

    def fn(x):
        return lax.scan(lambda c, y: (c, jax.debug.callback(seen.append, y)), 0, x, unroll=2)[0]

    jax.block_until_ready(masked(fn, "t")(np.float32([1, 2, 3, 4]), t=3))
    jax.effects_barrier()
    assert sorted(map(float, seen)) == [1, 2, 3]


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerators_program_has_no_branch_and_no_loop_of_unknown_length(platform):
    def fn(params, x, n):
        return jax.grad(lambda params: G(params, x, t=n))(params)

    exported = exported_for(platform, fn, PARAMS, batch()[0], np.int32(3))
    assert "stablehlo.case" not in exported.mlir_module()
    assert "stablehlo.if" not in exported.mlir_module()
    assert_close(
        exported.call(PARAMS, batch()[0], np.int32(3)), jax.grad(model)(PARAMS, batch()[0, :3])
    )
    program = next(
        e
        for e in equations(jax.make_jaxpr(fn)(PARAMS, batch()[0], 3))
        if e.primitive.name == "masked"
    )
    masked_fn = program.params["program"].jitted(False, ())
    inner = jax.make_jaxpr(masked_fn)(*(var.aval for var in program.invars))
    assert {"scan", "while", "cond"} & {eqn.primitive.name for eqn in equations(inner)} == {"scan"}


def test_a_branch_on_a_size_is_a_select_where_the_host_would_wait():
    def fn(x):
        return lax.cond(jnp.asarray(x.shape[0]) > 2, jnp.sin, jnp.cos, x.sum())

    exported = exported_for("cuda", lambda x, n: masked(fn, "t")(x, t=n), normal(4), np.int32(1))
    assert "stablehlo.case" not in exported.mlir_module()
    for n in (2, 3):
        assert_close(exported.call(normal(4), np.int32(n)), fn(normal(4)[:n]))


def own_primitive(name):
    primitive = Primitive(name)
    primitive.def_abstract_eval(lambda x, **_: x)
    return primitive


@pytest.mark.parametrize(
    ("fn", "complaint"),
    [
        (lambda x: own_primitive("mine").bind(x), "`mine` cannot .* no masking rule"),
        (lambda x: own_primitive("sin").bind(x), "`sin` cannot .* no masking rule"),
        (
            lambda x: lax.neg_p.bind(x, accuracy=None, novel=1),
            "does not know the parameter `novel`",
        ),
        (lambda x: jax.pure_callback(np.sort, x, x), "`pure_callback` .* would see the padding"),
        (lambda x: jnp.linalg.eigh(jnp.outer(x, x))[1], "`eigh` .* signs"),
        (lambda x: lax.reduce(x, 1.0, lax.add, (0,)), "not an identity"),
        (lambda x: lax.reduce_window(x, 1.0, lax.add, (2,), (1,), "SAME"), "not an identity"),
        (lambda x: sum(x[i] for i in range(x.shape[0])), "not a Python integer"),
    ],
)
def test_what_cannot_be_masked_is_refused_with_its_line(fn, complaint):
    with pytest.raises(InconclusiveDimensionOperation, match=complaint) as caught:
        masked(fn, "t")(normal(100), t=3)
    assert str(caught.value).startswith("masked: ")
    assert f"test_masked.py:{fn.__code__.co_firstlineno}," in str(caught.value)


def test_random_bits_that_depend_on_the_shape_are_refused():
    g = masked(lambda x: jax.random.normal(jax.random.key(0), x.shape), "t")
    with (
        jax.threefry_partitionable(False),
        pytest.raises(InconclusiveDimensionOperation, match="is off"),
    ):
        g(normal(4), t=3)


def test_a_collective_is_refused():
    g = masked(lambda x: lax.psum(x.sum(), "i"), "t")
    with pytest.raises(InconclusiveDimensionOperation, match=r"`psum` .* named axis"):
        jax.vmap(lambda x: g(x, t=2), axis_name="i")(normal(2, 3))


def test_results_of_another_rank_at_some_size_are_refused():
    with pytest.raises(InconclusiveDimensionOperation, match=r"rank 0.*Give `constraints`"):
        masked(jnp.squeeze, "t")(normal(4), t=3)
    assert masked(jnp.squeeze, "t", constraints=["t >= 2"])(np.ones(3), t=2).tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda g: g(normal(4), n=2), TypeError, "`n`, which no spec has.*are: t"),
        (lambda g: g(normal(4), t=2.0), TypeError, "integer scalar, got 2.0"),
        (lambda g: g(normal(4), t=LENGTHS), TypeError, r"int32\[4\].*`jax.vmap`"),
        (lambda g: g(normal(4, 2), t=2), ValueError, "has 1 axes"),
        (lambda g: g([1.0, 2.0], t=2), TypeError, "list of numbers"),
        (lambda g: g(normal(4), normal(4), t=2), ValueError, "1 specs for 2 arguments"),
        (lambda _: masked(jnp.add, "t", "t")(normal(4), normal(1)), ValueError, "does not fit"),
        (lambda _: masked(jnp.sum, "t,,"), ValueError, "Invalid spec"),
        (lambda _: masked(jnp.sum, "t // 2")(normal(4)), ValueError, "cannot be worked out"),
    ],
)
def test_bad_calls(call, error, complaint):
    with pytest.raises(error, match=f"masked: .*{complaint}"):
        call(masked(jnp.sum, "t"))
