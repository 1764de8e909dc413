import contextlib
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shape_poly import decide, parse_spec
from tests import THOROUGH
from tests.shapes.support import at


@pytest.mark.parametrize(
    ("spec", "shape", "expected"),
    [
        ("a, b", (2, 3), "(a, b)"),
        (" ( a ,\n b , ) ", [2, 3], "(a, b)"),
        ("[a, _]", np.array([2, 3]), "(a, 3)"),
        (None, (2, 3), "(2, 3)"),
        ("", (), "()"),
        ("b, ...", (2,), "(b,)"),
        ("..., h, 3", (2, 4, 5, 3), "(2, 4, h, 3)"),
        ("h//2, h%2, 2*(h+1)", (2, 1, 12), "(floordiv(h, 2), mod(h, 2), 2*h + 2)"),
        ("(h + 1) * (h - 1)", (8,), "(h^2 - 1,)"),
        ("max(h, 1), min(h, 2*3)", (8, 6), "(h, min(h, 6))"),
        ("a, 3", (None, 3), "(a, 3)"),
        ("höhe, in", (2, 3), "(höhe, in)"),
    ],
)
def test_specs(spec, shape, expected):
    assert str(parse_spec(spec, shape)) == expected


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ("-h // 2 + 9", lambda h: -h // 2 + 9),
        ("20 - h // 2 * 3 % 5", lambda h: 20 - h // 2 * 3 % 5),
        ("-h**2 - -h^3", lambda h: -(h**2) + h**3),
        ("max(((h - 5) // 2)**2, 1)", lambda h: max(((h - 5) // 2) ** 2, 1)),
    ],
)
def test_arithmetic_is_pythons(spec, value):
    shape = parse_spec(spec, [None])
    assert [at(shape, h=h) for h in range(1, 9)] == [(value(h),) for h in range(1, 9)]


@pytest.mark.parametrize(
    ("spec", "shape", "complaint"),
    [
        ("a, a", (2, 3), "contradicts"),
        ("2*a", (3,), "contradicts"),
        ("a", (0,), "contradicts"),
        ("a, 4", (2, 3), "contradicts"),
        ("a + b, a - b", (5, 2), "contradicts"),
        ("a", (2, 3), "1 axes"),
        ("a, b, ...", (2,), "2 axes"),
        ("..., ...", (2,), "more than one"),
        ("_", (None,), "leaves open"),
        ("None, None", (2, 3), "None"),
        ("a b", (2,), "found 'b'"),
        ("a / 2", (2,), "found '/'"),
        ("_ + 1", (2,), "found '\\+'"),
        ("a // (b - b)", (2,), "divides by zero"),
        ("a + " * 2000 + "a", (2,), "longer than"),
        ("(" * 200 + "a" + ")" * 200, (2,), "nested"),
        ("a" + "//2" * 200, (2,), "nested"),
        ("a ** 1000", (1,), "exponent"),
        ("((((9**64)**64)**64)**64)**64", (1,), "exponent"),
        ("(a + b + c + d + e) ** 60", (2,), "terms"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_specs(spec, shape, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_spec(spec, shape)


def test_long_and_deep_specs_below_the_limits():
    assert str(parse_spec("+".join(["a"] * 2000), (2000,))) == "(2000*a,)"
    assert str(parse_spec("(" * 60 + "a" + ")" * 60, (2,))) == "(a,)"
    clamps = "max(" * 12 + "t" + " // 2 - 1, 0)" * 12
    assert at(parse_spec(clamps, [None]), t=2**15) == (6,)


@pytest.mark.parametrize(
    ("constraint", "allows"),
    [
        ("h%4==0", lambda h, w: h % 4 == 0),
        (" 0 ==  mod( h+1 ,4 )\n", lambda h, w: (h + 1) % 4 == 0),
        ("h > 2*(w - 1)", lambda h, w: h > 2 * (w - 1)),
        ("h // 2 < 3", lambda h, w: h // 2 < 3),
        ("h + w == 7", lambda h, w: h + w == 7),
        ("h == w - 3", lambda h, w: h == w - 3),
        ("h == h // 2 * 2", lambda h, w: h % 2 == 0),
    ],
)
def test_constraints_in_any_spelling(constraint, allows):
    h, w = parse_spec("h, w", (None, None), constraints=[constraint])
    for a, b in itertools.product(range(1, 7), range(1, 7, 2)):
        distance = jax.core.max_dim(h - a, a - h) + jax.core.max_dim(w - b, b - w)
        assert allows(a, b) == (not decide(distance, ">", 0))


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"constraints": "h >= 2"}, TypeError, "sequence of strings"),
        ({"constraints": ["h"]}, ValueError, "expected one of =="),
        ({"constraints": ["h != 2"]}, ValueError, "no `!=`"),
        ({"constraints": ["h >= 5", "h <= 4"]}, ValueError, "No sizes satisfy"),
        ({"constraints": ["h >= 16"]}, ValueError, "contradicts"),
        ({"constraints": ["h >= 1"] * 300}, ValueError, "At most 256"),
        ({"constraints": ["max(h" + "//2" * 9 + ", 3) >= 1"]}, ValueError, "more than 6"),
        ({"constraints": ["h >= 2"], "scope": jax.export.SymbolicScope()}, ValueError, "both"),
        ({"scope": "h"}, TypeError, "scope"),
    ],
)
def test_bad_constraints_and_scopes(options, error, complaint):
    with pytest.raises(error, match=complaint):
        parse_spec("h", (3,), **options)


def test_a_scope_is_shared_with_jax():
    (h,) = jax.export.symbolic_shape("h", constraints=["h >= 8"])
    (half,) = parse_spec("h // 2", (4,), scope=h.scope)
    assert half == h // 2
    assert decide(half, ">=", 4)


PIECES = [*"ab_012+-*%^(),[]. \n/=é²٣\0", "//", "**", "...", "max(", "mod(", "min", "1_0", "99999"]


@settings(max_examples=10_000 if THOROUGH else 300)
@given(st.text(max_size=12) | st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_random_text_parses_or_raises_value_error(text):
    with contextlib.suppress(ValueError):
        (dim,) = parse_spec(text, (2,))
        assert decide(dim, "==", 2).status != "never"
    with contextlib.suppress(ValueError):
        parse_spec("a", (2,), constraints=[f"{text} >= a"])
