"""Lowers a trace to an `Exported`, and says which line is at fault where JAX will not store it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax import lax
from jax.export import Exported
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, jaxprs_in_params

from shape_poly._algebra.expression import evaluate
from shape_poly._cases.attempts import FinalError
from shape_poly._cases.refusal import located
from shape_poly._cases.request import Options
from shape_poly._masking.guards import CALLBACKS
from shape_poly._tracing import frames, tracing, weights
from shape_poly._tracing.dims import is_ours
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import tree_of


class CallbackError(FinalError, NotImplementedError):
    pass


class CustomCallError(FinalError, ValueError):
    pass


class ReferenceWriteError(FinalError, ValueError):
    pass


def without_references(caller: str, scope: ExportScope, closed: ClosedJaxpr) -> ClosedJaxpr:
    """A jaxpr that closes over the present value of each `jax.Ref` that `closed` reads."""
    if not any(isinstance(constant, jax.Ref) for constant in closed.consts):
        return closed
    if any(type(effect).__name__ in ("WriteEffect", "AccumEffect") for effect in closed.effects):
        writes = _lines_of(closed, lambda eqn: eqn.primitive.name in ("swap", "addupdate"))
        reason = "It writes to a `jax.Ref` that it closes over, and a program has no state."
        remedy = "Pass its value as an argument, and return the new one."
        raise ReferenceWriteError(f"{caller}: {located(next(writes, ()), reason, remedy)}")
    with jax.core.eval_context():
        values = [c[...] if isinstance(c, jax.Ref) else c for c in closed.consts]
    lifted = jaxpr_as_fun(ClosedJaxpr(weights.without_constants(closed), []))

    def run(*arrays: Any) -> list[Any]:
        pairs = zip(values, closed.consts, strict=True)
        return lifted(*(jax.new_ref(v) if isinstance(c, jax.Ref) else v for v, c in pairs), *arrays)

    return tracing.run(scope, jax.make_jaxpr(run), *closed.in_avals)


def lower(
    options: Options, scope: ExportScope, jitted: Any, arguments: Sequence[Any], jaxpr: Any
) -> Exported:
    """`jaxpr` is the user's function, which `jitted` runs."""
    export = jax.export.export(
        jitted, platforms=options.platforms, disabled_checks=options.disabled_checks
    )
    try:
        return tracing.export(scope, export, arguments, options.vjp_order)
    except (NotImplementedError, ValueError) as error:
        if "host_callbacks" in str(error):
            raise _callback_error(options.caller, jaxpr) from error
        if "no compatibility guarantees" in str(error):
            raise _custom_call_error(options, scope, jaxpr, str(error)) from None
        raise


def _callback_error(caller: str, jaxpr: Any) -> Exception:
    lines = next(_lines_of(jaxpr, lambda eqn: eqn.primitive.name in CALLBACKS), ())
    remedy = "Remove that call while you export, or return the values and handle them outside."
    if any("equinox" in line.file for line in lines):
        remedy = "Set the environment variable EQX_ON_ERROR=nan before Equinox is imported."
    reason = "It calls back into Python, which an exported program cannot do."
    return CallbackError(f"{caller}: {located(lines, reason, remedy)}")


def _custom_call_error(options: Options, scope: ExportScope, jaxpr: Any, report: str) -> Exception:
    targets = sorted({*re.findall(r'custom_call @"?([^"(]+)', report)})

    def makes_one(eqn: Any) -> bool:
        if eqn.primitive not in vars(lax.linalg).values():
            return eqn.params.get("target_name") in targets
        shapes = [[evaluate(tree_of(n), scope.sizes) for n in v.aval.shape] for v in eqn.invars]
        types = map(jax.ShapeDtypeStruct, shapes, (var.aval.dtype for var in eqn.invars))
        params = jax.tree.map(
            lambda p: evaluate(tree_of(p), scope.sizes) if is_ours(p) else p, eqn.params
        )
        traced = jax.jit(lambda *xs: eqn.primitive.bind(*xs, **params)).trace(*types)
        platforms = tuple(options.platforms) if options.platforms else None
        text = traced.lower(lowering_platforms=platforms).as_text()
        return any(target in text for target in targets)

    function = frames.library_function(lines := next(_lines_of(jaxpr, makes_one), ()))
    checks = ", ".join(f"jax.export.DisabledSafetyCheck.custom_call({t!r})" for t in targets)
    return CustomCallError(
        f"{options.caller}: "
        + located(
            lines,
            f"{f'`{function}`' if function else 'It'} calls {', '.join(targets)}, which JAX does "
            "not promise to keep in later versions.",
            f"If the same jaxlib will run the program, pass `disabled_checks=[{checks}]`.",
        )
    )


def _lines_of(jaxpr: Any, test: Callable[[Any], bool]) -> Iterator[tuple[frames.Line, ...]]:
    """For each equation that passes `test`. Its own lines begin at the innermost `jit`."""
    for eqn in jaxpr.eqns:
        nested = (
            lines for inner in jaxprs_in_params(eqn.params) for lines in _lines_of(inner, test)
        )
        for lines in [()] if test(eqn) else nested:
            yield (*frames.lines_of(eqn.source_info), *lines)
