"""How `export_program` splits a function into cases."""

import collections
import concurrent.futures
import copy
import itertools
import math
import operator
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shape_poly
from shape_poly import export_program
from tests import THOROUGH
from tests.shapes.support import assert_as_jit, assert_close, case_at, normal, satisfies, suggested

pytestmark = pytest.mark.sampled(2)

MATRICES = [normal(*shape) for shape in [(1, 1), (2, 3), (4, 4), (3, 1), (1, 4)]]


def conditions(program):
    return [case.conditions for case in program.cases]


def test_no_question_gives_one_case_without_conditions():
    program = export_program(lambda x: x[::2] + 1, "b, n")(normal(1, 1))
    assert conditions(program) == [()]
    assert_close(program.cases[0].exported.call(normal(3, 2)), normal(3, 2)[::2] + 1)


def test_the_examples_case_comes_first_and_each_checks_its_own_conditions():
    def fn(x):
        return x if x.shape[0] % 2 else -x

    assert conditions(export_program(fn, "h")(normal(4)))[0] == ("mod(h, 2) == 0",)
    program = export_program(fn, "h")(normal(3))
    assert conditions(program) == [("mod(h, 2) == 1",), ("mod(h, 2) == 0",)]
    with pytest.raises(ValueError, match="refining"):
        program.cases[0].exported.call(normal(4))


def in_a_thread(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return x if pool.submit(operator.eq, *x.shape).result() else -x


def falls_back(attempt):
    def fn(x):
        try:
            return attempt(x)
        except Exception:
            return -x

    return fn


def asks_shape_poly(x):
    if not shape_poly.decide(x.shape[0], "<=", x.shape[1]):
        raise ValueError("too tall")
    return x


@pytest.mark.parametrize("example", [(4, 4), (3, 5)])
@pytest.mark.parametrize(
    "fn",
    [
        in_a_thread,
        asks_shape_poly,
        lambda x: x if jax.typeof(x) == jax.typeof(x.T) else -x,
        lambda x: x if operator.eq(*copy.deepcopy(x.shape)) else -x,
        lambda x: x * len({*x.shape}),
        lambda x: x * len(frozenset(x.shape)) * len(collections.Counter(x.shape)),
        lambda x: x * len(dict.fromkeys(x.shape, 0)),
        lambda x: jnp.ones(max(x.shape)),
        falls_back(lambda x: x[0].reshape(-1, 2)),
        falls_back(lambda x: x[0] + x[:, 0]),
        falls_back(lambda x: x @ x),
        falls_back(lambda x: jnp.stack([x[0], x[:, 0]])),
        falls_back(lambda x: jax.vmap(jnp.add)(x[0], x[:, 0])),
        falls_back(lambda x: x[x.shape[1] - 4 :]),
    ],
)
def test_no_way_of_asking_hides_a_case(fn, example):
    assert_as_jit(export_program(fn, "h, w")(normal(*example)), fn, *MATRICES)


def test_sizes_at_which_it_raises_belong_to_no_case():
    def fn(x):
        return x + jnp.arange(64.0)[: x.shape[0]]

    program = export_program(fn, "t")(normal(8))
    assert conditions(program) == [("t <= 64",)]
    with pytest.raises(TypeError, match="incompatible shapes"):
        export_program(fn, "t")(normal(65))


def test_a_size_of_1_does_not_split_a_broadcast_that_needs_a_bound():
    def fn(x):
        return x + jnp.broadcast_to(jnp.ones((1, 64))[:, : x.shape[1]], x.shape)

    assert conditions(export_program(fn, "b, t")(normal(2, 8))) == [("t <= 64",)]


def test_equalities_that_jax_needs_are_merged():
    def fn(x):
        skips = []
        for _ in range(3):
            x, skips = x[::2], [x, *skips]
        for skip in skips:
            x = jnp.stack([jnp.repeat(x, 2), skip]).sum(0)
        return x

    assert conditions(export_program(fn, "n")(normal(32))) == [("mod(n, 8) == 0",)]


def test_sizes_that_cannot_be_exported_are_given_up_with_a_warning():
    def fn(x):
        return jnp.stack(jnp.unstack(x)) if x.shape[0] > 8 else x

    with pytest.warns(UserWarning, match=r"Where n >= 9: `jax.numpy.unstack`.*test_cases.py"):
        program = export_program(fn, "n")(normal(4))
    assert conditions(program) == [("n <= 8",)]
    with pytest.raises(shape_poly.InconclusiveDimensionOperation, match="unstack"):
        export_program(fn, "n")(normal(9))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: sum(x[i] * i for i in range(x.shape[0])),
        lambda x: jnp.stack(list(x)),
        lambda x: x + np.arange(9, dtype=np.float32)[: x.shape[0], None],
        lambda x: x / math.factorial(x.shape[0]),
        lambda x: x * {1: 2.0, 2: 3.0, 4: 5.0}[x.shape[0]] if x.shape[0] != 3 else x,
        lambda x: x if x.shape[0] in {2, 3} else -x,
    ],
)
def test_each_value_of_a_python_int_is_a_case(fn):
    program = export_program(fn, "h, w", constraints=["h <= 4"])(normal(2, 3))
    assert len(program.cases) == 4
    assert_as_jit(program, fn, *MATRICES[:4])
    with pytest.raises(shape_poly.InconclusiveDimensionOperation, match="Or fix h in") as caught:
        export_program(fn, "h, w")(normal(2, 3))
    assert satisfies(suggested(str(caught.value)), {"h": 2})


