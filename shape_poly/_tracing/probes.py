"""Tries each hook as a user's code would meet it, so that a JAX on which one differs is refused.

A probe gets two symbolic sizes, whose concrete values are 6 and 4. `frames` counts this module as
the user's code.
"""

import contextlib
import dataclasses
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shape_poly._algebra.expression import Claim, Claims
from shape_poly._tracing.dims import Dim
from shape_poly._tracing.patching import module_beside
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.weights import hoisting

Probe: TypeAlias = Callable[[Dim, Dim], Any]

SIZES = {"a": 6, "b": 4}


class ProbeScope(ExportScope):
    def simplest(self, claim: Claim) -> Claims:
        return (claim,)  # Simplifying it might load the solver.


def asks(use: Probe) -> Probe:
    """A probe that passes if `use` records a condition."""

    def probe(a: Any, b: Any) -> bool:
        use(a, b)
        return bool(a.scope.conditions)

    return probe


def settles(use: Probe) -> Probe:
    """A probe that passes if `use` is true, and records no condition."""
    return lambda a, b: use(a, b) and not a.scope.conditions  # type: ignore[union-attr]


def traced(fn: Callable[..., Any], *shapes: tuple[Dim, ...]) -> bool:
    """Whether `fn` gives an array."""
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return bool(jax.tree.leaves(jax.eval_shape(fn, *arguments)))


def lowering(a: Dim, b: Dim) -> bool:
    """Passes. Trying it takes a lowering, so `tracing.run` checks it on every export instead."""
    return True


def jax_is_told_unequal(a: Any, b: Any) -> bool:
    """JAX's own `==` records no condition, and the doubt behind its error is found."""
    with contextlib.suppress(ValueError):
        lax.broadcast_shapes((a,), (b,))
    claims = [doubt.claim for group in a.scope.doubts.behind_errors() for doubt in group]
    return not a.scope.conditions and ("==", "a", "b") in claims and a != b and a.scope.conditions


def clamps(clamp: Callable[[Dim, Dim], Dim], prefix: str) -> Probe:
    def probe(a: Dim, b: Dim) -> bool:
        limit = 3 if clamp is jax.core.max_dim else 9
        # JAX's own `max` and `min` would know nothing of the conditions.
        return a >= 3 and a <= 9 and str(clamp(limit, a) if prefix else clamp(a, limit)) == "a"

    return probe


def is_size(method: str) -> Probe:
    return lambda a, b: type(getattr(operator, method)(a, 1)) is type(a)


def unequal(a: Dim, b: Dim) -> bool:
    return a != b


def truth(a: Dim, b: Dim) -> bool:
    return bool(a - b)


def in_a_set(a: Dim, b: Dim) -> set[Dim]:
    return {a, b}


def whole_shape(a: Dim, b: Dim) -> bool:
    return traced(lambda x: x if x.shape != (b, 3) else None, (a, 2))


def equal_types(a: Dim, b: Dim) -> bool:
    return jax.core.ShapedArray((a,), np.float32) == jax.core.ShapedArray((b,), np.float32)


def conv(a: Dim, kernel: Dim, padding: Dim) -> Any:
    def fn(x: jax.Array, y: jax.Array) -> jax.Array:
        return lax.conv_general_dilated(x, y, (1,), [(padding, 0)])

    return traced(fn, (1, 1, a), (1, 1, kernel))


def derivative(fn: Callable[..., Any], a: Dim, b: Dim) -> bool:
    return traced(lambda x: jax.jvp(fn, [x], [x]), (a,))


def scan_length(a: Dim, b: Dim) -> Any:
    return traced(lambda x: lax.scan(lambda carry, _: (carry, ()), x, length=a), ())


@dataclasses.dataclass
class Calls:
    """Passes if a function of JAX's still calls the shim, where tracing that would take long.

    If JAX bypassed such a shim, it would raise its own error, and not give a wrong result.
    """

    function: Any
    name: str

    def __call__(self, a: Dim, b: Dim) -> bool:
        code = inspect.unwrap(self.function).__code__
        return any(self.name in c.co_names for c in (code, *filter(inspect.iscode, code.co_consts)))


def nested_constants(a: Dim, b: Dim) -> bool:
    weights = np.arange(2, dtype=np.float32)
    with hoisting():
        return len(jax.make_jaxpr(lambda: jax.jit(lambda: lax.neg(weights))())().consts) == 1


def index(a: Dim, b: Dim) -> bool:
    return isinstance(jax.core.max_dim(a, b), type(a)) and operator.index(a) == SIZES["a"]


def exact(a: Any, b: Any) -> bool:
    with np.errstate(over="ignore"):
        return (a * b)._evaluate(dict.fromkeys(SIZES, np.int32(2**20))) == 2**40


def einsum_path(a: Dim, b: Dim) -> Any:
    shapes = [jax.ShapeDtypeStruct((size,), np.float32) for size in (a, SIZES["a"])]
    plan = module_beside(jnp.einsum)._poly_einsum_handlers[type(a)]
    return plan("i,i", *shapes, einsum_call=True) and Calls(jnp.einsum, "_poly_einsum_handlers")(
        a, b
    )
