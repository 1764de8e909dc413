import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shape_poly
from shape_poly import InconclusiveDimensionOperation
from tests.shapes.support import at, dims, failing_sizes, normal

b, h, w = dims("b, h, w")
p, q = dims("p, q", "mod(p, 16) == 0", "mod(q, 16) == 0")


def plain_export(fn, *shape):
    return jax.export.export(jax.jit(fn))(jax.ShapeDtypeStruct(shape, jnp.float32))


@pytest.mark.parametrize(
    ("s1", "s2", "quotient"),
    [
        ((b, 4, h), (2, h), 2 * b),
        ((0, 3), (0,), 1),
        ((0, 3), (2,), 0),
        ((h // 2 // 2,), (h // 4,), 1),
        ((h + 1, w + 2), (w + 2,), h + 1),
        ((h // 2, 6), (h // 2,), 6),
        ((h, h + 1), (2,), h * (h + 1) // 2),
        ((p, q, 3), (16, 16, 3), (p // 16) * (q // 16)),
        ((p, q), (p // 4, q // 2), 8),
    ],
)
def test_exact_quotients(s1, s2, quotient):
    assert shape_poly.symbolic_equal_dim(shape_poly.divide_shape_sizes(s1, s2), quotient)


@pytest.mark.parametrize(
    ("s1", "s2", "where"),
    [
        ((b, 3), (2,), "b = 1"),
        ((h,), (w,), "h = 1, w = 2"),
        ((3,), (0,), ""),
        ((3,), (2,), ""),
        ((1,), (h % 2,), "h = 2"),
    ],
)
def test_inexact_quotients(s1, s2, where):
    with pytest.raises(InconclusiveDimensionOperation, match=f"Cannot divide evenly.*{where}"):
        shape_poly.divide_shape_sizes(s1, s2)


@settings(max_examples=100)
@given(st.lists(st.lists(st.integers(0, 2), max_size=3).map(tuple), max_size=3))
def test_concrete_broadcasting_is_numpys(shapes):
    try:
        expected = np.broadcast_shapes(*shapes)
    except ValueError:
        with pytest.raises(ValueError, match="Incompatible shapes for broadcasting"):
            shape_poly.broadcast_shapes(*shapes)
    else:
        assert shape_poly.broadcast_shapes(*shapes) == expected


def test_symbolic_broadcasting():
    one = h - 2 * (h // 2) - h % 2 + 1
    assert shape_poly.broadcast_shapes((h // 4, one), (b, h // 2 // 2, w)) == (b, h // 4, w)
    with pytest.raises(ValueError, match="Incompatible shapes for broadcasting") as caught:
        shape_poly.broadcast_shapes((h,), (w,))
    assert sorted(failing_sizes(str(caught.value)).values()) == [2, 3]
    with pytest.raises(ValueError, match="negative"):
        shape_poly.broadcast_shapes((-1,))


def test_broadcast_to():
    assert shape_poly.broadcast_to(1.5, 2).tolist() == [1.5, 1.5]
    assert shape_poly.broadcast_to([[1], [2]], np.array([2, 2])).tolist() == [[1, 1], [2, 2]]
    for shape in [(3,), (), (2, -1), (2, 1)]:
        with pytest.raises(ValueError, match="Incompatible shapes for broadcasting"):
            shape_poly.broadcast_to([1, 2], shape)
    exported = plain_export(lambda x: shape_poly.broadcast_to(x, (2, h // 2 + (h + 1) // 2)), h)
    np.testing.assert_array_equal(exported.call(normal(3)), [normal(3)] * 2)
    with pytest.raises(ValueError, match=r"Incompatible shapes.*h = 2"):
        plain_export(lambda x: shape_poly.broadcast_to(x, 3), h)


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((b, h, 6), (b, -1, 3)),
        ((p, q, 3), (-1, 16 * 16 * 3)),
        ((h, h + 1), (2, -1)),
        ((h,), (h // 2 + (h + 1) // 2, 1)),
        ((b, h), -1),
    ],
)
def test_reshape_accepts_what_can_be_proved(shape, target):
    sizes = {"b": 2, "h": 5, "p": 16, "q": 32}
    x = normal(*at(shape, **sizes))
    result = plain_export(lambda x: shape_poly.reshape(x, target), *shape).call(x)
    expected = x.reshape(at(target, **sizes) if isinstance(target, tuple) else target)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("shape", "target", "complaint"),
    [
        ((h,), (h // 2, 2), "h = 1"),
        ((b, 3), (-1, 2), "b = 1"),
        ((h,), (h - 2, -1), "h = 1"),
        ((6,), (4,), r"\(6,\) to \(4,\)"),
        ((6,), (-1, -1), "At most one"),
        ((6,), (-2, -3), "negative"),
        ((0,), (0, -1), "could be anything"),
    ],
)
def test_reshape_refuses_when_traced(shape, target, complaint):
    with pytest.raises(ValueError, match=f"Cannot reshape.*{complaint}"):
        plain_export(lambda x: shape_poly.reshape(x, target), *shape)


def test_reshape_of_empty_arrays():
    assert shape_poly.reshape(np.zeros((0, 3)), (-1, 2)).shape == (0, 2)
    assert shape_poly.reshape([], (4, 0)).shape == (4, 0)
