import concurrent.futures
import copy
import dataclasses
import functools
import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shape_poly
from shape_poly._bucketing import padding
from shape_poly._bucketing.buckets import bucket_for
from tests.devices import devices, make_mesh
from tests.shapes.masking.support import as_numpy
from tests.shapes.support import assert_close, compilations, normal

pytestmark = pytest.mark.usefixtures("lenient")


def centre(x):
    return x - x.mean(), x.max(0)


def count_compilations(fn, reference, calls):
    """How often `fn` compiles in each call, whose results must be those of `reference`."""
    counts = []
    for args in calls:
        args = args if isinstance(args, tuple) else (args,)
        with compilations() as events:
            actual = fn(*args)
        counts.append(len(events))
        expected = reference(*args)
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        assert_close(actual, expected)
    return counts


def test_the_default_buckets():
    buckets = sorted({bucket_for(size) for size in range(1, 1025)})
    assert buckets == [1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
    assert [bucket_for(size, (5, 20)) for size in (1, 5, 6, 21, 33)] == [5, 5, 20, 32, 48]


def test_without_specs_an_axis_that_changes_becomes_a_variable():
    f = shape_poly.jit(centre)
    calls = [normal(t, 3) for t in (5, 5, 6, 7, 8, 5, 9, 16)]
    assert count_compilations(f, centre, calls) == [1, 0, 1, 0, 0, 0, 1, 0]
    assert "x: float32[a, 3]\n  compiled up to a = 8\n  compiled up to a = 16\n" in str(f)
    assert "exact sizes: 1\n" in str(f)


def test_equal_axes_share_a_variable_until_a_call_parts_them():
    f = shape_poly.jit(centre)
    calls = [
        normal(*shape) for shape in [(3, 3), (5, 5), (6, 6), (9, 10), (7, 7), (11, 11), (12, 9)]
    ]
    assert count_compilations(f, centre, calls) == [1, 1, 0, 1, 0, 0, 0]
    assert "float32[a, a]" in str(f)
    assert "float32[a, b]" in str(f)


def test_with_specs_it_pads_from_the_first_call():
    f = shape_poly.jit(centre, "t, _", buckets={"t": (6, 10)})
    calls = [normal(5, 2), jax.device_put(normal(2, 2)), normal(7, 2), normal(11, 2), normal(5, 3)]
    assert count_compilations(f, centre, calls) == [1, 0, 1, 1, 1]
    assert f"Padding: {1 - (10 + 4 + 14 + 22 + 15) / (12 + 12 + 20 + 32 + 18):.0%}" in str(f)


def test_each_case_is_traced_when_a_call_first_needs_it():
    seen = []

    def fn(x):
        seen.append(is_odd := x.shape[0] % 2 == 1)
        return {"odd": x.mean()} if is_odd else [x[::-1]]

    f = shape_poly.jit(fn, "t")
    f(normal(5))
    assert all(seen)
    assert count_compilations(f, fn, map(normal, (7, 6, 8))) == [0, 1, 0]


def test_a_bucket_stops_where_the_function_does_and_its_error_is_raised():
    table = normal(11)

    def fn(x):
        return (x + jnp.asarray(table)[: x.shape[0]]).mean()

    f = shape_poly.jit(fn, "t")
    assert count_compilations(f, fn, map(normal, (9, 11))) == [1, 0]
    assert "compiled up to t = 11" in str(f)
    with pytest.raises(TypeError) as theirs:
        jax.jit(fn)(normal(12))
    with pytest.raises(TypeError) as ours:
        f(normal(12))
    assert str(ours.value) == str(theirs.value)


def test_random_bits_dtypes_and_weak_types_are_those_of_jit():
    def fn(key, x, gain):
        keys = jax.random.split(key, x.shape[0])
        return jax.random.bits(key, x.shape), keys, jnp.where(x > 0, 1.0, 0.0), x * gain

    f = shape_poly.jit(fn, None, "b, t", None)
    for x, gain in [
        (normal(3, 5), 2),
        (np.ones((3, 5), jnp.bfloat16), 2.0),
        (jnp.full((3, 6), 1), 2),
    ]:
        args = jax.random.key(0), x, gain
        for actual, expected in zip(f(*args), jax.jit(fn)(*args), strict=True):
            assert jax.typeof(actual) == jax.typeof(expected)
            np.testing.assert_array_equal(as_numpy(actual), as_numpy(expected))


def test_keywords_and_static_arguments():
    def fn(x, power, *, weights=None, how="mean"):
        return getattr(x ** int(power) * (1 if weights is None else weights), how)()

    f = shape_poly.jit(fn, "t", keywords={"weights": "t"}, static_argnums=1, static_argnames="how")
    for t in (5, 7):
        x = normal(t)
        with compilations() as events:
            results = f(x, 2), f(power=3, x=x, weights=x + 1), f(x, 2, how="min")
        assert len(events) == 3 * (t == 5)
        assert_close(results, (np.mean(x**2), np.mean(x**3 * (x + 1)), np.min(x**2)))
    with pytest.raises(ValueError, match="Non-hashable static"):
        f(x, [2])


def test_a_method_and_a_model_that_has_no_hash():
    @dataclasses.dataclass
    class Model:
        weights: object

        def __call__(self, x):
            return (x @ self.weights).mean(0)

    class Owner:
        @functools.partial(shape_poly.jit, static_argnums=0)
        def mean(self, x):
            """Its docstring."""
            return x.mean()

    model, calls = Model(normal(2, 2)), [normal(t, 2) for t in (3, 5, 6)]
    assert count_compilations(shape_poly.jit(model), model, calls) == [1, 1, 0]
    assert count_compilations(Owner().mean, np.mean, calls) == [1, 1, 0]
    with compilations() as events:
        (owner := Owner()).mean.warm(normal(3, 2))
        owner.mean(normal(3, 2))
    assert len(events) == 1
    assert (Owner.mean.__name__, Owner.mean.__doc__) == ("mean", "Its docstring.")


def test_weights_that_it_closes_over_are_never_constants():
    weights = [normal(300, 300), jnp.asarray(normal(300, 301))]
    f = shape_poly.jit(lambda x: jax.jit(lambda x: x @ weights[0] @ weights[1])(x))
    for t in (3, 5):
        f(x := normal(t, 300))
        leaves, plan = f._plan((x,), {})
        assert len(plan.compiled.compile(plan.sizes, plan.arguments(leaves)).as_text()) < 20_000
        assert len(plan.compiled.traced.constants) == 2


def test_donation():
    f = shape_poly.jit(lambda state, x, y: (state + x.sum(), y * 2), donate_argnames=("state", "y"))
    for t in (3, 5, 8):
        state, x, y = map(jnp.array, (normal(4), normal(t), normal(t)))
        assert_close(f(state, x, y=y), (normal(4) + normal(t).sum(), 2 * normal(t)))
        assert [array.is_deleted() for array in (state, x, y)] == [True, False, True]


def test_warm_compiles_ahead():
    f = shape_poly.jit(centre, "t")
    with compilations() as events:
        f.warm(jax.ShapeDtypeStruct((7,), np.float32))
        f.warm(normal(16))
    assert len(events) == 2
    assert count_compilations(f, centre, [normal(5), jax.device_put(normal(12))]) == [0, 0]


def test_threads_that_meet_a_bucket_together_compile_it_once():
    f, calls = shape_poly.jit(centre, "t"), [normal(t) for t in range(9, 17)] * 4
    with compilations() as events, concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(f, calls))
    assert len(events) == 1
    assert_close(results, [*map(centre, calls)])


