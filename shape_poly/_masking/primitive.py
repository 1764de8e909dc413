"""A masked program as a primitive, so that JAX can transform it.

Differentiating the masked code would multiply junk by a zero cotangent, which gives NaN. So the
symbolic jaxpr is differentiated first, and its derivative is masked in turn.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.errors import InconclusiveDimensionOperation
from jax.extend.core import ClosedJaxpr, Literal, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, partial_eval

from shape_poly._cases.attempts import summary
from shape_poly._cases.refusal import located
from shape_poly._masking.buffers import fit
from shape_poly._masking.interpreter import Step, rule, traits_of
from shape_poly._masking.padded import Padded
from shape_poly._masking.program import MaskedProgram
from shape_poly._tracing import frames
from shape_poly._tracing.dispatch import is_debugging


class _Vmap(NamedTuple):
    """One enclosing `vmap`, whose axis comes first."""

    size: Any
    mapped: tuple[bool, ...]  # for each operand
    summed: tuple[bool, ...]  # for each result, which then has no such axis


Vmaps = tuple[_Vmap, ...]  # innermost first

masked_p = Primitive("masked")
masked_p.multiple_results = True


def call(
    program: MaskedProgram, active: Any, sizes: Sequence[Any], arrays: Sequence[Any]
) -> list[Any]:
    """The results of `program`. Those that it zeroes are zero throughout unless `active`."""
    fitted = map(fit, arrays, map(program.buffer_of, program.jaxpr.in_avals))
    return _bind(program, (), [active, *sizes, *fitted])


def check(program: MaskedProgram) -> None:
    """Raises now what lowering `program` would raise. JAX keeps the trace for that lowering."""
    header = [jax.typeof(np.True_), *[jax.typeof(np.int64(0))] * len(program.bucket.names)]
    arrays = (aval.update(shape=program.buffer_of(aval)) for aval in program.jaxpr.in_avals)
    operands = map(_unsharded, (*header, *arrays))
    program.jitted(jax.default_backend() == "cpu", ()).trace(*operands)  # type: ignore[attr-defined]


def _bind(program: MaskedProgram, vmaps: Vmaps, operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map` all operands are marked alike, so that JAX sums a shared one's gradient."""
    marks = [jax.typeof(x).manual_axis_type.varying for x in operands]
    missing = [tuple(sorted(frozenset().union(*marks) - own)) for own in marks]
    pairs = zip(operands, missing, strict=True)
    alike = [lax.pcast(x, axes, to="varying") if axes else x for x, axes in pairs]
    return masked_p.bind(*alike, program=program, vmaps=vmaps)


def _unsharded(aval: Any) -> Any:
    return aval.update(manual_axis_type=aval.manual_axis_type.update(varying=frozenset()))


def _abstract_eval(active: Any, *_: Any, program: MaskedProgram, vmaps: Vmaps) -> Any:
    results = []
    for i, aval in enumerate(program.jaxpr.out_avals):
        batch = [vmap.size for vmap in reversed(vmaps) if not vmap.summed[i]]
        spec = jax.P(*[None] * len(batch), *aval.sharding.spec)
        results.append(
            aval.update(
                shape=(*batch, *program.buffer_of(aval)),
                sharding=active.sharding.update(spec=spec)
                if not any(spec)
                else aval.sharding.update(spec=spec),
                manual_axis_type=active.manual_axis_type,
            )
        )
    return results, program.jaxpr.effects


def _run(*operands: Any, program: MaskedProgram, vmaps: Vmaps, on_cpu: bool) -> list[Any]:
    count = 1 + len(program.bucket.names)
    is_ragged = any(any(vmap.mapped[:count]) for vmap in vmaps)
    summed = vmaps[0].summed if vmaps and any(vmaps[0].summed) else ()
    fn = program.jitted(on_cpu and not is_ragged and not summed, summed)
    for level, vmap in enumerate(vmaps):
        fn = _map(fn, vmap, sums_inside=level == 0 and bool(summed))
    return fn(*operands)