def test_an_error_at_one_value_does_not_give_up_the_others():
    def fn(x):
        return x if x.shape[0] > 5 else x.reshape(int(x.shape[0] * 0.5), -1)

    assert_as_jit(export_program(fn, "n")(normal(9)), fn, *map(normal, (1, 2, 4, 5, 6)))


def test_a_remainder_has_few_values_without_any_bound():
    def fn(x):
        return jnp.concatenate([x] * (1 + x.shape[0] % 3))

    program = export_program(fn, "n")(normal(4))
    assert sorted(conditions(program)) == [(f"mod(n, 3) == {r}",) for r in range(3)]
    assert_as_jit(program, fn, *map(normal, (2, 3, 7)))


def test_too_many_cases():
    def fn(x):
        for k in (2, 3, 5):
            x = x + 1 if x.shape[0] % k else x
        return x

    assert len(export_program(fn, "n", max_cases=8)(normal(30)).cases) == 8
    with pytest.raises(shape_poly.InconclusiveDimensionOperation, match="max_cases=7") as caught:
        export_program(fn, "n", max_cases=7)(normal(30))
    assert f"{__file__}:{fn.__code__.co_firstlineno + 2}, in fn" in str(caught.value)
    assert suggested(str(caught.value)) == ["mod(n, 30) == 0"]


def test_a_gradient_may_split_a_case():
    def fn(x, kernel):
        return lax.conv_general_dilated(x, kernel, (2,), "VALID").sum()

    kernel = normal(1, 1, 3)
    program = export_program(fn, "b, 1, t", None, vjp_order=1)(normal(1, 1, 9), kernel)
    assert conditions(program)[0] == ("t >= 3",)
    for x in (normal(2, 1, 2), normal(2, 1, 6)):
        assert_close(jax.grad(program, 1)(x, kernel), jax.grad(fn, 1)(x, kernel))


def test_an_example_need_not_keep_the_constraints():
    program = export_program(lambda x: x.reshape(-1, 4), "n", constraints=["n % 4 == 0"])(normal(5))
    assert conditions(program) == [()]
    assert program(normal(8)).shape == (2, 4)


def test_a_jitted_function_keeps_its_static_arguments():
    jitted = jax.jit(lambda op, x: op(x), static_argnums=0)
    assert_close(export_program(jitted, None, "n")(operator.neg, normal(2))(normal(3)), -normal(3))


@pytest.mark.parametrize("max_cases", [0, 2.5, None])
def test_a_bad_limit(max_cases):
    with pytest.raises(ValueError, match="export_program: `max_cases` must be a positive"):
        export_program(jnp.sin, "n", max_cases=max_cases)


def random_program(rng, depth):
    """A function that branches on its two sizes, and marks each path with a number of its own."""
    if depth == 0:
        mark, k = float(rng.randrange(1, 10**6)), rng.randint(1, 4)
        body = rng.choice([
            lambda x, y: x[::k],
            lambda x, y: x[k:],
            lambda x, y: x.reshape(-1, k),
            lambda x, y: x + y,
            lambda x, y: jnp.concatenate([x, y[::k]])[::2],
            lambda x, y: y[k:].max(),
        ])  # fmt: skip
        return lambda x, y: (body(x, y), jnp.zeros(int(mark) % 7), mark)
    k, c = rng.choice([2, 3, 4]), rng.choice([1, 2, 5, 9, 2**20])
    question = rng.choice([
        lambda a, b: a % k,
        lambda a, b: a == b,
        lambda a, b: a > c,
        lambda a, b: b // k == a,
        lambda a, b: (a + b) % k == 1,
        lambda a, b: a * b <= c,
        lambda a, b: -(-a // k) < b,
        lambda a, b: min(a, c) == b,
    ])  # fmt: skip
    yes, no = random_program(rng, depth - 1), random_program(rng, rng.randrange(depth))
    return lambda x, y: (yes if question(x.shape[0], y.shape[0]) else no)(x, y)


@pytest.mark.parametrize("seed", range(200 if THOROUGH else 10))
def test_random_branching_programs(seed):
    rng = random.Random(seed)
    fn = random_program(rng, 3)
    small = rng.sample(list(itertools.product(range(1, 13), repeat=2)), 20)
    large = [(rng.randrange(1, 2**30), rng.choice([1, 3, rng.randrange(2**30)])) for _ in range(6)]
    large += [(2**30 - 1,) * 2, (2**31 - 1, 1)]
    expected = {}
    for sizes in [(12, 12), *small, *large]:
        structs = [jax.ShapeDtypeStruct((n,), np.float32) for n in sizes]
        try:
            expected[sizes] = structs, jax.eval_shape(fn, *structs)
        except (TypeError, ValueError):
            expected[sizes] = structs, None
    example = next(structs for structs, shapes in expected.values() if shapes)
    program, run = export_program(fn, "a", "b")(*example), set()
    for (a, b), (structs, shapes) in expected.items():
        if not program.accepts(*structs):
            assert shapes is None or a + b > 2**31 - 1, (a, b, conditions(program))
            continue
        assert jax.eval_shape(program, *structs) == shapes
        index = case_at(program, {"a": a, "b": b})
        if max(a, b) <= 12 and index not in run:
            run.add(index)
            assert_as_jit(program, fn, (normal(a), normal(b)))
    assert run
