"""The true sizes of a masked program, and the lengths of the buffers that hold them."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import max_dim
from jax.export import is_symbolic_dim

from shape_poly._algebra.expression import (
    FUNCTIONS,
    MAX_SIZE,
    OPERATORS,
    Claim,
    Claims,
    Sizes,
    Tree,
    bearing_on,
    evaluate,
    nodes,
    show,
)
from shape_poly._cases.constraints import build_dim
from shape_poly._proof.bounds import interval
from shape_poly._proof.extremes import largest, upper_bound
from shape_poly._proof.prove import proves
from shape_poly._tracing.dims import Dim, scope_of
from shape_poly._tracing.trees import tree_of

Extent: TypeAlias = "int | Size"
TrueShape: TypeAlias = "tuple[int | Size, ...]"


class Size:
    """A size that varies within a bucket. Sizes that are proved equal are one object.

    Arithmetic gives another `Size`, or an int if the result does not vary.
    """

    def __init__(self, bucket: "Bucket", tree: Tree) -> None:
        self.bucket, self.tree = bucket, tree

    @functools.cached_property
    def most(self) -> Dim:
        return self.bucket.bound(self.tree)

    @functools.cached_property
    def least(self) -> Dim:
        return -self.bucket.bound(("*", -1, self.tree))

    def _apply(self, operator: str, other: Extent) -> Extent:
        return self.bucket.size((operator, self.tree, _tree(other)))

    def __add__(self, other: Extent) -> Extent:
        return self if other == 0 else self._apply("+", other)

    def __mul__(self, other: Extent) -> Extent:
        return self if other == 1 else self.bucket.size(("*", _tree(other), self.tree))

    def __floordiv__(self, other: Extent) -> Extent:
        return self._apply("floordiv", other)

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return 0 if other is self else self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return show(self.tree)


def _tree(size: Extent) -> Tree:
    return size.tree if isinstance(size, Size) else int(size)


def varies(*sizes: Any) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def most(size: Extent) -> Dim:
    return size.most if isinstance(size, Size) else size


def least(size: Extent) -> Dim:
    return size.least if isinstance(size, Size) else size


def buffer(size: Extent) -> Dim:
    """The length of the buffer for an axis. That of one which varies is never empty."""
    return max_dim(size.most, 1) if isinstance(size, Size) else size


def buffers(shape: Sequence[Extent]) -> tuple[Dim, ...]:
    return tuple(map(buffer, shape))


class Bucket:
    """The sizes that one masked program serves.

    Attributes:
        limits: Claims that must hold too, or the program's int32 arithmetic would overflow.
    """

    def __init__(self, facts: Claims, witness: Sizes, capacities: Mapping[str, Dim]) -> None:
        """The sizes at which `facts` hold, as they do at `witness`, up to `capacities`.

        With symbolic capacities, named as the variables are, the program serves every bucket.
        """
        self.names = tuple(capacities)
        self.limits: dict[Claim, None] = {}
        self._scope = scope_of(*capacities.values())
        caps = () if self._scope else tuple(("<=", *pair) for pair in capacities.items())
        self._given, self.witness = (*caps, *facts), witness
        self._sizes: dict[Tree, Extent] = {}
        self._by_value: dict[int, list[Size]] = {}
        self._lock = threading.RLock()

    def size(self, tree: Tree) -> Extent:
        if isinstance(tree, int):
            return tree
        with self._lock:
            if tree not in self._sizes:
                self._sizes[tree] = self._identify(tree)
            return self._sizes[tree]

    def read(self, value: Any) -> Any:
        """A dimension, or nested tuples that hold some, with sizes in place of the dimensions."""
        if is_symbolic_dim(value):
            return self.size(tree_of(value))
        return type(value)(map(self.read, value)) if type(value) in (tuple, list) else value

    def bound(self, tree: Tree) -> Dim:
        if self._scope:
            return build_dim(upper_bound(tree, self._given), self._scope)
        return largest(tree, self._given)

    def limit(self, tree: Tree) -> None:
        """Notes that the program computes `tree`. Sums and products may wrap around on the way."""
        operands = (x for node in nodes(tree) if node[0] in FUNCTIONS for x in node[1:])
        for part in (tree, *operands):
            low, high = interval(part, self._given, MAX_SIZE)
            claims = [("<=", part, MAX_SIZE)] * (high > MAX_SIZE)
            self.limits |= dict.fromkeys(claims + [(">=", part, -MAX_SIZE)] * (low < -MAX_SIZE))

    def is_never_negative(self, tree: Tree) -> bool:
        return interval(tree, self._given)[0] >= 0

    def is_at_least(self, size: Extent, bound: int) -> bool:
        return self.proves((">=", _tree(size), bound))

    def proves(self, claim: Claim) -> bool:
        return proves(claim, bearing_on(claim, self._given))

    def _identify(self, tree: Tree) -> Extent:
        def equals(other: Tree) -> bool:
            return self.proves(("==", tree, other))

        value = evaluate(tree, self.witness)
        if equals(value):
            return value
        alike = self._by_value.setdefault(value, [])
        if (known := next((size for size in alike if equals(size.tree)), None)) is None:
            alike.append(known := Size(self, tree))
        return known


TRACED_OPERATORS: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    "max": jnp.maximum,
    "min": jnp.minimum,
    "and": lambda *claims: functools.reduce(jnp.logical_and, claims),
}


def compute(tree: Tree, variables: Mapping[str, jax.Array], bucket: Bucket) -> Any:
    """The value of a tree, from traced variables."""
    if not isinstance(tree, tuple):
        return variables[tree] if isinstance(tree, str) else tree
    operator, *operands = tree
    values = [compute(operand, variables, bucket) for operand in operands]
    match tree:
        case ("floordiv" | "mod", a, int(k)) if k > 0 and bucket.is_never_negative(a):
            # Rounding towards zero is one instruction, and Python's rounding is eight.
            dividend = jnp.asarray(values[0])
            return (lax.div if operator == "floordiv" else lax.rem)(
                dividend, dividend.dtype.type(k)
            )
        case ("+" | "*", *_):
            return functools.reduce(jnp.add if operator == "+" else jnp.multiply, values)
    return TRACED_OPERATORS[operator](*values)
