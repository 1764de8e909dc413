"""Tries each hook as a user's code would meet it, so that a JAX on which one differs is refused.

A probe gets two symbolic sizes, whose concrete values are 6 and 4. `frames` counts this module as
the user's code.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from shape_poly._algebra.expression import Claim, Claims
from shape_poly._tracing.dims import Dim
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


def jax_is_told_unequal(a: Any, b: Any) -> bool:
    """JAX's own `==` records no condition, and the assumption behind its error is found."""
    with contextlib.suppress(ValueError):
        lax.broadcast_shapes((a,), (b,))
    claims = [assumed.claim for group in a.scope.calls.behind_errors() for assumed in group]
    return not a.scope.conditions and ("==", "a", "b") in claims and a != b and a.scope.conditions


def clamps(clamp: Callable[[Dim, Dim], Dim], prefix: str) -> Probe:
    def probe(a: Dim, b: Dim) -> bool:
        limit = 3 if clamp is jax.core.max_dim else 9
        # JAX's own `max` and `min` would know nothing of the conditions.
        return a >= 3 and a <= 9 and str(clamp(limit, a) if prefix else clamp(a, limit)) == "a"

    return probe


def gives_size(method: str) -> Probe:
    return lambda a, b: is_symbolic_dim(getattr(a, method)())


def takes_integer(method: str) -> Probe:
    return lambda a, b: type(getattr(a, method)(1)) is int


def casts_directly(a: Dim, b: Dim) -> bool:
    return "floor" in str(jax.make_jaxpr(lambda: lax.convert_element_type(a * 0.29, np.int32))())


def computes_as_python(name: str, is_reflected: bool) -> Probe:
    def probe(a: Any, b: Any) -> bool:
        function = getattr(operator, name)
        if name in ("floordiv", "mod") and not is_reflected:
            return asks(lambda a, b: function(a, b - 1))(a, b)
        result = function(0.5, a) if is_reflected else function(a, 0.5)
        is_float = type(result) is float and not isinstance(result, jax.Array)
        return is_float and not jax.make_jaxpr(lambda: result)().consts

    return probe


def rounds(name: str) -> Probe:
    return lambda a, b: getattr(a, f"__{name}__")() is a


def is_int(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(np.prod((a, b)), np.int64)


def formats(function: Callable[[Any], str]) -> Probe:
    return lambda a, b: function(a) == "a" and a.scope.formatted  # type: ignore[union-attr]


def pads(a: Dim, b: Dim) -> str:
    return f"{a:3d}"


def repeats(a: Dim, b: Dim) -> list[int]:
    return [0] * a


def unequal(a: Dim, b: Dim) -> bool:
    return jax.eval_shape(lambda: a != np.arange(2)).shape == (2,)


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


def nested_constants(a: Dim, b: Dim) -> bool:
    weights = np.arange(2, dtype=np.float32)
    with hoisting():
        return len(jax.make_jaxpr(lambda: jax.jit(lambda: lax.neg(weights))())().consts) == 1


def index(a: Dim, b: Dim) -> bool:
    return is_symbolic_dim(jax.core.max_dim(a, b)) and len(range(a)) == SIZES["a"]


def exact(a: Any, b: Any) -> bool:
    with np.errstate(over="ignore"):
        return (a * b)._evaluate(dict.fromkeys(SIZES, np.int32(2**20))) == 2**40


def einsum_path(a: Dim, b: Dim) -> bool:
    """JAX would take `a` for 8 here, and refuse before it asks whether that is 6."""
    with contextlib.suppress(TypeError):
        traced(functools.partial(jnp.einsum, "i,i"), (a,), (SIZES["a"],))
    return True
