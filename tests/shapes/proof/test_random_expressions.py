"""Random sizes and constraints, against Python's integers at every small size."""

import itertools
import math
import operator
import random

import jax
import pytest

import shape_poly
from shape_poly._algebra.normal import normalize
from shape_poly._proof.bounds import bounds, interval
from shape_poly._tracing import hooks
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import constraints_of, tree_of
from tests import THOROUGH
from tests.shapes.support import at

COUNT = 10_000 if THOROUGH else 300
RELATIONS = [
    ("==", operator.eq),
    ("!=", operator.ne),
    ("<", operator.lt),
    ("<=", operator.le),
    (">", operator.gt),
    (">=", operator.ge),
]
CONSTRAINTS = {
    "mod(a, 4) == 0": lambda a, b: a % 4 == 0,
    "mod(b, 3) == 1": lambda a, b: b % 3 == 1,
    "a >= 5": lambda a, b: a >= 5,
    "b <= 10": lambda a, b: b <= 10,
    "a >= b": lambda a, b: a >= b,
    "a + 2*b >= 12": lambda a, b: a + 2 * b >= 12,
}
ARITHMETIC = [operator.add, operator.sub, operator.mul, jax.core.max_dim, jax.core.min_dim]
DIVISIONS = [operator.floordiv, operator.floordiv, operator.mod]


def expression(rng, depth):
    """A function of two sizes, concrete or symbolic."""
    if depth == 0:
        constant = rng.randint(-6, 9)
        return rng.choice([lambda a, b: a, lambda a, b: a, lambda a, b: b, lambda a, b: constant])
    left = expression(rng, depth - 1)
    if rng.random() < 0.45:
        op, k = rng.choice(DIVISIONS), rng.choice([-4, -3, -1, 2, 2, 3, 4, 6, 8])
        right = rng.choice([lambda a, b: k] * 6 + [lambda a, b: b, lambda a, b: k * a])
    else:
        op, right = rng.choice(ARITHMETIC), expression(rng, rng.randrange(min(depth, 2)))
    return lambda a, b: op(left(a, b), right(a, b))


def export_scope(texts):
    """A scope with export's operators, in which an open question stays open."""
    scope = ExportScope(texts)
    scope.follow({})
    scope.is_tracing = False
    return scope


def cases(seed):
    rng = random.Random(seed)
    for _ in range(COUNT):
        texts = rng.sample(sorted(CONSTRAINTS), rng.randrange(3))
        grid = itertools.product(range(1, 19), repeat=2)
        allowed = [point for point in grid if all(CONSTRAINTS[text](*point) for text in texts)]
        yield rng, texts, allowed


def test_no_verdict_is_wrong():
    hooks.install()
    statuses = []
    for rng, texts, allowed in cases(0):
        left, right = expression(rng, rng.randint(1, 4)), expression(rng, rng.randint(0, 2))
        relation, compare = rng.choice(RELATIONS)
        # Either scope builds the sizes its own way, and `decide` must be right about both.
        scope = rng.choice([export_scope, jax.export.SymbolicScope])(texts)
        variables = jax.export.symbolic_shape("a, b", scope=scope)
        sides = left(*variables), right(*variables)
        verdict = shape_poly.decide(sides[0], relation, sides[1])
        statuses.append(verdict.status)

        context = (sides, relation, texts, verdict)
        failing = [point for point in allowed if not compare(left(*point), right(*point))]
        if verdict.status == "always":
            assert not failing, context
        if verdict.status == "never":
            assert failing == allowed, context
        if verdict.counterexample:
            sizes = {"a": allowed[0][0], "b": allowed[0][1]} | verdict.counterexample
            assert not compare(left(**sizes), right(**sizes)), context
            assert all(CONSTRAINTS[text](**sizes) for text in texts), context
        else:
            assert verdict.status in ("always", "unknown") or not any(map(str.isalpha, str(sides)))
    assert {"always", "never", "sometimes"} <= set(statuses)
    assert statuses.count("unknown") <= COUNT // 50


def test_no_normal_form_or_bound_is_wrong():
    hooks.install()
    for rng, texts, allowed in cases(1):
        size = expression(rng, rng.randint(2, 5))
        scope = export_scope(texts)
        dim, given = size(*jax.export.symbolic_shape("a, b", scope=scope)), constraints_of(scope)
        low, high = bounds(normalize(tree_of(dim), given), given)
        least, most = interval(tree_of(dim), given, rng.choice([18, math.inf]))
        for a, b in rng.sample(allowed, min(len(allowed), 20)):
            assert at([dim], a=a, b=b) == (size(a, b),), (dim, texts, a, b)
            assert low <= size(a, b) <= high, (dim, texts, a, b)
            assert least <= size(a, b) <= most, (dim, texts, a, b)


@pytest.mark.parametrize(
    ("size", "constraints", "spelling"),
    [
        (lambda h: -(-h // 2), [], "floordiv(h + 1, 2)"),
        (lambda h: ((h - 1) // 2 + 1 + 2 - 3) // 2 + 1, [], "floordiv(h + 3, 4)"),
        (lambda h: (4 * h + 6) // 8, [], "floordiv(h + 1, 2)"),
        (lambda h: (h + 1) // 2 // 2, ["mod(h, 16) == 0"], "4*floordiv(h, 16)"),
        (lambda h: h // 4 * 4 + h % 8, ["mod(h, 16) == 0"], "h"),
    ],
)
def test_spellings(size, constraints, spelling):
    hooks.install()
    assert str(size(*jax.export.symbolic_shape("h", scope=export_scope(constraints)))) == spelling
