"""Export as one program for every size."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.export import Exported
from jax.extend.core import jaxpr_as_fun

from shape_poly._algebra.expression import Claims
from shape_poly._cases.attempts import Outcome, Tracing
from shape_poly._cases.cross_check import Staged, require_unchanged_arguments
from shape_poly._cases.driver import Cases
from shape_poly._cases.refusal import refuse_one_program, splits
from shape_poly._cases.request import ExampleRequest, check_options
from shape_poly._export.lowering import lower, without_references
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.weights import constant_bytes

LARGE_CONSTANTS = 2**20  # bytes


def export(
    fn: Callable[..., Any],
    *specs: Any,
    constraints: Iterable[str] = (),
    platforms: Sequence[str] | None = None,
    vjp_order: int = 0,
    disabled_checks: Sequence[jax.export.DisabledSafetyCheck] = (),
) -> Callable[..., Exported]:
    """Exports a JAX function once, for all sizes that the specs and constraints allow.

    Whatever tracing needs to know about the sizes is proved. Nothing is assumed: if the function
    works, or takes the same path, at only some of the sizes, it is refused. `export_program` takes
    such a function too.

    Args:
        fn: Any JAX function, jitted or not.
        *specs: One for each argument: text as for `parse_spec`, None for fixed sizes, or a pytree
            prefix of those. A variable means the same size in all of them.
        constraints: Comparisons that the variables satisfy, such as `"h % 16 == 0"`. The program
            checks them when it is called.
        platforms: Any of `"cpu"`, `"cuda"`, `"rocm"` and `"tpu"`; by default, this machine's.
        vjp_order: How many orders of gradient to trace too, so that serializing them cannot fail.
        disabled_checks: As for `jax.export.export`.

    Returns:
        A function from example arguments, arrays or `jax.ShapeDtypeStruct`s, to a
        `jax.export.Exported`. The examples give the dtypes, and the sizes for `_` and `...`.

    Raises:
        InconclusiveDimensionOperation: The outcome depends on the sizes. The message has the line,
            sizes at which it differs, and constraints that admit the examples and with which a
            trial export succeeded.

    Warns:
        UserWarning: The function closes over more than a MiB of arrays, which every call at a new
            size would compile again.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def add_halves(x):
        ...     half = x.shape[0] // 2
        ...     return x[:half] + x[half:]
        >>> exported = shape_poly.export(add_halves, "n", constraints=["n % 2 == 0"])(jnp.ones(4))
        >>> exported.call(jnp.arange(6.0))
        Array([3., 5., 7.], dtype=float32)
    """
    options = check_options("export", fn, specs, constraints, platforms, vjp_order, disabled_checks)
    jitted = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(_hashable(fn))

    def finish(scope: ExportScope, traced: Any, arguments: list[Any]) -> tuple[Exported, int]:
        closed, run = without_references("export", scope, traced.jaxpr), jitted
        if closed is not traced.jaxpr:
            results, flat = jax.tree.structure(traced.out_info), jaxpr_as_fun(closed)
            run = jax.jit(lambda *args: jax.tree.unflatten(results, flat(*jax.tree.leaves(args))))
        return lower(options, scope, run, arguments, closed), constant_bytes(closed)

    def export_like(*examples: Any) -> Exported:
        def follow(given: Claims) -> tuple[Cases[tuple[Exported, int]], Outcome]:
            request = ExampleRequest(options._replace(given=given), examples)
            cases = Cases(request, Tracing(jitted.trace, Staged.of_jit, finish))
            return cases, cases.at(request.example)

        cases, outcome = follow(options.given)
        if outcome.product is None or splits(outcome):
            raise refuse_one_program(cases, outcome, lambda given: follow(given)[1])
        require_unchanged_arguments("export", fn, cases.request.concrete_arguments(outcome.sizes))
        exported, size = outcome.product
        if size > LARGE_CONSTANTS:
            warnings.warn(
                f"export: the function closes over {size / 2**20:.1f} MiB of arrays. They become "
                "constants, which make each new size slow and large to compile. Pass them as "
                "arguments, or use `export_program`, which does so for you.",
                stacklevel=2,
            )
        return exported

    return export_like


def _hashable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` hashes its function, and a model that holds arrays has no hash."""
    return fn if hasattr(fn, "__name__") else lambda *args: fn(*args)
