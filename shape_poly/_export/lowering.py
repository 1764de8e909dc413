"""Lowers a trace to an `Exported`, and says which line is at fault where JAX will not store it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.export import Exported
from jax.extend.core import jaxprs_in_params

from shape_poly._cases.attempts import FinalError
from shape_poly._cases.refusal import located
from shape_poly._cases.request import Options
from shape_poly._masking.guards import CALLBACKS
from shape_poly._tracing import frames, tracing
from shape_poly._tracing.scope import ExportScope


class CallbackError(FinalError, NotImplementedError):
    pass


class CustomCallError(FinalError, ValueError):
    pass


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
            raise _custom_call_error(options.caller, jaxpr, str(error)) from None
        raise


def _callback_error(caller: str, jaxpr: Any) -> Exception:
    lines = next(_lines_of(jaxpr, lambda eqn: eqn.primitive.name in CALLBACKS), ())
    remedy = "Remove that call while you export, or return the values and handle them outside."
    if any("equinox" in line.file for line in lines):
        remedy = "Set the environment variable EQX_ON_ERROR=nan before Equinox is imported."
    reason = "It calls back into Python, which an exported program cannot do."
    return CallbackError(f"{caller}: {located(lines, reason, remedy)}")


def _custom_call_error(caller: str, jaxpr: Any, report: str) -> Exception:
    targets = sorted({*re.findall(r'custom_call @"?([^"(]+)', report)})

    def makes_one(eqn: Any) -> bool:
        name = eqn.params.get("target_name", eqn.primitive.name)
        return any(name in target for target in targets) and len(name) > 2

    checks = ", ".join(f"jax.export.DisabledSafetyCheck.custom_call({t!r})" for t in targets)
    return CustomCallError(
        f"{caller}: "
        + located(
            next(_lines_of(jaxpr, makes_one), ()),
            f"It calls {', '.join(targets)}, which JAX does not promise to keep in later versions.",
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
