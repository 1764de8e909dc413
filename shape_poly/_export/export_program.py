"""Export with a case for each answer that the sizes can give."""

import functools
import numbers
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.export import Exported

from shape_poly._cases import refusal
from shape_poly._cases.attempts import Outcome, Tracing
from shape_poly._cases.driver import Cases
from shape_poly._cases.request import ExampleRequest, Request, check_options
from shape_poly._export.padded_forms import PaddedExport
from shape_poly._proof.simplify import shortest
from shape_poly._serving.contents import Contents, StoredCase
from shape_poly._serving.file import digest
from shape_poly._serving.program import Program
from shape_poly._serving.signature import Argument, Signature
from shape_poly._serving.structure import ARRAY, describe, static_fields
from shape_poly._tracing import tracing, weights
from shape_poly._tracing.scope import ExportScope

MAX_FAILURES = 256  # sets of sizes that belong to no case, beyond `max_cases`


class _Lowered(NamedTuple):
    exported: Exported
    traced: Any
    constants: list[Any]
    scope: ExportScope


def export_program(
    fn: Callable[..., Any],
    *specs: Any,
    constraints: Iterable[str] = (),
    platforms: Sequence[str] | None = None,
    vjp_order: int = 0,
    max_cases: int = 64,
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

    Returns:
        A function from example arguments, arrays or `jax.ShapeDtypeStruct`s, to a `Program`. An
        error that `fn` raises at the examples' sizes is raised as it is.

    Raises:
        InconclusiveDimensionOperation: There are more than `max_cases` cases, or the examples' own
            sizes cannot be exported. The message has the lines, and constraints that would do.

    Warns:
        UserWarning: There are sizes at which `fn` runs, but which cannot be exported.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def pad_to_even(x):
        ...     return jnp.pad(x, (0, 1)) if x.shape[0] % 2 else x
        >>> program = shape_poly.export_program(pad_to_even, "n")(jnp.ones(3))
        >>> [case.conditions for case in program.cases]
        [('mod(n, 2) == 1',), ('mod(n, 2) == 0',)]
    """
    options = check_options("export_program", fn, specs, constraints, platforms, vjp_order)
    if not isinstance(max_cases, numbers.Integral) or max_cases < 1:
        raise ValueError(
            f"export_program: `max_cases` must be a positive integer, got {max_cases!r}."
        )
    options = options._replace(max_cases=int(max_cases))

    def stage(*arguments: Any) -> Any:
        return _jitted_afresh(fn).trace(*arguments)

    def finish(scope: ExportScope, traced: Any, _: list[Any]) -> _Lowered:
        run, constants = weights.with_weights_as_arguments(traced.jaxpr)
        is_one_array = describe(traced.out_info) == ARRAY

        def case(*arrays: Any) -> Any:
            frozen = map(
                jax.lax.stop_gradient if vjp_order else lambda x: x, arrays[: len(constants)]
            )
            results = run(*frozen, *arrays[len(constants) :])
            return results[0] if is_one_array else results

        types = [*map(jax.typeof, constants), *traced.jaxpr.in_avals]
        structs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
        lower = jax.export.export(jax.jit(case), platforms=platforms)
        return _Lowered(tracing.export(scope, lower, structs, vjp_order), traced, constants, scope)

    def export_like(*examples: Any) -> Program:
        request = ExampleRequest(options, examples)
        with weights.hoisting(), tracing.without_source_locations():
            cases = Cases(request, Tracing(stage, finish))
            first = cases.at(request.example)
            if first.product is None:
                raise refusal.unexportable(request, first)
            contents, given_up = _gather(request, cases.starting_from(first), first.product)
        if given_up:
            lines = ["export_program: the function runs at some sizes that the program refuses."]
            warnings.warn("\n".join([*lines, *given_up]), stacklevel=2)
        return Program(contents)

    return export_like


def _jitted_afresh(fn: Callable[..., Any]) -> Any:
    """A trace that JAX has cached might hold weights that have changed since."""
    if type(fn) is type(jax.jit(len)):
        return fn  # It may have static arguments.

    def afresh(*args: Any) -> Any:
        return fn(*args)

    return jax.jit(functools.update_wrapper(afresh, fn, assigned=("__name__",), updated=()))


def _gather(
    request: Request, found: Iterable[Outcome[_Lowered]], first: _Lowered
) -> tuple[Contents, list[str]]:
    options, pool = request.options, _WeightPool()
    without_fn = options._replace(fn=len)  # A program must not keep the model alive.
    cases: list[StoredCase] = []
    seen, given_up = [], []
    signature = _signature(request, first.traced)
    names = signature.names
    for outcome in found:
        seen.append(outcome._replace(product=None, error=None))
        is_case = outcome.status == "traced"
        if len(cases) + is_case > options.max_cases or len(seen) > options.max_cases + MAX_FAILURES:
            raise refusal.too_many_cases(request, seen)
        if outcome.product is not None:
            exported, traced, constants, scope = outcome.product
            case = StoredCase(
                conditions=shortest(outcome.claims, request.given, outcome.sizes),
                limits=outcome.limits,
                serialized=bytes(exported.serialize(options.vjp_order)),
                weights=tuple(pool.position(constant, bool(cases)) for constant in constants),
                results=describe(traced.out_info),
                weak_results=tuple(i for i, a in enumerate(traced.jaxpr.out_avals) if a.weak_type),
                mask=PaddedExport(without_fn, names, scope, traced.jaxpr),
                classes=jax.tree.structure(traced.out_info),
            )
            cases.append(case)
        elif outcome.status == "untraceable":
            given_up.append(refusal.given_up(request, outcome))
    name = getattr(options.fn, "__name__", type(options.fn).__name__)
    contents = Contents(
        name, signature, tuple(cases), tuple(pool.arrays), options.vjp_order, jax.__version__
    )
    return contents, given_up


def _signature(request: Request, traced: Any) -> Signature:
    infos, avals = traced.args_info[0], traced.jaxpr.in_avals
    shapes = _of_traced_arguments(request.shapes(), avals)
    positions = [i for i, info in enumerate(infos) for _ in jax.tree.leaves(info)]
    paths = [f"args{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(infos)]
    names = traced.jaxpr.jaxpr.debug_info.arg_names or paths
    arguments = tuple(
        Argument(position, name or path, aval.dtype, shape)
        for position, name, path, aval, shape in zip(
            positions, names, paths, avals, shapes, strict=True
        )
    )
    signature = Signature(describe(infos), arguments, request.given, static_fields(infos))
    concrete = jax.tree.leaves(request.concrete_arguments(request.example))
    examples = _of_traced_arguments([getattr(leaf, "shape", ()) for leaf in concrete], avals)
    try:
        signature.sizes(tuple(examples[i] for i in signature.symbolic))
    except ValueError as error:
        raise ValueError(
            "export_program: the variables cannot be worked out from the arguments' sizes. Each "
            "needs an axis in which it is the only new one, and is neither divided nor squared."
        ) from error
    return signature


def _of_traced_arguments(shapes: Sequence[Any], avals: Sequence[Any]) -> list[tuple[Any, ...]]:
    """One shape for each of `avals`, from `shapes` that also list a `jit`'s static arguments.

    A static argument holds no array, so the shapes of rank 1 and up match in order.
    """
    remaining = filter(None, shapes)
    return [tuple(next(remaining)) if aval.shape else () for aval in avals]


class _WeightPool:
    """Holds each weight once, also where every trace makes its own copy or view of it."""

    def __init__(self) -> None:
        self.arrays: list[jax.Array] = []
        self._by_identity: dict[int, int] = {}
        self._digests: dict[int, str] = {}

    def position(self, constant: Any, is_later_case: bool) -> int:
        if id(constant) in self._by_identity:
            return self._by_identity[id(constant)]
        is_jax_array = isinstance(constant, jax.Array)
        if is_later_case or not is_jax_array:  # Reading weights back from a device is slow.
            kind = (constant.shape, constant.dtype)
            alike = [i for i, array in enumerate(self.arrays) if (array.shape, array.dtype) == kind]
            wanted = digest(constant) if alike else None
            for i in alike:
                if i not in self._digests:
                    self._digests[i] = digest(self.arrays[i])
                if self._digests[i] == wanted:
                    return i
        with jax.ensure_compile_time_eval():
            # A NumPy array is copied, so that changing it later does not change the program.
            self.arrays.append(constant if is_jax_array else jax.device_put(np.array(constant)))
        self._by_identity[id(self.arrays[-1])] = len(self.arrays) - 1
        return len(self.arrays) - 1
