"""Constraints: from what users write to the narrower syntax that JAX reads."""

import contextlib
import functools
import reprlib
import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from jax.errors import InconclusiveDimensionOperation
from jax.export import SymbolicScope

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claim,
    Claims,
    TooComplexError,
    Tree,
    nodes,
    show,
    subtrees,
    variables,
)
from shape_poly._algebra.normal import normalize
from shape_poly._algebra.parser import parse_claim
from shape_poly._proof.clamps import extremum
from shape_poly._proof.prove import proves, satisfiable
from shape_poly._tracing.dims import Dim
from shape_poly._tracing.trees import build, constraints_of, dim_of, tree_of

MAX_LENGTH = 4096  # characters in a spec or a constraint
MAX_CONSTRAINTS = 256
MAX_IN_EXTREMUM = 6  # JAX reasons about a constraint's `max` or `min` at exponential cost.

Scope = TypeVar("Scope", bound=SymbolicScope)


@contextlib.contextmanager
def reading(kind: str, text: object) -> Iterator[None]:
    """Checks a spec's or a constraint's text, and quotes it in what goes wrong with it."""
    if not isinstance(text, str):
        raise TypeError(f"A {kind} must be a string, got {reprlib.repr(text)}.")
    try:
        if len(text) > MAX_LENGTH:
            raise TooComplexError(f"it is longer than {MAX_LENGTH} characters")
        yield
    except (ValueError, ZeroDivisionError) as error:
        shown = text if len(text) <= 80 else text[:77] + "..."
        raise ValueError(f"Invalid {kind} {shown!r}: {error}.") from None


def build_dim(tree: Tree, scope: SymbolicScope) -> Dim:
    """The dimension for a tree that a user wrote."""
    normalize(tree)  # Refuses what JAX would take too long to multiply out.
    if any(part[0] in ("floordiv", "mod") and normalize(part[2]) == 0 for part in nodes(tree)):
        raise ValueError("it divides by zero")

    def clamp(operation: str, a: Dim, b: Dim) -> Dim:
        return build(extremum(operation, tree_of(a), tree_of(b), constraints_of(scope)), scope)

    return dim_of(tree, scope, **{name: functools.partial(clamp, name) for name in ("max", "min")})


def parse_constraints(constraints: Iterable[str]) -> Claims:
    if isinstance(constraints, str) or not np.iterable(constraints):
        raise TypeError(
            f"`constraints` must be a sequence of strings such as ['h >= 16'], got {constraints!r}."
        )
    texts = list(constraints)
    if len(texts) > MAX_CONSTRAINTS:
        raise ValueError(f"At most {MAX_CONSTRAINTS} constraints are allowed, got {len(texts)}.")
    claims = []
    for text in texts:
        with reading("constraint", text):
            claims.append(parse_claim(text))
            spell(claims[-1])
    if not satisfiable(tuple(claims)):
        raise ValueError(f"No sizes satisfy the constraints {texts}; each variable is at least 1.")
    return tuple(claims)


def check_for_export(claims: Claims) -> Claims:
    """Checks `claims`, and drops the bounds that every int32 size satisfies."""
    for claim in claims:
        match claim:
            case (">=", str(name), 0) | ("<=", 0, str(name)) | (">", str(name), -1):
                warnings.warn(
                    f"The constraint `{show(claim)}` changes nothing, since a variable is at least "
                    f"1. To admit an empty axis, give it the spec '{name} - 1'.",
                    stacklevel=4,
                )
    fitting = tuple(("<=", name, MAX_SIZE) for name in variables(*claims))
    if not satisfiable((*claims, *fitting)):
        raise ValueError(
            f"No sizes up to {MAX_SIZE} satisfy the constraints {[*map(show, claims)]}, and an "
            "exported program takes no larger ones."
        )
    return tuple(c for c in claims if max(_constants(c)) < MAX_SIZE or not proves(c, fitting))


def _constants(claim: Claim) -> list[int]:
    values = (normalize(side) for side in claim[1:])
    return [0, *(abs(part) for part in subtrees(*values) if isinstance(part, int))]


def make_scope(kind: type[Scope], claims: Claims) -> Scope:
    rules, texts, rewritten = [], [], set[str]()
    for left, relation, right in map(_sides, claims):
        term = tree_of(left)
        if relation != "==":
            texts.append(f"{left} {relation} {right}")
        elif rewritten.isdisjoint(variables(term)) and _is_rule(term, tree_of(right)):
            rewritten.update(variables(term))
            rules.append(f"{left} == {right}")
            if isinstance(term, str):  # The rule drops the variable, and its bound of 1.
                texts.append(f"{right} >= 1")
        else:
            texts += [f"{left} >= {right}", f"{left} <= {right}"]
    texts = rules + texts  # A rule rewrites only the constraints that follow it.
    try:
        return kind(texts)
    except (InconclusiveDimensionOperation, NotImplementedError) as error:
        raise ValueError(f"JAX cannot use the constraints {texts}: {error}") from None


def _is_rule(left: Tree, right: Tree) -> bool:
    """JAX uses an equality as a rule that replaces its left side, which must be a bare term."""
    has_coefficient = isinstance(left, tuple) and left[0] == "*" and isinstance(left[1], int)
    is_sum = isinstance(left, tuple) and left[0] == "+"
    return not (isinstance(left, int) or has_coefficient or is_sum or left in subtrees(right))


def spell(claim: Claim) -> str:
    """A comparison in JAX's syntax."""
    return "{} {} {}".format(*_sides(claim))


@functools.lru_cache(maxsize=1024)
def _sides(claim: Claim) -> tuple[Dim, str, Dim]:
    relation, a, b = claim
    if relation == "!=":
        raise ValueError("JAX has no `!=` constraint; use `<` or `>`")
    for part in nodes(claim):
        inside = {node for node in nodes(part) if node[0] not in "+*^"}
        if part[0] in ("max", "min") and len(inside) > MAX_IN_EXTREMUM:
            raise TooComplexError(
                f"a `max` or `min` has more than {MAX_IN_EXTREMUM} divisions and extrema"
            )
    scope = SymbolicScope()
    left, right = build_dim(a, scope), build_dim(b, scope)
    if relation == "==":
        return (right, "==", left) if isinstance(left, int) else (left, "==", right)
    if relation in ("<", ">"):
        return left, relation + "=", right + (1 if relation == ">" else -1)
    return left, relation, right
