"""What `export` accepts."""

import concurrent.futures
import functools
import operator
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shape_poly
from shape_poly import export
from tests.shapes.support import assert_close, dims, normal, reloaded


def conv(x, kernel, stride, padding, **options):
    return lax.conv_general_dilated(x, kernel, (stride,), padding, **options)


def halves(x):
    n = x.shape[0]
    return x[::2] + jnp.pad(x, (0, n % 2)).reshape(-(-n // 2), 2)[:, 1] + jnp.ones((n - 1) // 2 + 1)


def decided_branches(x):
    n = x.shape[0]
    if n // 2 + (n + 1) // 2 != n or 2 * n % 2 or (n - 1) // 2 > n * n or n in (0, -1):
        raise AssertionError
    return x * max(n, 1)


def compared_shapes(x):
    a, b = jnp.zeros((x.shape[0], 2)), jnp.zeros((-(-x.shape[0] // 2), 3))  # equal heights at 1
    if a.shape == b.shape or a.shape[:2] == b.shape[:2] or a.shape == (4,):
        raise AssertionError
    return jnp.array(a.shape) == 2, x.shape[0] - 1 == jnp.arange(x.shape[0])


def fallback(x):
    try:
        return x[:4] if x.shape[0] >= 4 else x
    except shape_poly.InconclusiveDimensionOperation:
        return x[: jax.core.min_dim(x.shape[0], 4)]


def guards_itself(x):
    try:
        n = len(x)
    except TypeError:
        n = x.shape[0]
    return x / (operator.index(n) if hasattr(n, "__index__") else n)


@functools.partial(jax.jit, static_argnums=0)
def ramp(n):
    return jnp.arange(n, dtype=jnp.float32)


@pytest.mark.parametrize(
    "fn",
    [
        halves,
        decided_branches,
        compared_shapes,
        fallback,
        guards_itself,
        lambda x: x[: x.shape[0] // 2 // 2] + x[: x.shape[0] // 4],
        lambda x: lax.scan(lambda c, _: (jnp.concatenate([c[1::2], c[::2]]), None), x, length=2)[0],
        lambda x: jnp.einsum("i,i", x, jnp.concatenate([x[1::2], x[::2]])),
        lambda x: jax.vmap(jnp.add)(x, jnp.concatenate([x[1::2], x[::2]])),
        lambda x: sum(ramp(x.shape[0] + i).sum() for i in range(20)),
    ],
)
def test_proves_what_tracing_needs(fn):
    loaded = reloaded(export(fn, "n")(normal(4)))
    for size in (1, 6):
        assert_close(loaded.call(normal(size)), jax.jit(fn)(normal(size)))


@pytest.mark.parametrize(
    ("window", "stride", "padding", "options", "smallest"),
    [
        (3, 2, "SAME", {}, 1),
        (2, 3, "SAME_LOWER", {"feature_group_count": 2}, 1),
        (3, 2, "VALID", {"rhs_dilation": (2,)}, 5),
        (3, 3, [(1, 2)], {"lhs_dilation": (2,)}, 1),
    ],
)
def test_gradients_of_unchanged_convs(window, stride, padding, options, smallest):
    def loss(x, kernel):
        return jnp.sin(conv(x, kernel, stride, padding, **options)).sum()

    kernel = normal(4, 2 // options.get("feature_group_count", 1), window)
    exporter = export(loss, "b, 2, t", None, constraints=[f"t >= {smallest}"], vjp_order=1)
    loaded = reloaded(exporter(normal(1, 2, 8), kernel), vjp_order=1)
    for x in (normal(1, 2, smallest), normal(3, 2, 8)):
        ours, theirs = (jax.jit(jax.grad(f, (0, 1)))(x, kernel) for f in (loaded.call, loss))
        assert_close(ours, theirs)


def test_second_and_per_example_gradients_of_a_strided_conv():
    def loss(kernel, x):
        return jnp.sin(conv(x, kernel, 2, "SAME")).sum()

    def both(kernel, xs):
        penalty = jax.grad(lambda k, x: jnp.sum(jax.grad(loss)(k, x) ** 2), (0, 1))(kernel, xs[0])
        return penalty, jax.vmap(lambda x: conv(x, kernel, 2, "SAME"))(xs)

    args = normal(2, 2, 3), normal(2, 3, 2, 6)
    exported = export(both, None, "n, b, 2, t")(args[0], normal(1, 1, 2, 5))
    assert_close(exported.call(*args), jax.jit(both)(*args))


def test_gradient_can_be_serialized_without_having_been_asked_for():
    fn = functools.partial(conv, kernel=normal(1, 1, 3), stride=2, padding="SAME")
    loaded, x = reloaded(export(fn, "1, 1, t")(normal(1, 1, 4)), vjp_order=1), normal(1, 1, 5)
    assert_close(*(jax.grad(lambda x, f=f: jnp.sin(f(x)).sum())(x) for f in (loaded.call, fn)))


def test_a_few_windows_that_may_not_fit_need_no_bound():
    def fn(x):
        for _ in range(3):
            x = conv(x, normal(1, 1, 3), 2, "VALID")
        return x

    loaded = reloaded(export(fn, "1, 1, t")(normal(1, 1, 20)))
    for x in (normal(1, 1, 2), normal(1, 1, 31)):
        assert_close(loaded.call(x), fn(x))


def test_patches_under_divisibility():
    def patches(x):
        b, h, w, c = x.shape
        x = x.reshape(b, h // 4, 4, w // 4, 4, c).swapaxes(2, 3)
        return x.reshape(b, -1, 16 * c)

    exporter = export(patches, "b, h, w, c", constraints=["h%4==0", " mod(w,4) == 0"])
    loaded = reloaded(exporter(normal(1, 4, 4, 3)))
    assert str(loaded.in_avals[0].shape) == "(b, h, w, c)"
    assert_close(loaded.call(normal(2, 8, 12, 3)), jnp.asarray(patches(normal(2, 8, 12, 3))))


@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        ("h % 4 == 0", (8, 1), (6, 1)),
        ("h < 5", (4, 1), (5, 1)),
        ("h + w == 7", (3, 4), (4, 4)),
        ("h == 2*w", (4, 2), (4, 3)),
        ("h == w - 2", (1, 3), (0, 2)),
        ("h == 3*k", (6, 1), (7, 1)),
        ("max(h, w) <= 3", (3, 3), (1, 4)),
    ],
)
def test_the_program_refuses_sizes_that_break_a_constraint(constraint, good, bad):
    loaded = reloaded(export(jnp.sin, "h, w", constraints=[constraint])(normal(*good)))
    assert loaded.call(normal(*good)).shape == good
    with pytest.raises(ValueError, match=r"do not match|refining") as caught:
        loaded.call(normal(*bad))
    assert "do not match" in "".join(traceback.format_exception(caught.value))


def test_equalities_that_share_a_variable():
    constraints = ["n // 2 == 3", "n % 2 == 0", "n % 3 == 0"]
    exported = export(lambda x: x.reshape(6), "n", constraints=constraints)(normal(6))
    assert exported.call(normal(6)).shape == (6,)
    with pytest.raises(ValueError, match="do not match"):
        exported.call(normal(7))


def test_pytrees_keys_and_scalars():
    def fn(batch, key, scale, extra):
        noise = jax.random.uniform(key, batch["x"].shape, jnp.float16)
        return (batch["x"] + noise) * scale, batch["y"][0].sum() + batch["y"][1].sum(), extra

    def args(b):
        batch = {"x": normal(b, 3).astype(np.float16), "y": [normal(b), np.ones((b, 2))]}
        return batch, jax.random.key(b), 2.0, None

    exporter = export(fn, {"x": "b, _", "y": "b, ..."}, None, "", None, vjp_order=1)
    assert_close(reloaded(exporter(*args(2)), 1).call(*args(5)), jax.jit(fn)(*args(5)))


def test_a_batch_of_keys_on_three_platforms():
    fn, keys = jax.vmap(jax.random.normal), jax.random.split(jax.random.key(0), 3)
    exported = export(fn, "b", platforms=["cpu", "cuda", "tpu"])(keys[:2])
    assert exported.platforms == ("cpu", "cuda", "tpu")
    assert_close(reloaded(exported).call(keys), fn(keys))


def test_a_jitted_function_keeps_its_static_arguments():
    jitted = jax.jit(lambda x, op: op(x), static_argnums=1)
    exported = export(jitted, "n", None)(jax.ShapeDtypeStruct((2,), jnp.float32), operator.neg)
    assert_close(exported.call(normal(3)), -normal(3))


def test_one_export_can_be_called_in_another():
    inner = export(halves, "n", constraints=["n % 2 == 0"])(normal(2))
    outer = export(lambda x: inner.call(jnp.tile(x, 2)), "m")(normal(2))
    assert_close(outer.call(normal(3)), halves(np.tile(normal(3), 2)))


def test_after_export_its_dimensions_compare_without_raising():
    h, w = export(jnp.sin, "h, w")(normal(2, 2)).out_avals[0].shape
    assert h != w
    assert h not in {1, 2}


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda x: export(jnp.add, "n")(x, x), ValueError, "1 specs for 2 arguments"),
        (lambda x: export(jnp.add, "n", "2*n")(x, x), ValueError, "contradict"),
        (lambda x: export(jnp.sin, ("n",))(x), ValueError, "does not fit argument 0"),
        (lambda x: export(jnp.sin, 3)(x), TypeError, "must be a string"),
        (lambda x: export(jnp.sin, "n", constraints=["m >= 2"])(x), ValueError, "mention m"),
        (lambda x: export(jnp.sin, "n", platforms="cpu"), TypeError, "platforms"),
        (lambda x: export(jnp.sin, "n", vjp_order=-1), ValueError, "vjp_order"),
        (lambda x: export("n", jnp.sin), TypeError, "must be a function"),
    ],
)
def test_bad_arguments(call, error, complaint):
    with pytest.raises(error, match=complaint):
        call(normal(3))


def test_threads_export_side_by_side():
    def run(k):
        def fn(x):
            return x.reshape(-1, k).sum(1)

        exported = export(fn, "n", constraints=[f"n % {k} == 0"])(normal(k))
        with pytest.raises(shape_poly.InconclusiveDimensionOperation, match=rf"mod\(n, {k}\) == 0"):
            export(fn, "n")(normal(k))
        return exported.call(np.ones(2 * k, np.float32)).tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(2, 8))) == [[k, k] for k in range(2, 8)]


def test_other_scopes_are_left_to_jax():
    export(jnp.sin, "n")(normal(2))
    h, w = dims("h, w")
    assert h // 2 // 2 != h // 4
    assert str(-(-h // 2)) == "- floordiv(- h, 2)"
    with pytest.raises(shape_poly.InconclusiveDimensionOperation):
        _ = h * w >= h

    def plain(fn):
        return jax.export.export(jax.jit(fn))(jax.ShapeDtypeStruct((1, 1, h), jnp.float32))

    plain(lambda x: x if h % 2 and h != w and h not in {2} else 1 / 0)
    plain(lambda x: x.reshape(h // 2, 2))
    plain(lambda x: x if type(x.shape) is tuple and x.shape != () else 1 / 0)
    with pytest.raises(TypeError, match="cannot be interpreted as an integer"):
        plain(lambda x: len(x[0, 0]))
    with pytest.raises(IndexError, match="only integers"):
        plain(lambda x: x[0, 0, h - 1])
    with pytest.raises(ValueError, match="squeeze with axis=None"):
        plain(jnp.squeeze)
    with pytest.raises(ValueError, match="padding argument"):
        plain(lambda x: conv(x, normal(1, 1, 3), 1, [(h, 0)]))


def test_it_warns_of_large_constants_also_behind_a_jit():
    table = normal(600, 600)
    for fn in (lambda x: x @ table, lambda x: jax.jit(lambda y: y @ table)(x)):
        with pytest.warns(UserWarning, match="1.4 MiB of arrays.*export_program"):
            export(fn, "b, 600")(normal(1, 600))
    export(jnp.matmul, "b, 600", None)(normal(1, 600), table)


def test_a_bound_that_every_size_keeps_is_taken():
    exported = export(lambda x: x[: 2**40], "n", constraints=["n <= 2**31"])(normal(3))
    assert_close(reloaded(exported).call(normal(5)), normal(5))
    with pytest.raises(ValueError, match="No sizes up to 2147483647"):
        export(jnp.sin, "n", constraints=["n >= 2**31"])


def test_an_empty_axis_needs_an_offset_in_its_spec():
    with pytest.warns(UserWarning, match="at least 1.*the spec 'p - 1'"):
        export(jnp.sum, "p", constraints=["p >= 0"])
    with pytest.raises(ValueError, match="the spec 'p - 1'"):
        export(jnp.sum, "p")(normal(0))
    assert export(jnp.sum, "p - 1")(normal(0)).call(normal(0)) == 0


def test_a_spec_too_deep_to_load_is_refused():
    spec = "max(max(max(max(h//2 + w, 3)//2 + w, 3)//2 + w, 3)//2 + w, 3)"
    with pytest.raises(ValueError, match="a variable of its own"):
        export(lambda x: x, f"h, w, {spec}")(normal(2, 1, 3))


def test_sizes_of_another_scope_are_refused():
    with pytest.raises(ValueError, match="belong to different scopes"):
        export(jnp.append, None, "n")(jax.ShapeDtypeStruct(dims("k"), jnp.float32), normal(2))
