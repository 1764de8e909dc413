"""Traces a function of arrays into the jaxprs that are masked."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr
from jax.interpreters import partial_eval

from shape_poly._algebra.expression import Claims, Sizes, Tree
from shape_poly._cases.attempts import Tracing
from shape_poly._cases.cross_check import Staged
from shape_poly._cases.driver import Cases
from shape_poly._cases.request import Request
from shape_poly._masking.sizes import Bucket
from shape_poly._tracing import weights
from shape_poly._tracing.dims import Dim
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import tree_of


class Traced(NamedTuple):
    """A function at symbolic or at concrete sizes.

    Attributes:
        jaxpr: Takes the `constants` and then the function's arrays, and returns the results'.
        structure: The pytree of the results.
    """

    jaxpr: ClosedJaxpr
    constants: list[Any]
    structure: Any
    scope: ExportScope | None = None

    def bucket(self, capacities: Mapping[str, Dim], witness: Sizes, given: Claims = ()) -> Bucket:
        """The sizes up to `capacities` at which this case and `given` hold, as at `witness`."""
        assert self.scope is not None
        return Bucket((*(self.scope.facts or ()), *given), witness, capacities)

    def view(self) -> Staged:
        return Staged(self.jaxpr, self.constants, self.structure.unflatten(self.jaxpr.out_avals))

    def result_shapes(self) -> list[tuple[Tree, ...]]:
        return [tuple(map(tree_of, aval.shape)) for aval in self.jaxpr.out_avals]


def trace(fn: Callable[..., Any], *types: Any) -> Traced:
    """`fn` at these types, with the arrays that it closes over as arguments."""
    with weights.hoisting(), jax.disable_jit(False):
        # A new function each time, since a trace that JAX has cached may be of another case.
        closed, results = jax.make_jaxpr(_afresh(fn), return_shape=True)(*types)
    return Traced(*lift_constants(closed), jax.tree.structure(results))


def _afresh(fn: Callable[..., Any]) -> Callable[..., Any]:
    def afresh(*arrays: Any) -> Any:
        return fn(*arrays)

    afresh.__name__ = getattr(fn, "__name__", "function")
    return afresh


def lift_constants(closed: ClosedJaxpr) -> tuple[ClosedJaxpr, list[Any]]:
    """A jaxpr without dead code that takes the constants of `closed` first; and those."""
    jaxpr = closed.jaxpr
    lifted = weights.without_constants(closed)
    keep = [False] * len(closed.consts) + [True] * len(jaxpr.invars)
    pruned, used = partial_eval.dce_jaxpr(lifted, [True] * len(jaxpr.outvars), instantiate=keep)
    return ClosedJaxpr(pruned, []), [
        c for c, is_used in zip(closed.consts, used, strict=False) if is_used
    ]


def traced_cases(
    request: Request, prepare: Callable[[Traced], Traced] = lambda x: x
) -> Cases[Traced]:
    """The cases of `request`, whose function takes a flat list of arrays."""

    def stage(*types: Any) -> Traced:
        return trace(request.options.fn, *types)

    def finish(scope: ExportScope, traced: Traced, _: list[Any]) -> Traced:
        return prepare(traced._replace(scope=scope))

    return Cases(request, Tracing(stage, Traced.view, finish))
