"""Works out what a program takes, from the examples and from how the function was traced."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from shape_poly._algebra.expression import Sizes
from shape_poly._bucketing.arguments import names_by_position
from shape_poly._cases.request import Request
from shape_poly._masking.interpreter import equations
from shape_poly._serving import static_fields
from shape_poly._serving.arguments import Argument
from shape_poly._serving.signature import Parameter, Signature
from shape_poly._serving.structure import custom_nodes, describe
from shape_poly._tracing.dispatch import static_arguments

MAX_SCALARS = 8  # that are each traced again, to see whether their weak type matters


class Examples(NamedTuple):
    """The examples and their specs in one list each: the positional ones, and then the others."""

    values: list[Any]
    specs: list[Any]
    parameters: list[Parameter]

    def call(self, fn: Callable[..., Any], *values: Any) -> Any:
        pairs = list(zip(self.parameters, values, strict=True))
        keywords: Any = {p.name: value for p, value in pairs if p.is_keyword_only}
        return fn(*(value for p, value in pairs if not p.is_keyword_only), **keywords)


def arrange(
    fn: Callable[..., Any],
    specs: Sequence[Any],
    keywords: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Examples:
    """An example is positional wherever it could be, so that a call may give it either way."""
    names, values, rest, specs = names_by_position(fn), list(args), dict(kwargs), list(specs)
    while names.get(len(values)) in rest:
        values.append(rest.pop(names[len(values)]))
    while len(specs) < len(values) and (name := names.get(len(specs))) in {*keywords, *kwargs}:
        specs.append(keywords.get(str(name)))
    parameters = [Parameter(names.get(i), False) for i in range(len(values))]
    parameters += [Parameter(name, True) for name in sorted(rest)]
    if unused := sorted(keywords.keys() - {parameter.name for parameter in parameters}):
        raise ValueError(
            f"export_program: `keywords` has a spec for `{unused[0]}`, but there is no example of "
            f"that name. Pass one as `{unused[0]}=...`."
        )
    values += [rest[name] for name in sorted(rest)]
    return Examples(values, [*specs, *map(keywords.get, sorted(rest))], parameters)


def signature_of(
    request: Request,
    examples: Examples,
    traced: Any,
    donate_argnums: Sequence[int],
) -> Signature:
    """`traced` is the first case."""
    count = sum(not parameter.is_keyword_only for parameter in examples.parameters)
    if outside := [i for i in donate_argnums if not -count <= i < count]:
        raise ValueError(
            f"export_program: `donate_argnums` has {outside[0]}, but there are {count} positional "
            "arguments. Give the position of one of those."
        )
    dynamic = _dynamic(request, examples)
    positional, named = traced.args_info
    infos = (*positional, *(named[name] for name in sorted(named)))
    avals, leaves = traced.jaxpr.in_avals, jax.tree.leaves(infos)
    positions = [i for i, info in enumerate(infos) for _ in jax.tree.leaves(info)]
    paths = [f"args{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(infos)]
    names = traced.jaxpr.jaxpr.debug_info.arg_names or paths
    donated = {i % count for i in donate_argnums}
    shapes = request.shapes(dynamic)
    arguments = tuple(
        Argument(
            positions[i],
            names[i] or paths[i],
            aval.dtype,
            shapes[i],
            None,
            leaves[i].donated or dynamic[positions[i]] in donated,
        )
        for i, aval in enumerate(avals)
    )
    nodes = custom_nodes(tuple(examples.values[i] for i in dynamic), "args")
    static = {path: [type(node).__name__, static_fields.digest(node)] for path, node in nodes}
    parameters = tuple(examples.parameters[i] for i in dynamic)
    return Signature(describe(infos), parameters, arguments, request.given, static)


def with_weak_types(
    signature: Signature,
    request: Request,
    examples: Examples,
    stage: Callable[..., Any],
    sizes: Sizes,
    traced: Any,
) -> Signature:
    """`signature`, with each weak type fixed that matters in the case traced at `sizes`."""
    dynamic, concrete = _dynamic(request, examples), request.concrete_arguments(sizes)
    leaves, structure = jax.tree.flatten([concrete[i] for i in dynamic])

    def stage_dynamic(types: Sequence[Any]) -> Any:
        changed = dict(zip(dynamic, jax.tree.unflatten(structure, types), strict=True))
        return stage(*(changed.get(i, value) for i, value in enumerate(concrete)))

    types = [
        jax.ShapeDtypeStruct(np.shape(leaf), aval.dtype, weak_type=aval.weak_type)
        for leaf, aval in zip(leaves, traced.jaxpr.in_avals, strict=True)
    ]
    flexible = _flexible(types, stage_dynamic, traced.jaxpr)
    arguments = (
        argument if i in flexible else argument._replace(is_weak=types[i].weak_type)
        for i, argument in enumerate(signature.arguments)
    )
    return dataclasses.replace(signature, arguments=tuple(arguments))


def _dynamic(request: Request, examples: Examples) -> list[int]:
    """The positions of the examples that are not static."""
    numbers, keywords = static_arguments(request.options.fn)
    count = sum(not parameter.is_keyword_only for parameter in examples.parameters)
    return [
        i
        for i, parameter in enumerate(examples.parameters)
        if not (parameter.name in keywords if i >= count else {i, i - count} & {*numbers})
    ]


def _flexible(types: Sequence[Any], stage: Callable[..., Any], jaxpr: Any) -> set[int]:
    """The arrays that may be weakly typed or not, without a change to any dtype in the trace."""
    defaults = [jax.dtypes.canonicalize_dtype(kind) for kind in (int, float, complex)]
    candidates = {i for i, each in enumerate(types) if each.weak_type or each.dtype in defaults}
    flexible = {*range(len(types))} - candidates
    dtypes = {
        getattr(v.aval, "dtype", bool) for e in equations(jaxpr) for v in (*e.invars, *e.outvars)
    }
    is_uniform = all(
        d in (bool, *defaults) or jax.dtypes.issubdtype(d, jax.dtypes.prng_key) for d in dtypes
    )
    if not candidates or (is_uniform and not any(each.weak_type for each in types)):
        return flexible | candidates

    def dtypes_with(flipped: set[int]) -> Any:
        changed = [t.update(weak_type=t.weak_type != (i in flipped)) for i, t in enumerate(types)]
        try:
            closed = stage(changed).jaxpr
        except Exception:
            return None
        return _dtypes_in(closed), [aval.dtype for aval in closed.out_avals]

    expected = dtypes_with(set())
    for is_weak in (True, False):
        alike, passed = {i for i in candidates if types[i].weak_type == is_weak}, set[int]()
        scalars = [{i} for i in sorted(alike) if not types[i].shape][:MAX_SCALARS]
        for group in [alike, *scalars, {i for i in alike if types[i].shape}]:
            if not group <= passed and dtypes_with(passed | group) == expected:
                passed |= group
        flexible |= passed
    return flexible


def _dtypes_in(jaxpr: Any) -> list[Any]:
    """The dtypes that each step computes in. Weak types come and go through conversions."""
    found: list[Any] = []
    for eqn in jaxpr.eqns:
        if nested := [*jaxprs_in_params(eqn.params)]:
            found += map(_dtypes_in, nested)
        elif eqn.primitive.name != "convert_element_type":
            found.append([getattr(var.aval, "dtype", None) for var in (*eqn.invars, *eqn.outvars)])
    return found
