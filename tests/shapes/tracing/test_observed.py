"""Code that hashes, formats or type-tests a size gives its own result, or is refused."""

import functools
import logging
import numbers
import os
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shape_poly import InconclusiveDimensionOperation, export, export_program
from tests.shapes.support import assert_as_jit, normal

pytestmark = pytest.mark.usefixtures("lenient")
MATRICES = [normal(*shape) for shape in [(1, 1), (3, 3), (2, 3), (12, 1)]]


BY_NAME, LARGE = {"rows_3": 5.0}, {3}


def stores_each_size(x):
    seen = {}
    for size in x.shape:
        seen[size] = 1
    return x * len(seen)


def looks_up_by_another_name(x):
    index = {3: 5.0}.get
    return x * index(x.shape[0], 1.0)


def counts_and_looks_up(x):
    sizes = {x.shape[0]}
    return x * len(sizes) * (sizes == {3})


def keeps_the_text(x):
    text = str(x.shape)
    return x if text == "(3, 3)" else -x


@pytest.mark.parametrize(
    "fn",
    [
        stores_each_size,
        looks_up_by_another_name,
        counts_and_looks_up,
        lambda x: x * {512: 5.0, 3: 2.0}.get(x.shape[0], 1.0),
        lambda x: x * (1 in set(x.shape)),
        lambda x: x * ({x.shape[0]} <= {1, 3}),
        lambda x: x * (hash(x.shape[0]) % 7),
        keeps_the_text,
        lambda x: x * BY_NAME.get(f"rows_{len(x)}", 1.0),
        lambda x: x * len(set(x.shape).difference({1})),
        lambda x: x * len({size for size in x.shape if size not in LARGE}),
        lambda x: x * (len(x) | 1),
        lambda x: x * len(f"{x.shape[0]}"),
    ],
)
def test_what_needs_the_value_is_refused_by_line_and_right_within_bounds(fn):
    with pytest.raises(InconclusiveDimensionOperation, match=r"test_observed.py:\d+"):
        export_program(fn, "h, w")(normal(4, 5))
    program = export_program(fn, "h, w", constraints=["h <= 3", "w == 3"])(normal(2, 3))
    assert_as_jit(program, fn, *MATRICES[1:3], normal(1, 3))


@functools.cache
def halved(size):
    return size // 2


scaled = jax.jit(lambda x, factor: x * factor, static_argnums=1)


def one_batch_size(x):
    sizes = [len(x), len(x.T.T)]
    sizes = set(sizes)
    if len(sizes) != 1:
        raise ValueError(f"the sizes differ: {sizes}")
    return x / sizes.pop()


def length_or_one(x):
    try:
        return x * len(x)
    except TypeError:
        return x


def other_module(fn):
    return types.FunctionType(fn.__code__, {"__name__": "theirs", "jnp": jnp})


is_plain_int = other_module(lambda x: type(x.shape[0]) is int)
helpers = types.ModuleType("helpers")
helpers.is_float = other_module(lambda k: type(k) is float)
length = other_module(lambda x: len(x))


def prints(x):
    print(f"{x.shape[0]:4d} rows", x.shape, x.shape[1] / 2)
    logging.getLogger(__name__).warning("a batch of %s", x.shape)
    message = f"the shape is {x.shape}"
    assert x.ndim == 2, message
    return x


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * len({*x.shape, 3}),
        lambda x: x * len({y.shape for y in (x, x.T)}),
        one_batch_size,
        lambda x: x[: halved(len(x))],
        lambda x: jax.jit(jnp.arange, static_argnums=0)(len(x)),
        lambda x: jnp.zeros((k, k) if isinstance(k := len(x), int) else k),
        lambda x: x * isinstance(len(x), numbers.Integral) + isinstance(len(x) / 2, float),
        lambda x: x * (type(x.shape[0]) is int) + np.isscalar(len(x)),
        lambda x: x * is_plain_int(x) + length(x) + helpers.is_float(len(x) / 2),
        lambda x: scaled(x, 1 / len(x)) + scaled(x, 1 / x.shape[1]) + scaled(x, 0.5),
        length_or_one,
        prints,
    ],
)
def test_what_can_be_followed_is_right_at_every_size(fn):
    assert_as_jit(export_program(fn, "h, w")(normal(4, 5)), fn, *MATRICES)


def with_fallback(fallback):
    def by_type(x):
        n = len(x)
        return x * np.arange(n, dtype=np.float32) if isinstance(n, int) else fallback(x)

    def by_name(x):
        try:
            return x * jnp.arange(len(x)) if len(x) < 99 else None
        except InconclusiveDimensionOperation:
            return fallback(x)

    def in_jax(x):
        try:
            return x * only_ints(x)
        except NotImplementedError:
            return fallback(x)

    return {"type": by_type, "name": by_name, "error": in_jax}


def _only_ints(x):
    if not isinstance(x.shape[0], int):
        raise NotImplementedError
    return jnp.arange(x.shape[0])


only_ints = types.FunctionType(_only_ints.__code__, {"__name__": "jax.stand_in", "jnp": jnp})


@pytest.mark.parametrize("way", ["type", "name", "error"])
def test_a_fallback_for_symbolic_sizes_is_taken_only_if_it_gives_the_same_values(way):
    right = with_fallback(lambda x: x * jnp.arange(len(x)))[way]
    assert_as_jit(export(right, "n")(normal(4)).call, right, normal(1), normal(6))
    with pytest.raises(InconclusiveDimensionOperation, match=r"test_observed.py:\d+"):
        export(with_fallback(lambda x: x)[way], "n")(normal(4))


WITHOUT_RANGES = """
import numpy as np, shape_poly

program = shape_poly.export_program(lambda x: x * len(set(x.shape)), "h, w")(np.ones((2, 3)))
print(program(np.ones((3, 3)))[0, 0], program(np.ones((3, 4)))[0, 0])
"""


def test_nothing_depends_on_debug_ranges():
    environment = os.environ | {"PYTHONNODEBUGRANGES": "1"}
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_RANGES], env=environment)
    assert printed.split() == [b"1.0", b"2.0"]
