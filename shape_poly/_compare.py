"""Questions about two sizes."""

import dataclasses
from collections.abc import Iterable, Sequence

from shape_poly._dims import Dim, as_dim, as_shape, constraints_of, scope_of, tree_of
from shape_poly._expression import RELATIONS, TooComplexError
from shape_poly._prove import Status, proves, smallest, status


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The answer of `decide`. It is true only if the claim always holds.

    Attributes:
        status: `"always"`, `"never"`, `"sometimes"`, or `"unknown"` if the solver's limit was
            reached.
        counterexample: The smallest allowed sizes at which the claim fails, by variable; None if
            there are none or none were found.
    """

    status: Status
    counterexample: dict[str, int] | None = None

    def __bool__(self) -> bool:
        return self.status == "always"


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
    given = constraints_of(scope_of(a, b))
    try:
        claim = (relation, tree_of(a), tree_of(b))
    except TooComplexError:
        return Verdict("unknown")
    failing = smallest(("not", claim), given)
    return Verdict(status(claim, given), None if failing is None else dict(failing))


def always(a: Dim, relation: str, b: Dim) -> bool:
    """`bool(decide(a, relation, b))` for checked dimensions, without the counterexample."""
    if isinstance(a, int) and isinstance(b, int):
        return RELATIONS[relation](a, b)
    given = constraints_of(scope_of(a, b))
    try:
        return (relation == "==" and str(a) == str(b)) or proves(
            (relation, tree_of(a), tree_of(b)), given
        )
    except TooComplexError:
        return False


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
