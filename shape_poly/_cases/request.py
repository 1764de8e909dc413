"""What a user asks to export: a function, its specs and constraints, and example arguments."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.export import SymbolicScope, is_symbolic_dim

from shape_poly._algebra.expression import (
    Claim,
    Claims,
    Sizes,
    Tree,
    evaluate,
    nesting,
    nodes,
    show,
    variables,
)
from shape_poly._algebra.normal import normalize
from shape_poly._algebra.solve import solve
from shape_poly._cases.constraints import (
    build_dim,
    check_for_export,
    make_scope,
    parse_constraints,
    spell,
)
from shape_poly._cases.spec import read_spec, spec_sizes
from shape_poly._proof.prove import ANY, satisfiable, smallest
from shape_poly._tracing.dims import Dim, scope_of
from shape_poly._tracing.operators import MAX_CLAMP_NESTING
from shape_poly._tracing.trees import tree_of


class Options(NamedTuple):
    """The checked arguments of `export` or `export_program`, whose name is `caller`."""

    caller: str
    fn: Callable[..., Any]
    specs: Sequence[Any]
    given: Claims
    platforms: Sequence[str] | None
    vjp_order: int
    max_cases: int = 64
    disabled_checks: Sequence[jax.export.DisabledSafetyCheck] = ()


def check_options(
    caller: str,
    fn: Callable[..., Any],
    specs: Sequence[Any],
    constraints: Iterable[str],
    platforms: Sequence[str] | None,
    vjp_order: int,
    disabled_checks: Any = (),
) -> Options:
    if not callable(fn):
        raise TypeError(f"{caller}: `fn` must be a function, got {fn!r}.")
    # Any name is taken, since a plugin's platform need not be installed here.
    is_list = isinstance(platforms, list | tuple) and {*map(type, platforms)} == {str}
    if platforms is not None and not is_list:
        raise TypeError(f"{caller}: `platforms` must be a list such as ['cpu'], got {platforms!r}.")
    if not isinstance(vjp_order, numbers.Integral) or vjp_order < 0:
        raise ValueError(
            f"{caller}: `vjp_order` must be 0 or a positive integer, got {vjp_order!r}."
        )
    kind = jax.export.DisabledSafetyCheck
    is_list = isinstance(disabled_checks, list | tuple)
    if not (is_list and all(isinstance(check, kind) for check in disabled_checks)):
        raise TypeError(
            f"{caller}: `disabled_checks` must be a list of `jax.export.DisabledSafetyCheck`s, got "
            f"{disabled_checks!r}."
        )
    given = check_for_export(parse_constraints(constraints))
    return Options(
        caller, fn, specs, given, platforms, int(vjp_order), disabled_checks=disabled_checks
    )


def check_keywords(caller: str, keywords: Any) -> Mapping[str, Any]:
    if not isinstance(keywords, Mapping | None) or not all(type(k) is str for k in keywords or ()):
        raise TypeError(
            f"{caller}: `keywords` must be a dict of specs by name, such as {{'mask': 'b, t'}}, "
            f"got {keywords!r}."
        )
    return keywords or {}


class _Leaf:
    """An array whose sizes are formulas. In all else it is `like` an example."""

    def __init__(self, like: Any, sizes: Sequence[Any]) -> None:
        self.like, self.sizes = like, tuple(sizes)

    def abstract(self, size_of: Callable[[Tree], Dim]) -> Any:
        shape = tuple(size if is_symbolic_dim(size) else size_of(size) for size in self.sizes)
        return self.like.update(shape=shape)


class _Example(_Leaf):
    """An example array that has a spec."""

    def __init__(self, spec: str, example: Any, scope: SymbolicScope) -> None:
        if not isinstance(example, jax.ShapeDtypeStruct):
            aval = jax.typeof(example)
            example = jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
        self.dims, self.equations = read_spec(spec, example.shape, scope)
        super().__init__(example, spec_sizes(spec, example.shape))


class Request:
    """Arguments whose sizes are formulas, and what is given about their variables.

    Attributes:
        names: The variables that decide the arguments' sizes.
        example: Sizes at which to begin.
    """

    def __init__(self, options: Options, types: Sequence[Any], example: Sizes) -> None:
        """For a function of arrays of these `types`, whose shapes are the specs of `options`."""
        self.options, self.given, self.example = options, options.given, example
        self._arguments: list[Any] = [*map(_Leaf, types, options.specs)]
        self._sizes = [size for shape in options.specs for size in shape]
        self.names = variables(*self._sizes)

    def symbolic_arguments(self, scope: SymbolicScope) -> list[Any]:
        return self._abstract(lambda size: build_dim(size, scope))

    def concrete_arguments(self, sizes: Sizes) -> list[Any]:
        return self._abstract(lambda size: evaluate(size, sizes))

    def shapes(self, positions: Sequence[int]) -> list[tuple[Tree, ...]]:
        """The shape of each leaf of some of the arguments, as the specs spell it."""
        leaves = jax.tree.leaves([self._arguments[i] for i in positions])
        return [x.sizes if isinstance(x, _Leaf) else getattr(x, "shape", ()) for x in leaves]

    def valid_shapes(self) -> Claims:
        """The claims that no axis has a negative size."""
        sizes = dict.fromkeys(size for size in self._sizes if isinstance(size, tuple))
        return tuple((">=", size, 0) for size in sizes)

    def _abstract(self, size_of: Callable[[Tree], Dim]) -> list[Any]:
        return [
            jax.tree.map(lambda x: x.abstract(size_of) if isinstance(x, _Leaf) else x, argument)
            if spec is not None
            else argument
            for spec, argument in zip(self.options.specs, self._arguments, strict=True)
        ]


class ExampleRequest(Request):
    """Specs as users write them, with examples that agree.

    Its `example` has the examples' sizes; or nearby ones, if those break the constraints.
    """

    def __init__(self, options: Options, examples: Sequence[Any]) -> None:
        self.options, self.given = options, options.given
        require_a_spec_each(options.caller, options.specs, examples)
        scope = make_scope(SymbolicScope, self.given)
        pairs = enumerate(zip(options.specs, examples, strict=True))
        self._arguments = [self._attach(spec, example, i, scope) for i, (spec, example) in pairs]
        leaves = [leaf for leaf in jax.tree.leaves(self._arguments) if isinstance(leaf, _Example)]
        dims = [d for leaf in leaves for d in leaf.dims if is_symbolic_dim(d) and d.scope is scope]
        self.names = variables(*map(tree_of, dims))
        shapes = (getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(self._arguments))
        taken = (
            *(size for shape in shapes for size in shape),
            *(d for x in leaves for d in x.dims),
        )
        scope_of(*taken)  # Raises if an example has symbolic sizes from another scope.
        self._sizes = [size for leaf in leaves for size in leaf.sizes if not is_symbolic_dim(size)]
        equations = tuple(dict.fromkeys(claim for leaf in leaves for claim in leaf.equations))
        self._check(equations)
        self.example = self._example_sizes(equations)
        axes = [(size, evaluate(size, self.example)) for size in self._sizes]
        if unknown := [name for name in self.names if name not in solve(axes, self.given)]:
            raise ValueError(
                f"{options.caller}: the variables cannot be worked out from the arguments' sizes. "
                f"`{unknown[0]}` needs an axis in which it is the only new one, and is neither "
                "divided nor squared."
            )

    def _attach(self, spec: Any, example: Any, index: int, scope: SymbolicScope) -> Any:
        def attach(text: str | None, subtree: Any) -> Any:
            if text is None:
                return subtree
            return jax.tree.map(lambda x: _Example(text, x, scope), subtree)

        return map_spec(self.options.caller, attach, spec, example, index)

    def _check(self, equations: Claims) -> None:
        caller = self.options.caller
        for size in self._sizes:
            if any(n[0] in ("max", "min") and nesting(n) > MAX_CLAMP_NESTING for n in nodes(size)):
                raise ValueError(
                    f"{caller}: a spec nests `max`, `min` and divisions more than "
                    f"{MAX_CLAMP_NESTING} deep, and JAX would take minutes to load it. Give that "
                    "axis a variable of its own."
                )
        if not satisfiable(equations):
            facts = ", ".join(spell(claim) for claim in equations if claim[1] != claim[2])
            raise ValueError(
                f"{caller}: the examples' shapes contradict the specs, for they need all of {facts}"
                ", with each variable at least 1." + _empty_axis_advice(equations)
            )
        known = sorted({*variables(*self._sizes), *self.names})
        if unknown := sorted({*variables(*self.given)} - {*known}):
            raise ValueError(
                f"{caller}: the constraints mention {', '.join(unknown)}, which no spec does. "
                f"The specs' variables are: {', '.join(known) or 'none'}."
            )

    def _example_sizes(self, equations: Claims) -> Sizes:
        names = sorted({*variables(*self._sizes, *self.given)})
        direct = {a: b for _, a, b in equations if isinstance(a, str)}
        if direct.keys() >= {*names} and all(evaluate(c, direct) for c in self.given):
            return direct
        allowed = (*self.given, *self.valid_shapes(), *((">=", name, 1) for name in names))
        at_least: Claims = tuple((">=", a, b) for _, a, b in equations)
        for preferred in (equations, at_least, ()):
            if (sizes := smallest(ANY, (*preferred, *allowed))) is not None:
                return sizes
        raise ValueError(
            f"{self.options.caller}: no sizes were found that satisfy the specs and the "
            f"constraints {[*map(show, self.given)]}. Give examples that do."
        )


def require_a_spec_each(caller: str, specs: Sequence[Any], arguments: Sequence[Any]) -> None:
    if len(specs) != len(arguments):
        raise ValueError(
            f"{caller}: got {len(specs)} specs for {len(arguments)} arguments. "
            "Give one spec for each argument, and None for one whose sizes are fixed."
        )


def map_spec(
    caller: str, fn: Callable[[Any, Any], Any], spec: Any, argument: Any, which: int | str
) -> Any:
    """`argument`, with `fn(text, subtree)` for each subtree that a text of `spec` describes."""
    structure: Any
    texts, structure = jax.tree.flatten(spec, is_leaf=lambda node: node is None)
    try:
        subtrees = structure.flatten_up_to(argument)
    except ValueError:
        raise ValueError(
            f"{caller}: the spec {spec!r} does not fit argument {which!r}, which has the structure "
            f"{jax.tree.structure(argument)}. Give that structure or a prefix of it, with one "
            "string for a whole shape: 'b, h, 3'."
        ) from None
    return structure.unflatten(map(fn, texts, subtrees))


def _empty_axis_advice(equations: Claims) -> str:
    empty: list[Claim] = [c for c in equations if isinstance(c[1], str) and normalize(c[2]) == 0]
    return f" To admit an empty axis, give it the spec '{empty[0][1]} - 1'." if empty else ""
