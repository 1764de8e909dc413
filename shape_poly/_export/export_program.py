"""Export with a case for each answer that the sizes can give."""

import functools
import numbers
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.export import Exported

from shape_poly._bucketing.arguments import labels_of
from shape_poly._cases import refusal
from shape_poly._cases.attempts import Tracing
from shape_poly._cases.cross_check import Staged, require_unchanged_arguments
from shape_poly._cases.driver import Cases, Exploration
from shape_poly._cases.request import (
    ExampleRequest,
    Options,
    Request,
    check_keywords,
    check_options,
)
from shape_poly._export import signatures
from shape_poly._export.lowering import lower, without_references
from shape_poly._export.padded_forms import PaddedExport
from shape_poly._proof.simplify import shortest
from shape_poly._serving.contents import Contents, StoredCase
from shape_poly._serving.program import Program
from shape_poly._serving.signature import Signature
from shape_poly._serving.structure import ARRAY, describe, namedtuples_in
from shape_poly._serving.weight_pool import WeightPool
from shape_poly._tracing import tracing, weights
from shape_poly._tracing.dispatch import is_jitted
from shape_poly._tracing.scope import ExportScope

MAX_FAILURES = 256  # sets of sizes that belong to no case, beyond `max_cases`


class _Lowered(NamedTuple):
    exported: Exported
    traced: Any
    jaxpr: Any
    constants: list[Any]
    scope: ExportScope


def export_program(
    fn: Callable[..., Any],
    *specs: Any,
    constraints: Iterable[str] = (),
    platforms: Sequence[str] | None = None,
    vjp_order: int = 0,
    max_cases: int = 64,
    keywords: Mapping[str, Any] | None = None,
    donate_argnums: int | Sequence[int] = (),
    disabled_checks: Sequence[jax.export.DisabledSafetyCheck] = (),
) -> Callable[..., Program]:
    """Exports a JAX function with its weights, for all sizes at which it runs.

    Where the sizes can answer one of its questions either way, each answer is traced as a case of
    its own. Sizes at which the function raises belong to no case. Where it needs a size as a Python
    int and the constraints leave few enough values, each value is a case. The arrays that it closes
    over are held once, and enter each case as arguments. JAX arrays are not copied for that, so do
    not donate them while the program is in use.

    Args:
        fn: Any JAX function, jitted or not. It is traced at least once for each case.
        *specs: As for `export`: for each argument, text such as `"b, h, w, 3"`, None for fixed
            sizes, or a pytree prefix of those.
        constraints: Comparisons that the variables satisfy, such as `"t <= 512"`.
        platforms: Any of `"cpu"`, `"cuda"`, `"rocm"` and `"tpu"`; by default, this machine's.
        vjp_order: How many times the program can be differentiated in its arguments.
        max_cases: The most cases to trace.
        keywords: The specs of examples that are given by keyword. One without has fixed sizes.
        donate_argnums: As for `jax.jit`. The arguments that a jitted `fn` donates are donated too.
        disabled_checks: As for `jax.export.export`.

    Returns:
        A function from example arguments, arrays or `jax.ShapeDtypeStruct`s, to a `Program`. An
        error that `fn` raises at the examples' sizes is raised as it is.

    Raises:
        InconclusiveDimensionOperation: There are more than `max_cases` cases, or the examples' own
            sizes cannot be exported. The message has the lines, and constraints that would do.

    Warns:
        UserWarning: There are sizes at which `fn` runs, but which cannot be exported; or the
            smallest sizes are left out, since they would pass `max_cases`.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def pad_to_even(x):
        ...     return jnp.pad(x, (0, 1)) if x.shape[0] % 2 else x
        >>> program = shape_poly.export_program(pad_to_even, "n")(jnp.ones(3))
        >>> [case.conditions for case in program.cases]
        [('mod(n, 2) == 1',), ('mod(n, 2) == 0',)]
    """
    options = check_options(
        "export_program", fn, specs, constraints, platforms, vjp_order, disabled_checks
    )
    if not isinstance(max_cases, numbers.Integral) or max_cases < 1:
        raise ValueError(
            f"export_program: `max_cases` must be a positive integer, got {max_cases!r}."
        )
    options = options._replace(max_cases=int(max_cases))

    try:
        donated = [*map(operator.index, labels_of(donate_argnums, ()))]
    except TypeError:
        raise TypeError(
            f"export_program: `donate_argnums` must be integers, got {donate_argnums!r}."
        ) from None
    named_specs = check_keywords("export_program", keywords)

    def export_like(*args: Any, **kwargs: Any) -> Program:
        examples = signatures.arrange(fn, specs, named_specs, args, kwargs)
        request = ExampleRequest(options._replace(specs=examples.specs), examples.values)

        def stage(*arguments: Any) -> Any:
            return examples.call(_jitted_afresh(fn).trace, *arguments)

        with weights.hoisting(), tracing.without_source_locations():
            cases = Cases(
                request, Tracing(stage, Staged.of_jit, functools.partial(_lower, options))
            )
            first = at_example = cases.at(request.example)
            first = first if first.product else cases.specialized_if_small(first)
            if first.product is None:
                raise refusal.unexportable(request, at_example)
            concrete = request.concrete_arguments(first.sizes)
            require_unchanged_arguments(options.caller, fn, concrete, examples.call)
            signature = signatures.signature_of(request, examples, first.product.traced, donated)
            found = cases.starting_from(first)
            contents, given_up = _gather(request, signature, found, examples, stage)
            if first is not at_example and not found.is_small(at_example.claims):
                raise refusal.unexportable(request, at_example)
        if given_up:
            lines = ["export_program: the function runs at some sizes that the program refuses."]
            warnings.warn("\n".join([*lines, *given_up]), stacklevel=2)
        return Program(contents)

    return export_like


