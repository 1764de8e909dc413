"""Inputs and derivatives for a row of the table."""

import functools
import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.op_table import OPS
from tests.op_table.row import KEY, SizesOnly

VARIABLE = re.compile(r"\b[a-z]\w*\b(?!\()")
# Sizes go to the variables in order of appearance, so between them these grow and shrink each axis.
ONES = (1,)
ODD = (16, 5, 7, 9, 3, 5, 11)  # but for the batch, which eight devices share
MIXED = (3, 13, 4, 3, 6, 8, 2)
KEYS = 200


def each_op(condition=lambda op: True):
    return pytest.mark.parametrize("op", list(filter(condition, OPS)), ids=lambda op: op.name)


def public_name(op):
    return op.name.partition("/")[0]


def is_random(op):
    return any(arg is KEY for arg in op.args)


def is_batched(arg):
    return arg.spec.partition(",")[0].strip() == "b"


def sizes_of(op, sizes):
    names = dict.fromkeys(["b", *VARIABLE.findall(",".join(arg.spec for arg in op.args))])
    return dict(zip(names, itertools.cycle(sizes)))


def draw_args(op, sizes=ODD, seed=0, **fixed):
    size_of = sizes_of(op, sizes) | fixed
    rng = np.random.default_rng(seed)
    specs = (VARIABLE.sub(lambda match: str(size_of[match[0]]), arg.spec) for arg in op.args)
    shapes = map(jax.export.symbolic_shape, specs)
    return [np.array(arg.draw(rng, shape)) for arg, shape in zip(op.args, shapes, strict=True)]


def masked_args(op):
    args = draw_args(op)
    op.mask(*args)
    return args


def value_positions(op):
    return [i for i, arg in enumerate(op.args) if not isinstance(arg, SizesOnly)]


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)


def with_floats_as(dtype, args):
    return [arg.astype(dtype) if is_float(arg) else arg for arg in args]


@functools.cache
def gradient_positions(op):
    args = draw_args(op)
    if not is_float(jax.eval_shape(op.fn, *args)):
        return ()
    return tuple(i for i, arg in enumerate(op.args) if arg.differentiable and is_float(args[i]))


def value_and_pullback(fn, positions, cotangent_of=None):
    """Return a function that gives `fn`'s result and its gradients for a fixed cotangent."""

    def run(*args):
        def of_inputs(*inputs):
            replaced = dict(zip(positions, inputs, strict=True))
            return fn(*(replaced.get(i, arg) for i, arg in enumerate(args)))

        if not positions:
            return (fn(*args),)
        result, pullback = jax.vjp(of_inputs, *(args[i] for i in positions))
        return result, *pullback((cotangent_of or cotangent_like)(result))

    return run


@functools.cache
def jitted_with_gradients(op):
    return jax.jit(value_and_pullback(op.fn, gradient_positions(op)))


def cotangent_like(result, xp=jnp):
    """Return values that differ along every axis but the batch, sharded like `result`."""
    ramp = np.cos(np.arange(math.prod(result.shape[1:]))).reshape(1, *result.shape[1:])
    zeros = np.zeros(result.shape, result.dtype) if xp is np else jnp.zeros_like(result)
    return zeros + ramp.astype(result.dtype)


def assert_close(actual, expected, tolerance=2e-5):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert got.shape == wanted.shape
        got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=False)


def with_many_keys(op, args):
    rng = np.random.default_rng(3)
    return [
        [KEY.draw(rng, ()) if arg is KEY else x for arg, x in zip(op.args, args, strict=True)]
        for _ in range(KEYS)
    ]


def assert_same_means(actual, expected):
    for got, wanted in zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True):
        got, wanted = np.array(got, np.float64), np.array(wanted, np.float64)
        assert got.shape == wanted.shape
        standard_error = np.sqrt((got.var(0) + wanted.var(0)) / KEYS)
        assert np.all(np.abs(got.mean(0) - wanted.mean(0)) <= 5 * standard_error + 1e-5)
