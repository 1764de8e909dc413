"""Random Python on two sizes equals the function, or is refused."""

import functools
import math
import random
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shape_poly import InconclusiveDimensionOperation, export_program
from tests import THOROUGH
from tests.shapes.support import normal

SIZES = [(1, 1), (1, 2), (2, 1), (2, 2), (3, 3), (49, 49), (10, 7), (100, 3), (90, 50)]


def or_else(attempt, fallback):
    try:
        return attempt()
    except (ArithmeticError, ValueError, TypeError, KeyError):
        return fallback


@functools.cache
def cached(a, b):
    return a + 2 * b


STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a * c,
    lambda a, b, c: a - b * c,
    lambda a, b, c: a / b,
    lambda a, b, c: a // 2 + b % 3,
    lambda a, b, c: int(a * c),
    lambda a, b, c: round(a / 2),
    lambda a, b, c: math.ceil(a / b),
    lambda a, b, c: math.sqrt(abs(a)),
    lambda a, b, c: max(a, b),
    lambda a, b, c: a if a / 10 > b * c else b,
    lambda a, b, c: a + (a == b),
    lambda a, b, c: a + 1 if isinstance(a, int) else b,
    lambda a, b, c: a + 1 if type(a) is float else b,
    lambda a, b, c: len({a, b, 2}),
    lambda a, b, c: [a, b, 1].count(a),
    lambda a, b, c: sorted([a, 3, b])[1],
    lambda a, b, c: {1: b, 2: 7}.get(a, a),
    lambda a, b, c: b + (a in (1, 3)),
    lambda a, b, c: len(str(a)),
    lambda a, b, c: cached(a, b),
    lambda a, b, c: or_else(lambda: b / (a - 1), 5),
    lambda a, b, c: or_else(lambda: math.log(a - 1), b),
    lambda a, b, c: np.prod([a, b]),
    lambda a, b, c: np.floor(a * c),
    lambda a, b, c: np.minimum(a, 3) * np.float64(c),
]


def random_number(rng, depth):
    if depth == 0:
        axis = rng.randrange(2)
        return lambda x: x.shape[axis] if axis else len(x)
    left, right = random_number(rng, depth - 1), random_number(rng, rng.randrange(depth))
    step, factor = rng.choice(STEPS), rng.choice([0.5, 0.1, 0.29, 0.7, 3, 1.25])
    return lambda x: step(left(x), right(x), factor)


def equals_the_function(rng):
    """False if it is refused."""
    number = random_number(rng, rng.randint(1, 3))

    def fn(x):
        return jnp.asarray(number(x))

    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes that it gives up
            program = export_program(fn, "h, w", max_cases=12)(normal(6, 5))
    except (InconclusiveDimensionOperation, ArithmeticError, ValueError):
        return False
    for x in (normal(*shape) for shape in SIZES):
        if program.accepts(x):
            with np.errstate(all="ignore"):
                got, wanted = program(x), number(x)
            assert jax.typeof(got) == jax.typeof(wanted), x.shape
            np.testing.assert_array_equal(got, np.asarray(wanted, got.dtype), str(x.shape))
    return True


@pytest.mark.parametrize("seed", range(40 if THOROUGH else 3))
def test_random_python(seed):
    rng = random.Random(seed)
    with np.errstate(all="ignore"):
        assert sum(equals_the_function(rng) for _ in range(10)) >= 4