def test_a_change_of_jaxs_settings_traces_again():
    f, x = shape_poly.jit(lambda x: x * jnp.arange(x.shape[0]).astype(float), "t"), normal(5)
    assert f(x).dtype == np.float32
    with jax.enable_x64():
        assert f(x).dtype == np.float64
    with jax.disable_jit():
        assert_close(shape_poly.jit(lambda x: x if x[0] > 9 else -x, "t")(x), -x)


def test_under_other_transformations_it_is_jit():
    f, x = shape_poly.jit(lambda x: jnp.sin(x).mean()), normal(3, 5)
    assert_close(jax.grad(f)(x), np.cos(x) / 15)
    assert_close(jax.vmap(f)(x), np.sin(x).mean(1))
    assert_close(jax.jit(lambda: shape_poly.jit(centre, "t")(x[0]))(), centre(x[0]))
    assert_close(
        jax.grad(lambda w: shape_poly.jit(lambda x: (w * x).sum(), "t")(x[0]))(2.0), x[0].sum()
    )
    assert_close(shape_poly.jit(lambda x: f(x) + x, "t")(x[0]), np.sin(x[0]).mean() + x[0])


@shape_poly.jit
def decorated(x):
    return x.mean()


def test_it_can_stand_where_a_jitted_function_does():
    assert pickle.loads(pickle.dumps(decorated)) is copy.deepcopy(decorated) is decorated
    assert decorated.eval_shape(normal(3)).shape == ()
    assert_close(decorated.lower(normal(3)).compile()(normal(3)), normal(3).mean())
    for export in (shape_poly.export, shape_poly.export_program):
        shape_poly.verify(export(decorated, "t")(normal(3)), np.mean, normal(3))


