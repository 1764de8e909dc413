"""The rules for conv, window and gather against JAX's, in shapes and in refusals."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import shape_poly
from tests import THOROUGH
from tests.shapes.support import at, dims

COUNT = 5000 if THOROUGH else 250


def outcome(fn, *args, refusals):
    try:
        return tuple(fn(*args))
    except refusals:
        return "refused"


def traced(op, second_dtype=jnp.float32):
    def shape(first, second, *args):
        operands = (
            jax.ShapeDtypeStruct(first, jnp.float32),
            jax.ShapeDtypeStruct(second, second_dtype),
        )
        return jax.eval_shape(lambda x, y: op(x, y, *args), *operands).shape

    return shape


def compare(ours, theirs, draw, symbolic_axes):
    """Checks concrete shapes, and then that a rule for symbolic ones evaluates to the same."""
    rng, refused = random.Random(0), 0
    for _ in range(COUNT):
        args = draw(rng)
        expected = outcome(theirs, *args, refusals=Exception)
        assert outcome(ours, *args, refusals=ValueError) == expected, args
        refused += expected == "refused"
        if expected != "refused" and (axis := symbolic_axes(rng, *args)) is not None:
            shape, size = list(args[0]), args[0][axis]
            (shape[axis],) = dims("n - 1", f"n >= {size + 1}")
            assert at(ours(shape, *args[1:]), n=size + 1) == expected, args
    assert 0.15 * COUNT < refused < 0.85 * COUNT


def integers(rng, count, low, high):
    return tuple(rng.randint(low, high) for _ in range(count))


def seldom(rng, usual, unusual):
    return unusual if rng.random() < 0.07 else usual


def padding(rng, rank, names):
    pairs = [integers(rng, 2, -3, 3) for _ in range(rank)]
    return seldom(rng, rng.choice([pairs, rng.choice(names)]), "FULL")


def conv_operands(rng, rank, groups=1, batch_groups=1):
    spatial, features = "HWD"[:rank], rng.randint(1, 2)
    layouts = ["".join(rng.sample(pair + spatial, rank + 2)) for pair in ("NC", "OI", "NC")]
    lhs = dict(zip(spatial, integers(rng, rank, 0, 7), strict=True))
    rhs = dict(zip(spatial, integers(rng, rank, 1, 4), strict=True))
    lhs |= {"N": seldom(rng, 2 * batch_groups, 3), "C": seldom(rng, features * groups, 3)}
    rhs |= {"O": seldom(rng, groups * batch_groups * features, 5), "I": features}
    shapes = tuple(map(lhs.get, layouts[0])), tuple(map(rhs.get, layouts[1]))
    return *shapes, seldom(rng, tuple(layouts), (layouts[0],) * 3)


def test_conv():
    def draw(rng):
        rank = rng.randint(1, 3)
        groups = seldom(rng, rng.choice([(1, 1), (2, 1), (1, 2)]), rng.choice([(2, 2), (0, 1)]))
        lhs, rhs, layouts = conv_operands(rng, rank, *groups)
        strides = integers(rng, seldom(rng, rank, rank + 1), 1, 3)
        dilations = [rng.choice([None, integers(rng, rank, 1, 3)]) for _ in range(2)]
        pads = padding(rng, rank, ["SAME", "same_lower", "VALID"])
        return lhs, rhs, strides, pads, *dilations, layouts, *groups

    theirs = traced(lax.conv_general_dilated)
    compare(shape_poly.conv_shape, theirs, draw, lambda rng, *args: args[6][0].index("H"))


def test_conv_transpose():
    def draw(rng):
        rank = rng.randint(1, 3)
        lhs, rhs, layouts = conv_operands(rng, rank)
        strides, dilation = integers(rng, rank, 1, 4), integers(rng, rank, 1, 2)
        pads = padding(rng, rank, ["SAME", "VALID"])
        flip, consistent = rng.random() < 0.5, rng.random() < 0.5
        return lhs, rhs, strides, pads, dilation, layouts, flip, None, None, consistent

    theirs = traced(lax.conv_transpose)
    compare(shape_poly.conv_transpose_shape, theirs, draw, lambda rng, *args: args[5][0].index("H"))


def test_reduce_window():
    def draw(rng):
        rank = rng.randint(1, 3)
        window = integers(rng, seldom(rng, rank, rank + 1), seldom(rng, 1, 0), 4)
        strides = integers(rng, seldom(rng, rank, rank + 1), 1, 3)
        dilations = [rng.choice([None, integers(rng, rank, 1, 3)]) for _ in range(2)]
        pads = padding(rng, rank, ["SAME", "SAME_LOWER", "VALID"])
        return integers(rng, rank, 0, 7), window, strides, pads, *dilations

    def theirs(shape, *args):
        return traced(lambda x, _: lax.reduce_window(x, 0.0, lax.add, *args))(shape, ())

    compare(shape_poly.reduce_window_shape, theirs, draw, lambda rng, *args: 0)


def test_gather():
    def draw(rng):
        operand = integers(rng, rng.randint(1, 4), 1, 3)
        axes = range(len(operand))
        roles = [rng.choice(["offset", "offset", "collapsed", "batching"]) for _ in axes]
        offset, collapsed, batching = (
            tuple(axis for axis in axes if roles[axis] == role)
            for role in ("offset", "collapsed", "batching")
        )
        indexed = tuple(rng.sample(offset + collapsed, rng.randint(0, len(offset + collapsed))))
        batch = (*(operand[axis] for axis in batching), *integers(rng, rng.randint(0, 2), 0, 3))
        places = tuple(sorted(rng.sample(range(len(offset) + len(batch)), len(offset))))
        sizes = tuple(rng.randint(0, operand[axis]) if axis in offset else 1 for axis in axes)
        fields = [places, collapsed, indexed, batching, tuple(range(len(batching)))]
        fields += [(*batch, len(indexed)), sizes]
        *numbers, indices, sizes = (
            seldom(rng, field, integers(rng, rng.choice([len(field), 1]), 0, 4)) for field in fields
        )
        return operand, indices, lax.GatherDimensionNumbers(*numbers), sizes

    def free_axis(rng, operand, indices, numbers, sizes):
        return None if 0 in numbers.operand_batching_dims else 0

    compare(shape_poly.gather_shape, traced(lax.gather, jnp.int32), draw, free_axis)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"window_strides": (0,)}, "window_strides"),
        ({"rhs_dilation": (0,)}, "rhs_dilation"),
        ({"lhs_dilation": (1, 1)}, "lhs_dilation"),
        ({"padding": [1]}, "padding"),
        ({"padding": [(-5, 1)]}, r"padding.*\(-5, 1\)"),
        ({"rhs_shape": (4, 2)}, "same rank"),
        ({"dimension_numbers": lax.ConvDimensionNumbers(*[(0, 1, 1)] * 3)}, "permutations"),
        ({"lhs_shape": dims("1, 2, t"), "padding": [(-2, 0)]}, "padding.*t = 1"),
        ({"lhs_shape": dims("b, 2, 3"), "batch_group_count": 2}, "batch.*b = 1"),
    ],
)
def test_conv_says_what_is_wrong(changes, complaint):
    usual = {"lhs_shape": (1, 2, 3), "rhs_shape": (4, 2, 2), "window_strides": (1,)}
    with pytest.raises(ValueError, match=complaint):
        shape_poly.conv_shape(**usual | {"padding": [(0, 0)]} | changes)


def test_windows_that_may_not_fit_stay_one_clamp_deep():
    shape = dims("b, 1, t")
    for kernel, stride in zip((10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2), strict=True):
        shape = shape_poly.conv_shape(shape, (1, 1, kernel), (stride,), "VALID")
    assert [at(shape, b=1, t=t)[2] for t in (1, 399, 400, 719, 720)] == [0, 0, 1, 1, 2]
    assert str(shape).count("max") == 1


@pytest.mark.parametrize("amount", [-1, (1, 1), 1.5])
def test_bad_output_padding(amount):
    with pytest.raises((ValueError, TypeError), match="output_padding"):
        shape_poly.conv_transpose_shape((1, 3, 1), (2, 1, 1), (2,), "SAME", output_padding=amount)


def gather_of(fn, *args):
    def gathers(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive is lax.gather_p:
                yield equation
            elif "jaxpr" in equation.params:
                yield from gathers(equation.params["jaxpr"])

    (equation,) = gathers(jax.make_jaxpr(fn)(*args))
    shapes = [var.aval.shape for var in equation.invars]
    return *shapes, equation.params["dimension_numbers"], equation.params["slice_sizes"]


def window(x, start):
    return lax.dynamic_slice(x, (start, start), (2, 3))


X, I1, I2 = (
    jax.ShapeDtypeStruct(dims("3, n + 3, 5"), jnp.float32),
    np.arange(3),
    np.eye(2, dtype="i4"),
)
ONE_SLICE = lax.GatherDimensionNumbers((0, 1, 2), (), (0, 1, 2))


@pytest.mark.parametrize(
    ("fn", "kind"),
    [
        (lambda x: jnp.take(x, I1, axis=0), "take"),
        (lambda x: jnp.take(x, I2, axis=1), "take"),
        (lambda x: jnp.take(x, 1, axis=2), "take"),
        (lambda x: lax.gather(x, I1, ONE_SLICE, (1, 2, 3)), "slice"),
        (lambda x: jax.vmap(window)(x, I1), "batched_slice"),
        (lambda x: jax.vmap(window, (None, 0))(x.sum(0), I1), "batched_slice"),
        (lambda x: x[I2, I2], "general"),
    ],
)
def test_classify_gather(fn, kind):
    assert shape_poly.classify_gather(*gather_of(fn, X)) == kind
