"""Questions about two sizes."""

from collections.abc import Iterable, Sequence

from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import (
    RELATIONS,
    Claim,
    Claims,
    TooComplexError,
    opposite,
    show_sizes,
)
from shape_poly._proof.prove import proves, smallest, status
from shape_poly._proof.verdict import Verdict
from shape_poly._rules.conversions import as_dim, as_shape
from shape_poly._tracing import frames
from shape_poly._tracing.dims import Dim, scope_of
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import constraints_of, tree_of


class SizeDependentError(InconclusiveDimensionOperation, ValueError):
    """Shapes that fit at some sizes only. It can be caught as either of its base classes."""


def decide(a: Dim, relation: str, b: Dim) -> Verdict:
    """Settles a comparison of two dimensions, at all sizes that their scope allows.

    Each variable is at least 1. Sizes at which a divisor is zero are left out.

    Args:
        a: The left side.
        relation: One of `"=="`, `"!="`, `"<"`, `"<="`, `">"` and `">="`.
        b: The right side, concrete or of the same scope as `a`.

    Examples:
        >>> from shape_poly import decide, parse_spec
        >>> (h,) = parse_spec("h", (8,))
        >>> decide(h // 2 // 2, "==", h // 4).status
        'always'
        >>> decide(2 * (h // 2), "==", h)
        Verdict(status='sometimes', counterexample={'h': 1})
    """
    if not isinstance(relation, str) or relation not in RELATIONS:
        raise ValueError(f"decide: relation must be one of {list(RELATIONS)}, got {relation!r}.")
    a, b = as_dim(a), as_dim(b)
    if isinstance(a, int) and isinstance(b, int):
        return Verdict("always") if RELATIONS[relation](a, b) else Verdict("never", {})
    try:
        claim, given = _question(a, relation, b)
    except TooComplexError:
        return Verdict("unknown")
    verdict = Verdict(status(claim, given), smallest(("not", claim), given))
    if verdict.status in ("sometimes", "unknown") and (scope := _running_export(a, b)):
        for answer in (opposite(claim), claim):  # The caller may raise if either is unproved.
            scope.assume_false(answer, frames.consumer())
    return verdict


def always(a: Dim, relation: str, b: Dim) -> bool:
    """`bool(decide(a, relation, b))` for checked dimensions, without the counterexample."""
    if isinstance(a, int) and isinstance(b, int):
        return RELATIONS[relation](a, b)
    try:
        claim, given = _question(a, relation, b)
        if scope := _running_export(a, b):
            return scope.proves(claim) or scope.assume_false(claim, frames.consumer())
        return proves(claim, given)
    except TooComplexError:
        return False


def require(a: Dim, relation: str, b: Dim, complaint: str) -> None:
    """Raises `ValueError(complaint)`, with failing sizes, unless the comparison always holds."""
    if scope := _running_export(a, b):
        if not scope.ask((relation, tree_of(a), tree_of(b)), complaint):
            raise ValueError(complaint)
    elif not always(a, relation, b):
        verdict = decide(a, relation, b)
        error = ValueError if verdict.status == "never" else SizeDependentError
        raise error(complaint + failure_note(verdict))


def failure_note(verdict: Verdict) -> str:
    """A sentence, to be appended to a complaint, on where a claim fails."""
    if verdict.counterexample:
        return f" This fails at {show_sizes(verdict.counterexample)}."
    return " The solver reached its limit on this." if verdict.status == "unknown" else ""


def _question(a: Dim, relation: str, b: Dim) -> tuple[Claim, Claims]:
    return (relation, tree_of(a), tree_of(b)), constraints_of(scope_of(a, b))


def _running_export(a: Dim, b: Dim) -> ExportScope | None:
    scope = scope_of(a, b)
    return scope if isinstance(scope, ExportScope) and scope.is_tracing else None


def symbolic_equal_dim(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are proved equal at every allowed size.

    Examples:
        >>> from shape_poly import parse_spec, symbolic_equal_dim
        >>> h, w = parse_spec("h, w", (4, 4))
        >>> symbolic_equal_dim((h + 1) // 2, -(-h // 2)), symbolic_equal_dim(h, w)
        (True, False)
    """
    return always(as_dim(a), "==", as_dim(b))


def symbolic_equal_one_of_dim(d: Dim, dims: Iterable[Dim]) -> bool:
    """Whether `d` is proved equal to one of `dims`, the same one at every allowed size.

    Examples:
        >>> from shape_poly import parse_spec, symbolic_equal_one_of_dim
        >>> (h,) = parse_spec("h", (4,))
        >>> symbolic_equal_one_of_dim(h // 2 + (h + 1) // 2, [1, h])
        True
    """
    d, dims = as_dim(d), as_shape([*dims] if isinstance(dims, set) else dims)
    scope_of(d, *dims)
    return any(always(d, "==", other) for other in dims)


def symbolic_equal_shape(s1: Sequence[Dim], s2: Sequence[Dim]) -> bool:
    """Whether two shapes have one rank and are proved equal on every axis.

    Examples:
        >>> from shape_poly import parse_spec, symbolic_equal_shape
        >>> (h,) = parse_spec("h", (4,))
        >>> symbolic_equal_shape((h // 2 // 2, 3), (h // 4, 3))
        True
    """
    s1, s2 = as_shape(s1), as_shape(s2)
    scope_of(*s1, *s2)
    return len(s1) == len(s2) and all(always(a, "==", b) for a, b in zip(s1, s2, strict=True))