def test_a_ragged_batch_may_itself_vary_in_size():
    def loss(w, xs, lengths):
        g = shape_poly.masked(lambda x: jnp.tanh(x @ w).mean(), "t, 2")
        return jax.vmap(lambda x, n: g(x, t=n))(xs, lengths).mean()

    step = jax.value_and_grad(loss)
    calls = [(normal(2, 2), normal(b, 4, 2), np.arange(b) % 4 + 1) for b in (5, 7)]
    assert count_compilations(shape_poly.jit(step, None, "b, ...", "b"), jax.jit(step), calls) == [
        1,
        0,
    ]


def test_an_argument_without_a_spec_has_fixed_sizes():
    def fn(x, scale=1.0):
        return x.mean() * scale

    assert count_compilations(
        shape_poly.jit(fn, "t"), fn, [(normal(5), 2.0), (normal(6), 3.0)]
    ) == [1, 0]


def test_the_number_of_keys_may_vary():
    f, keys = (
        shape_poly.jit(jax.vmap(jax.random.normal), "t"),
        jax.random.split(jax.random.key(0), 8),
    )
    count_compilations(f, jax.vmap(jax.random.normal), [keys[:5], keys, keys[:6]])


def test_debugging_modes_raise_no_false_alarm():
    def fn(x):
        return x / x.sum(1, keepdims=True)

    x = jnp.ones((5, 3))
    padded = shape_poly.export_program(fn, "t, 3")(x).padded(t=(8,))
    with jax.debug_nans():
        assert_close([shape_poly.jit(fn, "t, 3")(x), padded(x)], [fn(x)] * 2)
    with jax.transfer_guard("disallow"):
        result = shape_poly.jit(fn, "t, 3")(x)
    assert_close(result, fn(x))


