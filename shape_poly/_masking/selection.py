"""Runs whichever case of a function holds at sizes that are traced."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra import floats
from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claims,
    Sizes,
    evaluate,
    has_floats,
    holds,
    show,
    substitute,
    without_floats,
)
from shape_poly._masking import primitive
from shape_poly._masking.buffers import as_int32, fit, is_key
from shape_poly._masking.cases import Traced
from shape_poly._masking.interpreter import UnmaskableError, equations, refusal
from shape_poly._masking.program import MaskedProgram
from shape_poly._masking.reasons import COLLECTIVES, REASONS
from shape_poly._masking.sizes import TRACED_OPERATORS
from shape_poly._proof.prove import ANY
from shape_poly._tracing.numbers import float64


class Case(NamedTuple):
    """A traced case, which holds where `claims` do.

    Attributes:
        limits: The bounds under which no size overflows.
        capacities: Those of the variables that are not 0 here.
    """

    claims: Claims
    limits: Claims
    capacities: Sizes
    witness: Sizes
    traced: Traced


class Selection:
    """The cases of a function, masked. It holds none of the arrays that they close over."""

    def __init__(self, cases: Sequence[Case], variable_count: int) -> None:
        _require_one_kind_of_result(cases)
        self._programs = [_mask(case, len(case.capacities) < variable_count) for case in cases]
        self._cases = [
            case._replace(
                limits=_open_limits(case, program), traced=case.traced._replace(constants=[])
            )
            for case, program in zip(cases, self._programs, strict=True)
        ]
        self.run = jax.jit(self._select)

    def admits(self, sizes: Sizes) -> bool:
        return any(
            all(holds(c, sizes) for c in (*case.claims, *case.limits)) for case in self._cases
        )

    def _select(
        self, constants: list[list[Any]], arrays: list[Any], sizes: dict[str, Any]
    ) -> tuple[list[Any], list[tuple[Any, ...]]]:
        """The results and their true shapes. Where no case holds, they are marked as bad."""
        values = {name: size.astype(int) for name, size in sizes.items()}
        each = ([*map(p.buffer_of, p.jaxpr.out_avals)] for p in self._programs)
        largest = [tuple(map(max, zip(*shapes, strict=True))) for shapes in zip(*each, strict=True)]
        results = [*map(_bad_value, largest, self._programs[0].jaxpr.out_avals)]
        shapes: list[Any] = [(np.int32(-1),) * len(shape) for shape in largest]
        for case, program, own in zip(self._cases, self._programs, constants, strict=True):
            value_of = functools.partial(evaluate, values=values, operators=TRACED_OPERATORS)
            active = jnp.asarray(value_of(("and", ANY, *without_floats(case.claims))))
            for claim in filter(has_floats, case.claims):
                active &= float64.compute(claim, value_of, np.bool_)
            if case.limits:
                active &= _within_limits(case.limits, values)
            found = primitive.call(
                program, active, [values[n] for n in case.capacities], [*own, *arrays]
            )
            for i, shape in enumerate(case.traced.result_shapes()):
                results[i] = jnp.where(active, fit(found[i], largest[i]), results[i])
                lengths = (as_int32(evaluate(size, values, TRACED_OPERATORS)) for size in shape)
                pairs = zip(lengths, shapes[i], strict=True)
                shapes[i] = tuple(jnp.where(active, *pair) for pair in pairs)
        return results, shapes


def _mask(case: Case, has_empty_axis: bool) -> MaskedProgram:
    jaxpr, bucket = case.traced.jaxpr, case.traced.bucket(case.capacities, case.witness)
    program = MaskedProgram(jaxpr, bucket, [True] * len(jaxpr.out_avals), has_empty_axis)
    try:
        for eqn in equations(jaxpr):
            if eqn.primitive.name in COLLECTIVES:
                raise refusal(eqn, REASONS[eqn.primitive.name])
        primitive.check(program)
    except UnmaskableError as error:
        raise UnmaskableError(error.lines, error.reason, "masked") from error.__cause__
    return program


def _open_limits(case: Case, program: MaskedProgram) -> Claims:
    bucket = program.bucket
    for _, a, b in case.claims:
        for size in (*floats.leaves(a), *floats.leaves(b)):
            bucket.limit(size)
    return tuple(claim for claim in (*case.limits, *bucket.limits) if not bucket.proves(claim))


def _within_limits(limits: Claims, values: Mapping[str, Any]) -> Any:
    """Computed in floats, since integers would wrap around; with a margin for their rounding."""
    margin: dict[int, Any] = {MAX_SIZE: MAX_SIZE - 2**12, -MAX_SIZE: 2**12 - MAX_SIZE}
    margin |= {n: float(n) for _, _, n in limits if isinstance(n, int) and abs(n) > MAX_SIZE + 1}
    rounded = {name: value.astype(np.float32) for name, value in values.items()}
    return evaluate(substitute(("and", *limits), margin), rounded, TRACED_OPERATORS)


def _require_one_kind_of_result(cases: Sequence[Case]) -> None:
    def kinds(case: Case) -> tuple[Any, list[str]]:
        avals = case.traced.jaxpr.out_avals
        return case.traced.structure, [f"{aval.dtype} of rank {aval.ndim}" for aval in avals]

    if other := next((case for case in cases if kinds(case) != kinds(cases[0])), None):
        sizes = [" and ".join(map(show, case.claims)) for case in (cases[0], other)]
        raise InconclusiveDimensionOperation(
            f"masked: the function returns {kinds(cases[0])} where {sizes[0]}, but {kinds(other)} "
            f"where {sizes[1]}. Give `constraints` that leave one kind of result."
        )


def _bad_value(shape: tuple[int, ...], aval: Any) -> Any:
    if is_key(aval.dtype):
        return jnp.zeros(shape, aval.dtype)
    if jnp.issubdtype(aval.dtype, jnp.inexact):
        value = complex(np.nan) if jnp.issubdtype(aval.dtype, jnp.complexfloating) else np.nan
    else:
        value = False if aval.dtype == np.bool_ else -1
    return jnp.full(shape, value if aval.weak_type else np.array(value).astype(aval.dtype))
