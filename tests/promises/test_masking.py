"""Promise 10: on padded arrays an op gives its results at the true sizes, whatever the padding."""

import warnings

import jax
import numpy as np
import pytest

import shape_poly
from tests.op_table.row import KEY
from tests.promises.support import (
    KEYS,
    MIXED,
    ONES,
    assert_close,
    assert_same_means,
    draw_args,
    each_op,
    gradient_positions,
    is_random,
    sizes_of,
)
from tests.shapes.masking.support import assert_in_corner, poisoned, weighted_sum

ROOM = (4, 15, 7, 6, 9, 11, 5)  # more than each of `MIXED`


def with_gradients(op, fn):
    positions = gradient_positions(op)

    def loss(*args, **sizes):
        result = fn(*args, **sizes)
        return weighted_sum(result), result

    def run(*args, **sizes):
        if not positions:
            return [fn(*args, **sizes)]
        gradients, result = jax.grad(loss, positions, has_aux=True)(*args, **sizes)
        return [result, *gradients]

    return run


def over_keys(op, fn):
    """Return `fn` of a random op for many keys, which then make the first axis of its results."""
    keys = np.random.default_rng(3).integers(2**32, size=(KEYS, 2), dtype=np.uint32)

    def run(*args, **sizes):
        def with_key(key):
            pairs = zip(op.args, args, strict=True)
            return fn(*(key if arg is KEY else x for arg, x in pairs), **sizes)

        return jax.lax.map(with_key, keys)

    return run if is_random(op) else fn


def masked(op, names):
    constraints = [f"{name} >= 1" for name in names]  # each empty axis would be a case to compile
    specs = [arg.spec or None for arg in op.args]
    return with_gradients(op, shape_poly.masked(op.fn, *specs, constraints=constraints))


def padded(op, args, **room):
    rng = np.random.default_rng(1)
    pairs = zip(args, draw_args(op, ROOM, **room), strict=True)
    return [poisoned(rng, x, like.shape) for x, like in pairs]


def assert_agree(op, actual, expected):
    if not is_random(op):
        return assert_in_corner(actual, expected, 2e-5)
    corners = [x[tuple(map(slice, y.shape))] for x, y in zip(actual, expected, strict=True)]
    assert_in_corner(actual, corners)
    draws = (zip(*map(np.asarray, results), strict=True) for results in (corners, expected))
    return assert_same_means(*draws)


@pytest.mark.sampled(10)
@each_op()
def test_every_size_may_be_traced(op):
    sizes = sizes_of(op, MIXED)
    ours = jax.jit(over_keys(op, masked(op, sizes)))
    plain = jax.jit(over_keys(op, with_gradients(op, op.fn)))
    args = draw_args(op, MIXED)
    assert_agree(op, ours(*padded(op, args), **sizes), plain(*args))


@pytest.mark.slow
@each_op()
def test_the_batch_alone_may_be_traced(op):
    sizes = sizes_of(op, MIXED)
    ours = jax.jit(over_keys(op, masked(op, ["b"])))
    plain = jax.jit(over_keys(op, with_gradients(op, op.fn)))
    args = draw_args(op, MIXED)
    assert_agree(op, ours(*padded(op, args, **sizes | {"b": 5}), b=sizes["b"]), plain(*args))


@pytest.mark.slow
@each_op()
def test_a_ragged_batch_runs_each_example_as_if_alone(op):
    examples = [draw_args(op, sizes) for sizes in (MIXED, ONES)]
    sizes = {name: np.array([size, 1]) for name, size in sizes_of(op, MIXED).items()}
    stacked = map(np.stack, zip(*(padded(op, args) for args in examples), strict=True))
    results = jax.jit(jax.vmap(over_keys(op, masked(op, sizes))))(*stacked, **sizes)
    plain = jax.jit(over_keys(op, with_gradients(op, op.fn)))
    for i, args in enumerate(examples):
        assert_agree(op, [result[i] for result in results], plain(*args))


@pytest.mark.slow
@pytest.mark.once
@each_op(lambda op: not is_random(op))
def test_a_padded_program_takes_any_bucket(op):
    args, specs = draw_args(op, MIXED), [arg.spec for arg in op.args]
    program = shape_poly.export_program(op.fn, *specs)(*args)
    names = sizes_of(op, ROOM)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # it warns where it has to run at the true sizes
        result = program.padded(**{name: [room] for name, room in names.items()})(*args)
    assert_close(result, jax.jit(op.fn)(*args))