def _map(fn: Callable[..., list[Any]], vmap: _Vmap, sums_inside: bool) -> Callable[..., list[Any]]:
    def mapped(active: Any, *others: Any) -> list[Any]:
        axes = [0 if is_mapped else None for is_mapped in vmap.mapped]
        if not sums_inside:
            results = jax.vmap(fn, tuple(axes), axis_size=vmap.size)(active, *others)
            return [y.sum(0) if s else y for y, s in zip(results, vmap.summed, strict=True)]
        if not vmap.mapped[0]:
            active = lax.broadcast(active, [vmap.size])
        out_axes = [None if is_summed else 0 for is_summed in vmap.summed]
        return jax.vmap(fn, (0, *axes[1:]), out_axes)(active, *others)

    return mapped


def _lower(on_cpu: bool, context: Any, *operands: Any, **params: Any) -> Any:
    context = context.replace(avals_in=[*map(_unsharded, context.avals_in)])
    return mlir.lower_fun(functools.partial(_run, on_cpu=on_cpu, **params))(context, *operands)


def _batch(
    operands: Sequence[Any], axes: Sequence[Any], *, program: MaskedProgram, vmaps: Vmaps
) -> Any:
    moved = [x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(operands, axes, strict=True)]
    mapped, count = tuple(axis is not None for axis in axes), len(program.zeroed)
    vmap = _Vmap(moved[mapped.index(True)].shape[0], mapped, (False,) * count)
    return _bind(program, (*vmaps, vmap), moved), [0] * count


def _differentiate(fn: Callable[..., Any], *avals: Any, **options: Any) -> Any:
    """Traces a derivative. The sizes' scope no longer records answers, so it cannot add a case."""
    try:
        return jax.make_jaxpr(fn, **options)(*avals)
    except Exception as error:
        remedy = (
            "Give `constraints` that settle this."
            if "depends on whether" in str(error)
            else "Write a loop over a size as `lax.scan`. If the value needs no gradient, wrap its "
            "operands in `lax.stop_gradient`."
        )
        raise InconclusiveDimensionOperation(
            "masked: the derivative cannot be traced for every size: "
            + located(frames.failing_lines(error), summary(error), remedy)
        ) from error


def _bad_derivative(fixed: list[Any], linear: list[Any], results: list[Any]) -> ClosedJaxpr:
    """A linear function that gives NaN.

    JAX cannot differentiate some functions on an empty axis, though it runs them. That makes such a
    size a bad value, and must not cost the other sizes their derivatives.
    """

    def bad(_: list[Any], values: list[Any]) -> list[Any]:
        total = sum(jnp.real(value).sum().astype(np.float32) for value in values) * np.nan
        return [jnp.broadcast_to(jnp.astype(total, a.dtype), a.shape) for a in results]

    return jax.make_jaxpr(bad)(fixed, linear)


class _Linearization(NamedTuple):
    """A program's results and residuals, and the linear function of those and the tangents."""

    forward: ClosedJaxpr
    linear: MaskedProgram


def _is_inexact(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jnp.inexact)


def _linearize(program: MaskedProgram, perturbed: tuple[int, ...]) -> _Linearization:
    jaxpr = program.jaxpr
    floats = [*map(_is_inexact, jaxpr.out_avals)]

    def forward(*operands: Any) -> Any:
        def of_perturbed(*values: Any) -> tuple[list[Any], list[Any]]:
            changed = dict(zip(perturbed, values, strict=True))
            results = jaxpr_as_fun(jaxpr)(*(changed.get(i, x) for i, x in enumerate(operands)))
            return [*itertools.compress(results, floats)], results

        _, linear, results = jax.linearize(
            of_perturbed, *(operands[i] for i in perturbed), has_aux=True
        )
        return results, linear

    tangents = [jaxpr.in_avals[i].to_tangent_aval() for i in perturbed]
    try:
        closed, (_, function) = _differentiate(forward, *jaxpr.in_avals, return_shape=True)
        structure, residuals = jax.tree.structure(function), closed.out_avals[len(floats) :]
        linear = _differentiate(
            lambda r, t: jax.tree.unflatten(structure, r)(*t), residuals, tangents
        )
    except InconclusiveDimensionOperation:
        if not program.has_empty_axis:
            raise
        results = [*itertools.compress(jaxpr.out_avals, floats)]
        closed, linear = jaxpr, _bad_derivative([], tangents, results)
    zeroed = [*itertools.compress(program.zeroed, floats)]
    return _Linearization(closed, program.derived(linear, zeroed))


