import concurrent.futures
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shape_poly
from shape_poly import Verdict, decide
from shape_poly._proof import prove
from tests.shapes.claims import FALSE_CLAIMS, TRUE_CLAIMS, h, t, w
from tests.shapes.support import dims


@pytest.mark.parametrize("claim", TRUE_CLAIMS, ids=lambda claim: " ".join(map(str, claim)))
def test_true_claims_are_proved(claim):
    verdict = decide(*claim)
    assert verdict
    assert verdict == Verdict("always", None)


@pytest.mark.parametrize(("claim", "status", "counterexample"), FALSE_CLAIMS)
def test_false_claims_come_with_the_smallest_sizes(claim, status, counterexample):
    verdict = decide(*claim)
    assert not verdict
    assert verdict == Verdict(status, counterexample)


def test_a_verdict_is_the_callers_to_change():
    decide(h, "==", 2).counterexample["h"] = 2
    assert decide(h, "==", 2).counterexample == {"h": 1}


def test_past_the_limits_the_verdict_is_unknown():
    a, b, c = dims("a, b, c")
    assert decide(a**3 + b**3, "!=", c**3) == Verdict("unknown")
    for _ in range(101):
        a = a // 2
    assert decide(a, ">=", b) == Verdict("unknown")
    assert not shape_poly.symbolic_equal_dim(a, b)


def test_equality_of_dimensions_and_shapes():
    assert shape_poly.symbolic_equal_dim(np.int8(3), jnp.array(3))
    assert not shape_poly.symbolic_equal_dim(h, w)
    assert shape_poly.symbolic_equal_one_of_dim(h // 2 // 2, [1, w, h // 4])
    assert shape_poly.symbolic_equal_one_of_dim(1, {2, 1})
    assert not shape_poly.symbolic_equal_one_of_dim(h, [])
    assert shape_poly.symbolic_equal_shape((1, 2), (1, jnp.array(2)))
    assert shape_poly.symbolic_equal_shape(np.array([1, 2]), [1, 2])
    assert not shape_poly.symbolic_equal_shape((h,), (h, 1))


@pytest.mark.parametrize("bad", ["a", 1.0, True, None, (1,), np.ones(1, int), jnp.array(1.0)])
def test_what_is_not_a_dimension_is_a_type_error(bad):
    with pytest.raises(TypeError, match="must be an integer or a symbolic dimension"):
        shape_poly.symbolic_equal_dim(1, bad)
    with pytest.raises(TypeError, match="Shapes must be 1D sequences"):
        shape_poly.symbolic_equal_one_of_dim(1, [1, bad])


def test_messages():
    with pytest.raises(TypeError) as caught:
        shape_poly.symbolic_equal_shape((1, 2), (1, "a"))
    expected = "Shapes must be 1D sequences of concrete values of integer type, got (1, 'a')."
    assert str(caught.value) == expected
    with pytest.raises(ValueError, match=r"different scopes.*scope=dim\.scope"):
        shape_poly.symbolic_equal_dim(h, dims("h")[0])
    with pytest.raises(ValueError, match="relation must be one of"):
        decide(1, "=", 1)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(lambda n: shape_poly.symbolic_equal_dim(n, 1))(1)


def test_dimension_as_value():
    def scaled(x):
        return x * shape_poly.dimension_as_value(x.shape[0] // 2)

    exported = jax.export.export(jax.jit(scaled))(jax.ShapeDtypeStruct((h,), jnp.float16))
    x = np.ones(7, np.float16)
    for result in (scaled(x), exported.call(x)):
        assert (result.dtype, result.tolist()) == (np.float16, [3] * 7)


def test_threads_get_their_own_answers():
    def ask(k):
        return decide(h * k % 1009, "!=", k * k % 1009).counterexample

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(20, 36))) == [{"h": k} for k in range(20, 36)]


@pytest.fixture
def no_solver(monkeypatch):
    prove._witness.cache_clear()
    monkeypatch.setitem(sys.modules, "z3", None)  # Importing it now fails.
    with pytest.raises(ImportError):
        decide(h * h, "!=", 2 * w * w)


def test_concrete_sizes_need_no_solver(no_solver):
    assert decide(2, "<", 3)
    assert shape_poly.parse_spec("_, 3", (2, 3)) == (2, 3)
    assert str(shape_poly.parse_spec("h, 2*h", (2, 4))) == "(h, 2*h)"
    assert shape_poly.conv_shape((1, 2, 9), (4, 2, 3), (2,), "SAME") == (1, 4, 5)
    assert shape_poly.divide_shape_sizes((4, 3), (2,)) == 6
    with pytest.raises(ValueError, match="Incompatible"):
        shape_poly.broadcast_shapes((3,), (2,))
    with pytest.raises(shape_poly.InconclusiveDimensionOperation):
        shape_poly.divide_shape_sizes((3,), (2,))


def test_bounds_on_rounding_need_no_solver(no_solver):
    assert decide(2 * ((h + 3) // 4), ">=", (h + 1) // 2)
    assert decide(h // 2 + (h + 1) // 2, "==", h)
    assert decide((t - 400) // 320, "<", 2)
