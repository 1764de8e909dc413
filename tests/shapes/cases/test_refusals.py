"""What `export` refuses, and what it then says."""

import dataclasses
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxdist
import shape_poly
from shape_poly import export
from tests.shapes.support import failing_sizes, normal, refusal, satisfies, suggested


@dataclasses.dataclass
class Size:
    value: object


def must_be_short(x):
    if x.shape[0] > 64:
        raise ValueError("too long")
    return x


def up_and_down(x):
    return x + jnp.repeat(jnp.repeat(x[::4, ::4], 4, 0), 4, 1)


def grid_of_corners(x):
    coarse = x[::8]
    return x + jnp.zeros((8 * (coarse.shape[0] - 1) + 1, 1))


@pytest.mark.parametrize(
    ("fn", "constraints"),
    [
        (lambda x: x.reshape(x.shape[0] // 2, 2, -1), ["mod(h, 2) == 0"]),
        (lambda x: x.reshape(x.shape[0] // 2, 2, x.shape[1]), ["mod(h, 2) == 0"]),
        (lambda x: x[0].reshape(-1, 3), ["mod(w, 3) == 0"]),
        (lambda x: jnp.split(x, 4), ["mod(h, 4) == 0"]),
        (lambda x: jnp.stack([x[::2], x[1::2]]), ["mod(h, 2) == 0"]),
        (lambda x: jax.vmap(jnp.add)(x[0], x[:, 0]), ["w == h"]),
        (up_and_down, ["mod(h, 4) == 0", "mod(w, 4) == 0"]),
        (grid_of_corners, ["mod(h, 8) == 1"]),
        (lambda x: x + jnp.ones((64, 1))[: x.shape[0]], ["h <= 64"]),
        (lambda x: lax.slice(x, (0, 0), (5, 7)), ["h >= 5", "w >= 7"]),
        (lambda x: x[9:].max(), ["h >= 10"]),
        (lambda x: x @ x, ["w == h"]),
        (lambda x: x @ jnp.ones(5), ["w == 5"]),
        (lambda x: jaxdist.floor_mod(x, x[0, 0] * jnp.ones((1, 12))), ["w == 12"]),
        (lambda x: shape_poly.reshape(x[0], (-1, 6)), ["mod(w, 6) == 0"]),
    ],
)
def test_sizes_that_can_differ(fn, constraints):
    pairs = [(8, 8), (12, 12), (9, 9), (9, 5)]
    example = next(
        sizes for sizes in pairs if satisfies(constraints, dict(zip("hw", sizes, strict=True)))
    )
    message = refusal(fn, ["h, w"], [normal(*example)])
    assert __file__ in message
    assert suggested(message) == constraints
    sizes = dict(zip("hw", example, strict=True)) | failing_sizes(message)
    with pytest.raises((TypeError, ValueError, ZeroDivisionError)):
        jax.eval_shape(fn, normal(sizes["h"], sizes["w"]))


@pytest.mark.parametrize(
    ("condition", "constraints"),
    [
        (lambda h, w: h % 2, ["mod(h, 2) == 0"]),
        (lambda h, w: not h % 3, ["mod(h, 3) >= 1"]),
        (lambda h, w: h == w, ["h == w"]),
        (lambda h, w: (h, 3) != (w, 3), ["h == w"]),
        (lambda h, w: jnp.ones((h, 3)).shape == jnp.ones((w, 3)).shape, ["h == w"]),
        (lambda h, w: h == 1, ["h >= 2"]),
        (lambda h, w: np.int64(8) == h, ["h == 8"]),
        (lambda h, w: h == 8.0, ["h == 8"]),
        (lambda h, w: h < 8.5, ["h <= 8"]),
        (lambda h, w: len({h, w}) == 1, ["h == w"]),
        (lambda h, w: h > 32, ["h <= 32"]),
        (lambda h, w: min(h, 4) - 4, ["h >= 5"]),
        (lambda h, w: h % 8 == 0 and h <= 100, ["mod(h, 8) == 0", "h <= 100"]),
        (lambda h, w: h - 1, ["h >= 2"]),
        (lambda h, w: ((h - 5) // 2) ** 2 >= 1, ["h >= 7"]),
        (lambda h, w: h in (2, 3), ["h >= 4"]),
        (lambda h, w: operator.eq(h, w), ["h == w"]),
        (lambda h, w: np.array_equal([h, w], [w, h]), ["h == w"]),
        (lambda h, w: Size(h) == Size(w), ["h == w"]),
    ],
)
def test_branches_on_a_size(condition, constraints):
    def fn(x):
        return x if condition(*x.shape) else -x

    assert suggested(refusal(fn, ["h, w"], [normal(8, 8)])) == constraints


def test_the_message_in_full():
    message = refusal(must_be_short, ["t"], [normal(10)], constraints=["t >= 2"])
    assert message.splitlines() == [
        f"Cannot export for every size: {__file__}:{must_be_short.__code__.co_firstlineno + 1}, "
        "in must_be_short",
        "    if x.shape[0] > 64:",
        "The outcome depends on whether `t > 64`.",
        "It fails at t = 65.",
        "`export_program` takes it as it is, with a case for each answer.",
        "It exports with the further constraints=['t <= 64'].",
    ]


def test_no_cache_or_transformation_hides_a_branch():
    @jax.jit
    def inner(x):
        return x if x.shape[0] % 2 else -x

    @jax.custom_vjp
    def identity(x):
        return x

    identity.defvjp(lambda x: (x, None), lambda _, g: (inner(g),))
    x = normal(4)
    inner(x)
    jax.export.export(inner)(*jax.export.symbolic_args_specs((x,), "n"))
    export(inner, "n", constraints=["n % 2 == 0"])(x)
    for fn in (inner, jax.checkpoint(inner), lambda x: lax.cond(x[0] > 0, inner, jnp.sin, x)):
        assert "in inner" in refusal(fn, ["n"], [x])
    assert "in inner" in refusal(identity, ["n"], [x], vjp_order=1)
    exported = export(identity, "n")(x)
    with pytest.raises(shape_poly.InconclusiveDimensionOperation):
        exported.serialize(vjp_order=1)


def test_a_lookup_by_hash_is_a_branch_too():
    assert "in a tuple" in refusal(
        lambda x: x if x.shape[0] in {32, 64} else -x, ["n"], [normal(4)]
    )


def test_gradient_of_a_window_that_may_not_fit():
    def fn(x, kernel):
        return lax.conv_general_dilated(x, kernel, (2,), "VALID")

    message = refusal(fn, ["1, 1, t", None], [normal(1, 1, 9), normal(1, 1, 5)], vjp_order=1)
    assert suggested(message) == ["t >= 5"]
    assert "in fn\n    return lax.conv_general_dilated(" in message


def test_a_refusal_during_lowering_names_the_line_that_was_traced():
    def fn(x):
        return lax.linalg.qr(x)

    assert "in fn\n    return lax.linalg.qr(x)" in refusal(fn, ["n, m"], [normal(4, 3)])
    assert "linalg.py:" in refusal(lambda x: jnp.linalg.qr(x), ["n, m"], [normal(4, 3)])


def test_a_question_past_the_solvers_limit_is_not_guessed():
    def fn(x):
        a, b, c = x.shape
        return x if a**3 + b**3 == c**3 else -x

    assert "solver reached its limit" in refusal(fn, ["a, b, c"], [normal(2, 2, 2)])


def test_sizes_that_keep_doubling_in_length_are_refused():
    def fn(x):
        for _ in range(9):
            x = x[1:-1]
        return x

    assert suggested(refusal(fn, ["n"], [normal(100)]))


def test_an_example_at_which_the_function_fails_gets_no_hint():
    message = refusal(must_be_short, ["t"], [normal(100)])
    assert "too long\nIt fails at t = 100." in message
    assert "such as t = 1." in message
    assert "constraints=" not in message
    with pytest.raises(TypeError, match="incompatible shapes"):
        export(lambda x: x.reshape(2, -1) + jnp.ones((3, 1)), "n")(normal(4))


def test_sizes_at_which_it_only_takes_another_path_are_not_said_to_fail():
    message = refusal(lambda x: x if x.shape[0] % 2 else -x, ["n"], [normal(4)])
    assert "It takes another path at n = 1." in message
    assert "fails" not in message


def test_a_hint_says_when_it_leaves_one_size():
    def fn(x):
        return x @ jnp.ones(5)

    assert "one size only" in refusal(fn, ["n"], [normal(5)])
    assert "one size only" not in refusal(fn, ["b, n"], [normal(1, 5)])


def test_a_rewrite_comes_before_a_constraint():
    message = refusal(lambda x: jnp.ones(max(x.shape[0], 4)), ["n"], [normal(8)])
    assert message.index("`jax.core.max_dim` for `max`") < message.index("constraints=")
    export(lambda x: jnp.ones(jax.core.max_dim(x.shape[0], 4)), "n")(normal(8))


def test_a_hint_has_no_common_factor():
    assert suggested(refusal(jnp.subtract, ["2*p", "2*q"], [normal(4)] * 2)) == ["p == q"]


def test_an_export_that_calls_another_is_told_its_bounds():
    inner = export(jnp.sin, "n")(normal(2))
    for called in (inner, jax.export.deserialize(inner.serialize())):
        message = refusal(lambda x, f=called: f.call(x[1:]), ["h"], [normal(4)])
        assert suggested(message) == ["h >= 2"]
        assert failing_sizes(message) == {"h": 1}


def test_no_error_of_ours_passes_through_the_function():
    def rewrites_errors(x):
        try:
            return must_be_short(x)
        except Exception as error:
            raise RuntimeError("inside a layer") from error

    message = refusal(rewrites_errors, ["t"], [normal(8)])
    assert "in must_be_short" in message
    assert suggested(message) == ["t <= 64"]


def test_a_function_may_catch_an_open_question_only_to_raise_again():
    def explains(x):
        try:
            return must_be_short(x)
        except shape_poly.InconclusiveDimensionOperation as error:
            raise shape_poly.InconclusiveDimensionOperation("give a bound") from error

    assert suggested(refusal(explains, ["t"], [normal(8)])) == ["t <= 64"]


@pytest.mark.parametrize(
    ("fn", "culprit"),
    [
        (lambda x: jnp.poly(x), "jax.numpy.poly"),
        (lambda x: jnp.array(jnp.unstack(x)), "jax.numpy.unstack"),
    ],
)
def test_a_gap_in_jax_is_named_with_remedies_that_work(fn, culprit):
    message = refusal(fn, ["n"], [normal(4)])
    assert f"`{culprit}` is at fault" in message
    assert __file__ in message
    program = shape_poly.export_program(fn, "n", constraints=suggested(message))(normal(4))
    np.testing.assert_allclose(program(normal(7)), fn(normal(7)), atol=1e-5)
    export(fn, "_")(normal(4))
    export(lambda x: fn(jnp.pad(x, (0, 8 - x.shape[0]))), "n", constraints=["n <= 8"])(normal(4))


def test_a_size_that_keeps_growing_is_refused():
    def fn(x):
        h, w = x.shape
        for _ in range(12):
            h, w = w, h % w + 1
        return jnp.ones(w)

    assert "more than 4096 characters" in refusal(fn, ["h, w"], [normal(5, 3)])


@pytest.mark.parametrize(
    ("fn", "error", "advice"),
    [
        (
            lambda x: x[:5].sum() + np.arange(64.0)[: x.shape[0]],
            TypeError,
            r"jnp\.asarray\(table\)",
        ),
        (lambda x: x * np.arange(64.0)[x.shape[0]], IndexError, r"jnp\.asarray\(table\)"),
        (lambda x: x / sum(range(len(x))), TypeError, "not a Python integer"),
        (lambda x: x / math.factorial(len(x)), shape_poly.InconclusiveDimensionOperation, "not a"),
    ],
)
def test_a_size_used_as_a_python_integer(fn, error, advice):
    with pytest.raises(error, match=f"(?s)test_refusals.py.*{advice}"):
        export(fn, "n")(normal(4))


def test_a_fault_at_every_size_keeps_its_own_error():
    with pytest.raises(TypeError, match="incompatible shapes for broadcasting"):
        export(lambda x: x + jnp.ones((1, 4)), "b, 3")(normal(2, 3))
    with pytest.raises(KeyError):
        export(lambda x: {}["key"], "b")(normal(2))
