"""Export once for every size."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.errors import InconclusiveDimensionOperation
from jax.export import Exported

from shape_poly._algebra.expression import Claims, variables
from shape_poly._export.constraints import make_scope, parse_constraints, spell
from shape_poly._export.failure import Failure, diagnose
from shape_poly._export.refusal import explain
from shape_poly._export.spec import read_spec
from shape_poly._proof.prove import satisfiable
from shape_poly._tracing import hooks
from shape_poly._tracing.dims import tree_of
from shape_poly._tracing.scope import ExportScope


def export(
    fn: Callable[..., Any],
    *specs: Any,
    constraints: Iterable[str] = (),
    platforms: Sequence[str] | None = None,
    vjp_order: int = 0,
) -> Callable[..., Exported]:
    """Exports a JAX function once, for all sizes that the specs and constraints allow.

    Whatever tracing needs to know about the sizes is proved. Nothing is assumed: if the function
    works, or takes the same path, at only some of the sizes, it is refused.

    Args:
        fn: Any JAX function, jitted or not.
        *specs: One for each argument: text as for `parse_spec`, None for fixed sizes, or a pytree
            prefix of those. A variable means the same size in all of them.
        constraints: Comparisons that the variables satisfy, such as `"h % 16 == 0"`. The program
            checks them when it is called.
        platforms: Any of `"cpu"`, `"cuda"`, `"rocm"` and `"tpu"`; by default, this machine's.
        vjp_order: How many orders of gradient to trace too, so that serializing them cannot fail.

    Returns:
        A function from example arguments, arrays or `jax.ShapeDtypeStruct`s, to a
        `jax.export.Exported`. The examples give the dtypes, and the sizes for `_` and `...`.

    Raises:
        InconclusiveDimensionOperation: The outcome depends on the sizes. The message has the line,
            sizes at which it fails, and constraints with which a trial export succeeded.

    Examples:
        >>> import jax.numpy as jnp, shape_poly
        >>> def add_halves(x):
        ...     half = x.shape[0] // 2
        ...     return x[:half] + x[half:]
        >>> exported = shape_poly.export(add_halves, "n", constraints=["n % 2 == 0"])(jnp.ones(4))
        >>> exported.call(jnp.arange(6.0))
        Array([3., 5., 7.], dtype=float32)
    """
    if not callable(fn):
        raise TypeError(f"export: `fn` must be a function, got {fn!r}.")
    # Any name is taken, since a plugin's platform need not be installed here.
    if platforms is not None and not _is_list_of_names(platforms):
        raise TypeError(f"export: `platforms` must be a list such as ['cpu'], got {platforms!r}.")
    if not isinstance(vjp_order, numbers.Integral) or vjp_order < 0:
        raise ValueError(f"export: `vjp_order` must be 0 or a positive integer, got {vjp_order!r}.")
    given = parse_constraints(constraints)
    jitted = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(fn)

    def export_like(*examples: Any) -> Exported:
        hooks.install()
        equations = _example_equations(specs, examples, given)

        def attempt(constraints: Claims) -> Exported | Failure:
            scope = make_scope(ExportScope, constraints)
            arguments, _ = _abstract(specs, examples, scope)
            try:
                exported = derivative = jax.export.export(jitted, platforms=platforms)(*arguments)
                for _order in range(vjp_order):
                    derivative = derivative.vjp()
            except Exception as error:
                return diagnose(scope, error, variables(*equations))
            if scope.deferred:
                return Failure(
                    InconclusiveDimensionOperation(), scope.deferred.line, [scope.deferred]
                )
            return exported

        def traces_at_example() -> bool:
            try:
                jitted.trace(*examples)
            except Exception:
                return False
            return True

        outcome = attempt(given)
        if isinstance(outcome, Failure):
            raise explain(outcome, attempt, given, equations, traces_at_example)
        return outcome

    return export_like


def _is_list_of_names(value: object) -> bool:
    return isinstance(value, list | tuple) and {type(item) for item in value} == {str}


def _example_equations(specs: Sequence[Any], examples: Sequence[Any], given: Claims) -> Claims:
    """The equations that give the examples' sizes, checked against specs and constraints."""
    if len(specs) != len(examples):
        raise ValueError(
            f"export: got {len(specs)} specs for {len(examples)} arguments. Give one spec for each "
            "argument, and None for one whose sizes are fixed."
        )
    arguments, equations = _abstract(specs, examples, make_scope(ExportScope, given))
    if not satisfiable(equations):
        facts = ", ".join(
            dict.fromkeys(spell(claim) for claim in equations if claim[1] != claim[2])
        )
        raise ValueError(
            f"export: the examples' shapes contradict the specs, for they need all of {facts}, "
            "with each variable at least 1."
        )
    shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(arguments)]
    known = variables(*equations, *(tree_of(dim) for shape in shapes for dim in shape))
    if unknown := sorted({*variables(*given)} - {*known}):
        raise ValueError(
            f"export: the constraints mention {', '.join(unknown)}, which no spec does. "
            f"The specs' variables are: {', '.join(known) or 'none'}."
        )
    return equations


def _abstract(
    specs: Sequence[Any], examples: Sequence[Any], scope: ExportScope
) -> tuple[list[Any], Claims]:
    """The examples with symbolic shapes, and the equations that give back their own sizes."""
    equations: list[Any] = []

    def abstract_leaf(spec: str, leaf: Any) -> jax.ShapeDtypeStruct:
        is_struct = isinstance(leaf, jax.ShapeDtypeStruct)
        like = leaf if is_struct else jax.typeof(leaf)
        shape, found = read_spec(spec, like.shape, scope)
        equations.extend(found)
        sharding = leaf.sharding if is_struct else None
        return jax.ShapeDtypeStruct(shape, like.dtype, sharding=sharding, weak_type=like.weak_type)

    def abstract_subtree(spec: str | None, subtree: Any) -> Any:
        if spec is None:
            return subtree
        return jax.tree.map(lambda leaf: abstract_leaf(spec, leaf), subtree)

    arguments = []
    for index, (spec, example) in enumerate(zip(specs, examples, strict=True)):
        structure: Any
        leaves, structure = jax.tree.flatten(spec, is_leaf=lambda node: node is None)
        try:
            subtrees = structure.flatten_up_to(example)
        except ValueError:
            raise ValueError(
                f"export: the spec {spec!r} does not fit argument {index}, which has the structure "
                f"{jax.tree.structure(example)}. Give that structure or a prefix of it, with one "
                "string for a whole shape: 'b, h, 3'."
            ) from None
        arguments.append(structure.unflatten(map(abstract_subtree, leaves, subtrees)))
    return arguments, tuple(equations)
