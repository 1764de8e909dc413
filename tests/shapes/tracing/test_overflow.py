"""Sizes past int32, and divisions by zero, give the right result or a `ValueError`."""

import random
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shape_poly import export, export_program
from tests import THOROUGH
from tests.shapes.support import assert_close, normal, reloaded

LARGEST = 2**31 - 1


def struct(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def assert_refused(exported, x, complaint):
    """A loaded program has the complaint in the error's cause."""
    with pytest.raises(ValueError, match=complaint):
        exported.call(x)
    with pytest.raises(ValueError, match="refining") as caught:
        reloaded(exported).call(x)
    assert complaint.replace("\\", "") in "".join(traceback.format_exception(caught.value))


def test_the_normal_form_divides_no_larger_numbers_than_the_user():
    def fn(x):
        return jnp.concatenate([x, x[::16000]])[::2]

    loaded, x = reloaded(export(fn, "n")(normal(9))), normal(300_000)
    assert loaded.call(x).shape == (150_010,)
    assert_close(loaded.call(x), fn(x))


@pytest.mark.parametrize("n", [LARGEST, LARGEST - 1])
def test_rounding_up_does_not_overflow_at_the_largest_size(n):
    loaded = reloaded(export(lambda x: (x[::2], x[::3][::1000]), "n")(normal(9)))
    shapes = [y.shape for y in jax.eval_shape(loaded.call, struct(n))]
    assert shapes == [(len(range(0, n, 2)),), (len(range(0, n, 3000)),)]
    jax.jit(loaded.call).lower(
        struct(n)
    ).compile()  # This works out the sizes inside the program too.


def test_a_value_past_int32_is_refused_by_name():
    def fn(x):
        return x.sum() / (1.0 * x.size**2)

    exported = export(fn, "h, w")(normal(2, 2))
    assert_close(exported.call(normal(200, 200)), fn(jnp.asarray(normal(200, 200))))
    assert_refused(exported, normal(224, 224), r"h\*\*2\*w\*\*2 <= 2147483647")
    program = export_program(fn, "h, w")(normal(2, 2))
    with pytest.raises(ValueError, match=r"h = 224, w = 224, but a size would overflow"):
        program(normal(224, 224))


def test_a_power_past_int32_is_refused():
    exported = export(lambda x: jnp.asarray(10 ** x.shape[0]), "n")(normal(4))
    assert exported.call(normal(9)) == 10**9
    assert_refused(exported, normal(10), "n <= 9")


def test_with_x64_a_value_may_pass_int32_and_a_shape_may_not(x64):
    loaded = reloaded(export(lambda x: jnp.asarray(x.size**2), "n")(normal(2)))
    assert loaded.call(normal(100_000)) == 10**10
    exported = export(lambda x: jnp.zeros(x.size**2).sum(), "n")(normal(2))
    assert_refused(exported, normal(2**16), r"n\*\*2 <= 2147483647")


def test_a_value_that_fits_may_come_from_ones_that_do_not():
    loaded = reloaded(export(lambda x: jnp.asarray(x.size**3 % 1001), "n")(normal(2)))
    assert loaded.call(normal(100_000)) == 10**15 % 1001
    with pytest.raises(ValueError, match="refining"):  # That passes int64 too.
        jax.jit(loaded.call).lower(struct(2**30)).compile()


@pytest.mark.parametrize(("bound", "good", "bad"), [(4096, 64, 50_000), (2**34, 2**17, 2**17 + 1)])
def test_constraints_are_checked_exactly(bound, good, bad):
    exported = export(jnp.sum, "n", constraints=[f"n*n <= {bound}"])(normal(2))
    assert reloaded(exported).call(np.ones(good, np.float32)) == good
    assert_refused(exported, normal(bad), f"n\\^2 <= {bound}")


def test_a_result_past_int32_is_refused():
    exported = export(lambda x: jnp.outer(x, x).ravel(), "n")(normal(2))
    for call in (exported.call, reloaded(exported).call):
        for n in (50_000, 70_000):  # The square wraps to below zero, and to above.
            with np.errstate(over="ignore"), pytest.raises(ValueError, match=r"overflow|refining"):
                jax.jit(call).lower(struct(n)).compile()


def test_no_division_by_zero_kills_the_process():
    exported = export(lambda x: x[1:].reshape(len(x) - 1, -1), "h")(normal(4))
    assert_close(exported.call(normal(3)), normal(3)[1:, None])
    with pytest.raises(ValueError, match="h >= 2"):
        exported.call(normal(1))
    with pytest.raises(ValueError, match="refining"):
        reloaded(exported).call(normal(1))
    in_a_spec = export(jnp.sum, "h, w, h // (w - 1)")(normal(2, 2, 2))
    for call in (in_a_spec.call, reloaded(in_a_spec).call):
        with np.errstate(divide="ignore"), pytest.raises(ValueError, match=r"zero|refining|match"):
            call(normal(2, 1, 2))


def random_size(rng, depth):
    """A function of two sizes, which tells `note` each number that it computes."""
    if depth == 0:
        index = rng.randrange(2)
        return lambda note, *sizes: sizes[index]
    left, right = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    k = rng.choice([2, 3, 7, 16, 1000, 16000, 10**6])
    step = rng.choice([
        lambda note, x, y: x // k,
        lambda note, x, y: note(x + k - 1) // k,
        lambda note, x, y: -(-x // k),
        lambda note, x, y: x % k,
        lambda note, x, y: x + y,
        lambda note, x, y: note(x + y) // k,
        lambda note, x, y: x * k,
        lambda note, x, y: x * y,
        lambda note, x, y: x // note(y + 1),
        lambda note, x, y: jax.core.max_dim(note(x - y), 0),
        lambda note, x, y: jax.core.min_dim(x, k),
    ])  # fmt: skip
    return lambda note, *sizes: note(step(note, left(note, *sizes), right(note, *sizes)))


@pytest.mark.parametrize("seed", range(20 if THOROUGH else 2))
def test_random_sizes_up_to_the_largest(seed):
    rng, fitting = random.Random(seed), 0
    for _ in range(15):
        size = random_size(rng, rng.randint(2, 4))

        def fn(x, y, size=size):
            return jnp.zeros(size(lambda value: value, x.shape[0], y.shape[0]))

        with np.errstate(over="ignore"):
            program = export_program(fn, "a", "b")(normal(5), normal(3))
            loaded = program.cases[0].exported
            for _ in range(4):
                sizes = [min(LARGEST, int(2 ** rng.uniform(0, 33))) for _ in "ab"]
                numbers = []
                expected = size(lambda value, seen=numbers: seen.append(value) or value, *sizes)
                arguments = [struct(n) for n in sizes]
                fits = max(map(abs, numbers)) <= LARGEST
                fitting += fits
                try:
                    compiled = jax.jit(program).lower(*arguments).compile()
                except ValueError:
                    assert not fits, (program.cases[0].exported.out_avals, sizes)
                else:
                    assert compiled.out_info.shape == (expected,)
                if fits:
                    assert jax.eval_shape(loaded.call, *arguments).shape == (expected,)
    assert fitting >= 20
