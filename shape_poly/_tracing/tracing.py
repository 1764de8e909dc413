"""Runs one trace of an export, and finishes its result."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
from jax.errors import InconclusiveDimensionOperation
from jax.export import Exported

from shape_poly._algebra.overflow import without_positive_offsets
from shape_poly._proof.clamps import without_settled_clamps
from shape_poly._tracing.dims import is_ours
from shape_poly._tracing.numbers.shadows import shadowing
from shape_poly._tracing.patching import UnsupportedJaxError, module_beside
from shape_poly._tracing.scope import RUNNING, ExportScope
from shape_poly._tracing.trees import build, tree_of

Result = TypeVar("Result")


def run(scope: ExportScope, step: Callable[..., Result], *args: Any) -> Result:
    """Calls `step`, which traces or lowers. Errors report only the frames below this call."""
    config = module_beside(jax.typeof, "config")
    emitted, outer = scope.checks_emitted, RUNNING.set(scope)
    try:
        with (
            jax.check_tracer_leaks(False),  # The scope holds frames, and so tracers.
            config.traceback_filtering("off"),  # The error has to show which function raised it.
            shadowing([*scope.lessons.namespaces.values()]),
        ):
            result = step(*args)
    finally:
        RUNNING.reset(outer)
    if scope.failure:
        raise scope.failure
    if isinstance(result, Exported):
        _require_checks(result, scope, has_new_checks=scope.checks_emitted > emitted)
    return result


def _require_checks(exported: Exported, scope: ExportScope, has_new_checks: bool) -> None:
    if any(is_ours(dim) for aval in exported.in_avals for dim in aval.shape) and not has_new_checks:
        raise UnsupportedJaxError("has changed how an exported program checks its arguments")
    if scope.bypassed_lowering:
        raise UnsupportedJaxError("has changed how an exported program computes its sizes")


@contextlib.contextmanager
def without_source_locations() -> Iterator[None]:
    """Within it, a lowering holds no paths of source files."""
    config = module_beside(jax.typeof, "config")
    with config.include_full_tracebacks_in_locations(True), config.traceback_in_locations_limit(0):
        yield


def export(
    scope: ExportScope, lower: Callable[..., Exported], arguments: Sequence[Any], vjp_order: int
) -> Exported:
    """Lowers a function that is being traced in `scope`, with so many orders of gradient."""
    derivatives = [run(scope, lower, *arguments)]
    for _ in range(vjp_order):
        derivatives.append(run(scope, derivatives[-1].vjp))
    return _finish(scope, derivatives[0], derivatives[1:])


def _finish(scope: ExportScope, exported: Exported, derivatives: list[Exported]) -> Exported:
    """`exported` as it is handed out, with the gradients that were traced beside it.

    JAX traces a further gradient when it is first asked for. That may add no condition.
    """

    @functools.cache
    def trace_gradient() -> Exported | Exception:
        if derivatives:
            return _finish(scope, derivatives[0], derivatives[1:])
        known = len(scope.conditions)
        scope.is_tracing = True
        try:
            derivative = run(scope, exported.vjp)
            reasons = [c.reason for c in scope.conditions[known:] if c.kind != "divisor"]
            if not reasons and any(scope.calls.behind_errors()):
                reasons = ["It catches an error that depends on the sizes."]
        except Exception as error:
            return error  # Kept, since JAX's caches would hide the cause from a second try.
        finally:
            scope.stop()
        if reasons:
            return InconclusiveDimensionOperation(
                f"Cannot export the gradient for every size. {reasons[0]} Pass `vjp_order` to "
                "`export`, which then says where, and what repairs it."
            )
        return _finish(scope, derivative, [])

    def get_vjp(_: Exported) -> Exported:
        if isinstance(outcome := trace_gradient(), Exception):
            raise outcome
        return outcome

    def respell(aval: Any) -> Any:
        """JAX computes the result shapes of a loaded program itself, in int32."""
        if not any(map(is_ours, aval.shape)):
            return aval
        sizes = [
            without_settled_clamps(size, scope.given(size)) for size in map(tree_of, aval.shape)
        ]
        shape = tuple(build(without_positive_offsets(size), scope) for size in sizes)
        return aval.update(shape=shape)

    return dataclasses.replace(
        exported, out_avals=tuple(map(respell, exported.out_avals)), _get_vjp=get_vjp
    )