def _lower(options: Options, scope: ExportScope, traced: Any, _: list[Any]) -> _Lowered:
    closed = without_references(options.caller, scope, traced.jaxpr)
    run, constants = weights.with_weights_as_arguments(closed)
    is_one_array, count = describe(traced.out_info) == ARRAY, len(constants)

    def case(*arrays: Any) -> Any:
        frozen = map(jax.lax.stop_gradient, arrays[:count]) if options.vjp_order else arrays[:count]
        results = run(*frozen, *arrays[count:])
        return results[0] if is_one_array else results

    types = [*map(jax.typeof, constants), *traced.jaxpr.in_avals]
    structs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
    exported = lower(options, scope, jax.jit(case), structs, traced.jaxpr)
    return _Lowered(exported, traced, closed, constants, scope)


def _jitted_afresh(fn: Callable[..., Any]) -> Any:
    """A trace that JAX has cached might hold weights that have changed since."""
    if is_jitted(fn):
        return fn  # It may have static arguments.

    def afresh(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    return jax.jit(functools.update_wrapper(afresh, fn, assigned=("__name__",), updated=()))


def _gather(
    request: Request,
    signature: Signature,
    found: Exploration[_Lowered],
    examples: signatures.Examples,
    stage: Callable[..., Any],
) -> tuple[Contents, list[str]]:
    options, pool = request.options, WeightPool()
    without_fn = options._replace(fn=len)  # A program must not keep the model alive.
    cases: list[StoredCase] = []
    seen, given_up = [], []
    for outcome in found:
        seen.append(outcome._replace(product=None, error=None))
        is_full = len(cases) + (outcome.status == "traced") > options.max_cases
        is_full |= len(seen) > options.max_cases + MAX_FAILURES
        if is_full and (small := found.only_small_left(also=outcome)):
            given_up.append(refusal.too_many_small_cases(options, small))
            break
        if is_full:
            raise refusal.too_many_cases(request, seen)
        if outcome.product is not None:
            exported, traced, jaxpr, constants, scope = outcome.product
            case = StoredCase(
                conditions=shortest(outcome.claims, request.given, outcome.sizes),
                limits=outcome.limits,
                serialized=bytes(exported.serialize(options.vjp_order)),
                weights=tuple(pool.position(constant, bool(cases)) for constant in constants),
                results=describe(traced.out_info),
                namedtuples=namedtuples_in(traced.out_info),
                weak_results=tuple(i for i, a in enumerate(traced.jaxpr.out_avals) if a.weak_type),
                mask=PaddedExport(without_fn, signature.names, scope, jaxpr),
                classes=jax.tree.structure(traced.out_info),
            )
            cases.append(case)
            signature = signatures.with_weak_types(
                signature, request, examples, stage, outcome.sizes, traced
            )
        elif outcome.status == "untraceable":
            given_up.append(refusal.given_up(request, outcome))
        if found.count_left() > options.max_cases and (small := found.only_small_left()):
            given_up.append(refusal.too_many_small_cases(options, small))
            break
    name = getattr(options.fn, "__name__", type(options.fn).__name__)
    contents = Contents(
        name, signature, tuple(cases), tuple(pool.arrays), options.vjp_order, jax.__version__
    )
    return contents, given_up