def _with_results(closed: ClosedJaxpr, kept: Sequence[bool]) -> ClosedJaxpr:
    return ClosedJaxpr(
        partial_eval.dce_jaxpr(closed.jaxpr, kept, instantiate=True)[0], closed.consts
    )


def _free_of_sizes(closed: ClosedJaxpr, shared: Sequence[bool]) -> list[bool]:
    """Which results follow from the `shared` operands by equations that need no masking."""
    known = {*closed.jaxpr.constvars, *itertools.compress(closed.jaxpr.invars, shared)}
    for eqn in closed.eqns:
        traits, is_known = (
            traits_of(eqn),
            all(isinstance(v, Literal) or v in known for v in eqn.invars),
        )
        if is_known and not (traits.varies or traits.is_unsafe_on_junk):
            known.update(eqn.outvars)
    return [isinstance(var, Literal) or var in known for var in closed.jaxpr.outvars]


def _cached(program: MaskedProgram, key: Any, make: Callable[[], Any]) -> Any:
    if key not in program.derivatives:
        program.derivatives[key] = make()
    return program.derivatives[key]


def _jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, program: MaskedProgram, vmaps: Vmaps
) -> Any:
    first, count = 1 + len(program.bucket.names), len(program.zeroed)
    header, arrays = operands[:first], operands[first:]
    perturbed = tuple(i for i, t in enumerate(tangents[first:]) if not isinstance(t, ad.Zero))
    forward, linear = _cached(program, perturbed, lambda: _linearize(program, perturbed))

    # A residual that is an operand, or follows from the weights alone, stays outside the call.
    # Inside, `vmap` would copy it for each example and `scan` for each step.
    sources = {var: first + i for i, var in enumerate(forward.jaxpr.invars)}
    residuals = forward.jaxpr.outvars[count:]
    forwarded = [None if isinstance(var, Literal) else sources.get(var) for var in residuals]
    is_plain = not jax.typeof(operands[0]).manual_axis_type.varying
    shared = [is_plain and not any(v.mapped[i] for v in vmaps) for i in sources.values()]
    pairs = list(zip(forwarded, _free_of_sizes(forward, shared)[count:], strict=True))
    outside = [source is None and is_free and not forward.effects for source, is_free in pairs]
    inside = [s is None and not o for s, o in zip(forwarded, outside, strict=True)]

    is_checked = is_debugging()  # Junk in a residual would be a false alarm.

    def with_residuals() -> MaskedProgram:
        jaxpr = _with_results(forward, [True] * count + inside)
        return program.derived(jaxpr, [*program.zeroed, *[is_checked] * sum(inside)])

    extended = _cached(program, (perturbed, is_checked, *inside), with_residuals)
    more = tuple(v._replace(summed=(*v.summed, *[False] * sum(inside))) for v in vmaps)
    results = _bind(extended, more, operands)
    hoisted = _with_results(forward, [False] * count + outside)
    inner, outer = (
        iter(results[count:]),
        iter(jaxpr_as_fun(hoisted)(*arrays) if any(outside) else ()),
    )
    values = [
        next(inner) if is_inside else next(outer) if source is None else operands[source]
        for source, is_inside in zip(forwarded, inside, strict=True)
    ]

    floats = [*map(_is_inexact, program.jaxpr.out_avals)]

    def of_linear(vmap: _Vmap) -> _Vmap:
        pairs = zip(forwarded, inside, strict=True)
        of_values = (
            is_inside if source is None else vmap.mapped[source] for source, is_inside in pairs
        )
        mapped = (*vmap.mapped[:first], *of_values, *(vmap.mapped[first + i] for i in perturbed))
        return _Vmap(vmap.size, mapped, tuple(itertools.compress(vmap.summed, floats)))

    inputs = [*header, *values, *(tangents[first + i] for i in perturbed)]
    changes = iter(_bind(linear, tuple(map(of_linear, vmaps)), inputs))
    return results[:count], [
        next(changes) if is_float else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y, is_float in zip(results, floats, strict=False)
    ]