def test_empty_axes_and_sizes_that_overflow_run_as_they_are():
    def fn(x):
        return x.sum() + jnp.asarray(x.shape[0] ** 4 // 10**6)

    f = shape_poly.jit(fn, "t")
    assert count_compilations(f, fn, map(normal, (0, 200, 201, 250))) == [1, 1, 0, 1]


def test_a_reference_and_a_print_are_kept(capsys):
    total = jax.new_ref(0.0)

    def fn(x):
        total[...] += x.mean()
        jax.debug.print("{}", x.size + x.sum())

    f = shape_poly.jit(fn, "t")
    for t in (5, 6):
        f(np.ones(t, np.float32))
    jax.effects_barrier()
    assert (total[...], capsys.readouterr().out) == (2, "10.0\n12.0\n")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Sized:
    values: object
    length: int = dataclasses.field(metadata={"static": True})


@pytest.mark.parametrize(
    ("fn", "specs", "complaint"),
    [
        (lambda x: sum(x[i] for i in range(x.shape[0])), [], r"test_jit.py:\d+(.|\n)*`lax.scan`"),
        (lambda x: jnp.linalg.eigh(jnp.outer(x, x))[0], [], r"test_jit.py:\d+(.|\n)*`eigh`"),
        (lambda x: Sized(x, x.shape[0]), [], "static fields"),
        (jnp.mean, ["2*t"], r"\(5,\), which does not fit its spec '2\*t'"),
    ],
)
def test_it_falls_back_and_warns_once(fn, specs, complaint):
    f = shape_poly.jit(fn, *specs)
    with pytest.warns(
        UserWarning, match=f"jit: .* compiles for each new size(.|\n)*{complaint}"
    ) as caught:
        count_compilations(f, jax.jit(fn), map(normal, (4, 5, 7, 5)))
    assert [warning.filename for warning in caught] == [__file__]


def test_sizes_outside_the_constraints_fall_back():
    f = shape_poly.jit(centre, "t", constraints=["t % 2 == 0"])
    assert count_compilations(f, centre, map(normal, (6, 8))) == [1, 0]
    with pytest.warns(UserWarning, match="t = 7 breaks the constraint"):
        count_compilations(f, centre, [normal(7)])


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
@pytest.mark.parametrize("on_host", [True, False], ids=["CPU", "as on an accelerator"])
def test_a_sharded_axis_stays_sharded(kind, on_host, monkeypatch):
    monkeypatch.setattr(padding, "is_on_host", lambda array: on_host)
    mesh = make_mesh((3,), ("data",), (getattr(jax.sharding.AxisType, kind),))

    def fn(w, x):
        return jax.grad(lambda w: jnp.tanh(x[:, ::-1] @ w).mean())(w), x - x.mean(0)

    f, counts = shape_poly.jit(fn, None, "b, t, 2"), []
    with jax.set_mesh(mesh):
        for shape in [(9, 5, 2), (12, 7, 2), (15, 6, 2)]:
            w, x = jax.device_put(normal(2), jax.P()), jax.device_put(normal(*shape), jax.P("data"))
            counts += count_compilations(f, jax.jit(fn), [(w, x)])
            assert f(w, x)[1].sharding.is_equivalent_to(x.sharding, 3)
    assert "b = 18, t = 8" in str(f)
    assert counts == ([1, 0, 0] if on_host else [3, 2, 2])


def test_results_stay_on_their_arguments_device():
    device = devices(4)[3]
    result = shape_poly.jit(centre, "t")(jax.device_put(normal(5), device))[0]
    assert (result.devices(), result.committed) == ({device}, True)
    assert not shape_poly.jit(centre, "t")(normal(5))[0].committed


def test_a_loop_over_a_varying_length_trains():
    def loss(w, x):
        return lax.scan(lambda h, y: (jnp.tanh(h @ w + y),) * 2, jnp.zeros(2), x, reverse=True)[
            1
        ].std()

    step = jax.value_and_grad(loss)
    with warnings.catch_warnings(action="error"):
        calls = [(normal(2, 2), normal(t, 2)) for t in (3, 5, 7)]
        assert count_compilations(shape_poly.jit(step), jax.jit(step), calls) == [1, 1, 0]


@pytest.mark.parametrize(
    ("make", "error", "complaint"),
    [
        (lambda: shape_poly.jit(3), TypeError, "`fn` must be a function"),
        (lambda: shape_poly.jit(centre, "t +"), ValueError, "Invalid spec"),
        (lambda: shape_poly.jit(centre, buckets=8), ValueError, "`buckets` must be a sequence"),
        (lambda: shape_poly.jit(centre, "t", buckets={"n": [8]}), ValueError, "'n', which no spec"),
        (lambda: shape_poly.jit(centre, constraints=["t <= 4"]), ValueError, "mention t"),
        (lambda: shape_poly.jit(centre, keywords="t"), TypeError, "`keywords` must be a dict"),
        (lambda: shape_poly.jit(jnp.sum, ["t"])(normal(2)), ValueError, "does not fit argument 0"),
    ],
)
def test_bad_arguments(make, error, complaint):
    with pytest.raises(error, match=f"jit: .*{complaint}"):
        make()
