"""Exports a case masked, with buffers of symbolic size, so that one form serves every bucket."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.export import Exported
from jax.extend.core import ClosedJaxpr

from shape_poly._algebra.expression import Claims, TooComplexError, Tree
from shape_poly._cases.attempts import Tracing
from shape_poly._cases.driver import Cases
from shape_poly._cases.request import Options, Request
from shape_poly._export.lowering import lower
from shape_poly._masking import primitive
from shape_poly._masking.interpreter import UnmaskableError
from shape_poly._masking.program import MaskedProgram
from shape_poly._masking.sizes import Bucket
from shape_poly._proof.extremes import largest, upper_bound
from shape_poly._proof.simplify import shortest
from shape_poly._serving.contents import Masking, PaddedForm
from shape_poly._tracing import tracing, weights
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import tree_of

MAX_OUTCOMES = 16  # into which the buffers' own sizes may split a case


class PaddedExport:
    """A traced case, kept until a program is padded or saved, so that exporting stays quick."""

    def __init__(
        self, options: Options, names: Sequence[str], scope: ExportScope, traced: ClosedJaxpr
    ) -> None:
        self._options, self._names, self._scope = options, tuple(names), scope
        self._jaxpr = ClosedJaxpr(weights.without_constants(traced), [])
        self._weight_count = len(traced.consts)
        self._facts: Claims = scope.facts or ()
        self._is_x64 = jax.dtypes.canonicalize_dtype(int) == np.int64
        self._limits: dict[Any, None] = {}

    def __call__(self) -> Masking:
        with jax.enable_x64(self._is_x64), jax.core.eval_context(), jax.disable_jit(False):
            try:
                request = self._request()
            except TooComplexError as error:
                return Masking(refusal=f"{error}.")
            with tracing.without_source_locations():
                cases = Cases(request, Tracing(self._stage, None, self._finish))
                first = cases.at(request.example)
                found = cases.starting_from(first) if first.product else [first]
                outcomes = [*itertools.islice(found, MAX_OUTCOMES)]
        forms = tuple(
            PaddedForm(
                shortest(outcome.claims, request.given, outcome.sizes),
                outcome.limits,
                bytes(outcome.product.serialize(self._options.vjp_order)),
            )
            for outcome in outcomes
            if outcome.product
        )
        return Masking(forms, tuple(self._limits), None if forms else _without_paths(first.error))

    def _request(self) -> Request:
        """For the weights, an empty array that has the capacities, the sizes, and the buffers."""
        avals, count = self._jaxpr.in_avals, self._weight_count
        size = jax.core.ShapedArray((), np.int32)
        types = [*avals[:count], size, *[size] * len(self._names), *avals[count:]]
        bounds = [tuple(upper_bound(tree_of(d), self._facts) for d in a.shape) for a in avals]
        shapes: list[tuple[Tree, ...]] = [
            *bounds[:count],
            (0, *self._names),
            *[()] * len(self._names),
            *bounds[count:],
        ]
        # A capacity is at least the true size, so only the lower bounds hold of it too.
        lows = ((name, -(largest(("*", -1, name), self._facts) or -1)) for name in self._names)
        given = tuple((">=", name, low) for name, low in lows if low > 1)
        example = {name: self._scope.sizes[name] for name in self._names}
        return Request(self._options._replace(specs=shapes, given=given), types, example)

    def _stage(self, *types: Any) -> Any:
        count = self._weight_count
        capacities = dict(zip(self._names, types[count].shape[1:], strict=True))
        bucket = Bucket(self._facts, self._scope.sizes, capacities)
        program = MaskedProgram(self._jaxpr, bucket, [False] * len(self._jaxpr.out_avals))
        primitive.check(program)

        def padded(*operands: Any) -> list[Any]:
            frozen, (_, *rest) = map(jax.lax.stop_gradient, operands[:count]), operands[count:]
            sizes = [size.astype(int) for size in rest[: len(capacities)]]
            return primitive.call(program, np.True_, sizes, [*frozen, *rest[len(capacities) :]])

        return jax.jit(padded), bucket

    def _finish(self, scope: ExportScope, staged: Any, types: list[Any]) -> Exported:
        jitted, bucket = staged
        structs = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
        exported = lower(self._options, scope, jitted, structs, self._jaxpr)
        self._limits |= bucket.limits
        return exported


def _without_paths(error: Exception | None) -> str:
    if isinstance(error, UnmaskableError):
        return error.reason
    return f"Its masked form cannot be exported ({type(error).__name__})."