def _transposed(
    program: MaskedProgram, linear: tuple[bool, ...], given: tuple[bool, ...]
) -> MaskedProgram:
    jaxpr = program.jaxpr

    def pull_back(fixed: list[Any], cotangents: list[Any]) -> Any:
        def apply(*values: Any) -> list[Any]:
            sources = iter(fixed), iter(values)
            results = jaxpr_as_fun(jaxpr)(*(next(sources[is_linear]) for is_linear in linear))
            return [*itertools.compress(results, given)]

        return jax.linear_transpose(apply, *itertools.compress(jaxpr.in_avals, linear))(cotangents)

    fixed = [aval for aval, is_linear in zip(jaxpr.in_avals, linear, strict=True) if not is_linear]
    cotangents = [*itertools.compress(jaxpr.out_avals, given)]
    try:
        closed = _differentiate(pull_back, fixed, cotangents)
    except InconclusiveDimensionOperation:
        if not program.has_empty_axis:
            raise
        closed = _bad_derivative(fixed, cotangents, [*itertools.compress(jaxpr.in_avals, linear)])
    return program.derived(closed, [True] * sum(linear))


def _transpose(
    cotangents: Sequence[Any], *operands: Any, program: MaskedProgram, vmaps: Vmaps
) -> list[Any]:
    first = 1 + len(program.bucket.names)
    linear = tuple(map(ad.is_undefined_primal, operands))
    fixed = [not is_linear for is_linear in linear]
    given = tuple(not isinstance(cotangent, ad.Zero) for cotangent in cotangents)
    transposed = _cached(
        program, (linear, given), lambda: _transposed(program, linear[first:], given)
    )

    def of_transpose(vmap: _Vmap) -> _Vmap:
        of_cotangents = (not is_summed for is_summed in itertools.compress(vmap.summed, given))
        summed = (not is_mapped for is_mapped in itertools.compress(vmap.mapped, linear))
        return _Vmap(
            vmap.size, (*itertools.compress(vmap.mapped, fixed), *of_cotangents), tuple(summed)
        )

    inputs = [*itertools.compress(operands, fixed), *itertools.compress(cotangents, given)]
    results = iter(_bind(transposed, tuple(map(of_transpose, vmaps)), inputs))
    return [next(results) if is_linear else None for is_linear in linear]


@rule(masked_p)
def _within_another(step: Step, *operands: Padded, **_: Any) -> Any:
    """As when the size of a ragged batch varies too."""
    return step.expand(functools.partial(_run, on_cpu=False, **step.eqn.params), *operands)


masked_p.def_impl(lambda *xs, **params: _run(*xs, on_cpu=False, **params))
masked_p.def_effectful_abstract_eval(_abstract_eval)
batching.primitive_batchers[masked_p] = _batch
ad.primitive_jvps[masked_p] = _jvp
ad.primitive_transposes[masked_p] = _transpose
mlir.register_lowering(masked_p, functools.partial(_lower, False))
mlir.register_lowering(masked_p, functools.partial(_lower, True), platform="cpu")
