"""A function of padded arrays and of their traced sizes."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claims,
    Sizes,
    evaluate,
    holds,
    show,
    show_sizes,
    substitute,
    variables,
)
from shape_poly._cases import refusal
from shape_poly._cases.attempts import Outcome
from shape_poly._cases.request import Options, Request, check_options
from shape_poly._cases.template import check_specs, read_template, spec_of_each_leaf
from shape_poly._masking import primitive
from shape_poly._masking.buffers import as_int32, fit, is_key
from shape_poly._masking.cases import Traced, traced_cases
from shape_poly._masking.interpreter import UnmaskableError, equations
from shape_poly._masking.interpreter import refusal as refuse_equation
from shape_poly._masking.program import MaskedProgram
from shape_poly._masking.reasons import COLLECTIVES, REASONS
from shape_poly._masking.sizes import TRACED_OPERATORS
from shape_poly._proof.prove import ANY, smallest
from shape_poly._tracing.dispatch import trace_context

MAX_CASES = 64
MAX_SIGNATURES = 64  # sets of types for which one masked function keeps its traces


def masked(
    fn: Callable[..., Any],
    *specs: Any,
    constraints: Iterable[str] = (),
    return_shapes: bool = False,
) -> Callable[..., Any]:
    """Makes a function take padded arrays, with their true sizes as values that may be traced.

    With `g = masked(fn, "t, 8")`, `g(x, t=n)` is `fn(x[:n])`, with zeros appended along each axis
    of each result up to the largest size that it can have. What the padding holds reaches no result
    and no gradient, and its own gradient is zero. It works under JAX's transformations, so `vmap`
    over the arrays and their sizes runs a ragged batch, each example as if it were alone.

    Args:
        fn: Any JAX function. It needs no mask.
        *specs: As for `export`: for each argument, text such as `"b, t, 8"`, None for fixed sizes,
            or a pytree prefix of those.
        constraints: Comparisons that the true sizes satisfy, such as `"t >= 3"`.
        return_shapes: Whether to return `(results, shapes)`, where each result's true shape is a
            tuple of int32 scalars.

    Returns:
        A function `g(*padded_arguments, **sizes)`. A variable that is not given has the arrays'
        full size. A size may be 0. One that is negative, passes the arrays, breaks a constraint or
        makes `fn` raise is a `ValueError`; if it is traced, the results are NaN, or -1 in
        integers.

    Raises:
        InconclusiveDimensionOperation: `fn` cannot be traced with symbolic sizes, or it uses a
            primitive that has no masking rule. The message has the line.

    Examples:
        >>> import jax, jax.numpy as jnp, shape_poly
        >>> centred = shape_poly.masked(lambda x: x - x.mean(), "t")
        >>> batch = jnp.array([[1.0, 2.0, 6.0], [1.0, 3.0, jnp.nan]])
        >>> print(jax.vmap(lambda x, n: centred(x, t=n))(batch, jnp.array([3, 2])))
        [[-2. -1.  3.]
         [-1.  1.  0.]]
    """
    options = check_options("masked", fn, specs, constraints, None, 0)._replace(max_cases=MAX_CASES)
    check_specs(options.caller, specs, options.given)
    if not isinstance(return_shapes, bool | np.bool_):
        raise TypeError(f"masked: `return_shapes` must be True or False, got {return_shapes!r}.")
    known: dict[Any, _Signature] = {}

    def masked_fn(*args: Any, **sizes: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        # Anything but an array reaches `fn` as it is, as it would in a plain call.
        is_array = [isinstance(leaf, jax.Array | np.ndarray | np.generic) for leaf in leaves]
        arrays = [*itertools.compress(leaves, is_array)]
        kinds = [
            jax.typeof(x) if flag else (type(x), x)
            for x, flag in zip(leaves, is_array, strict=True)
        ]
        key = (structure, *kinds, *sorted(sizes), trace_context())
        try:
            signature = known.get(key)
        except TypeError:  # An argument has no hash.
            signature, key = None, ()
        if signature is None:
            signature = _Signature(options, args, is_array, sorted(sizes))
            if key and not signature.closes_over_tracers:
                if len(known) >= MAX_SIGNATURES:
                    known.clear()
                known[key] = signature
        results, shapes = signature(arrays, sizes)
        return (results, shapes) if return_shapes else results

    masked_fn.__name__ = f"masked_{getattr(fn, '__name__', type(fn).__name__)}"
    return masked_fn


class _Case(NamedTuple):
    """A traced case, which holds where `claims` do. Its other variables are 0."""

    claims: Claims
    limits: Claims  # under which no size overflows
    traced: Traced
    program: MaskedProgram


class _Signature:
    """A masked function for one set of argument types, and the variables that are given."""

    def __init__(
        self, options: Options, args: Sequence[Any], is_array: Sequence[bool], names: Sequence[str]
    ) -> None:
        leaves, structure = jax.tree.flatten(args)
        others = [None if flag else leaf for leaf, flag in zip(leaves, is_array, strict=True)]

        def of_arrays(*arrays: Any) -> Any:
            given = iter(arrays)
            merged = (next(given) if flag else x for x, flag in zip(others, is_array, strict=True))
            return options.fn(*jax.tree.unflatten(structure, merged))

        texts = spec_of_each_leaf("masked", options.specs, args)
        if any(t is not None and not a for t, a in zip(texts, is_array, strict=True) if t != ""):
            raise TypeError(
                "masked: an argument that has a spec holds something other than arrays, such as a "
                "list of numbers. Convert it with `jnp.asarray`, or give it the spec None."
            )
        self._types = [*map(jax.typeof, itertools.compress(leaves, is_array))]
        if any(jax.export.is_symbolic_dim(size) for each in self._types for size in each.shape):
            raise InconclusiveDimensionOperation(
                "masked: the padded arrays must have fixed sizes, got the shapes "
                f"{[each.shape for each in self._types]}. Pad them to a fixed size, and map over a "
                "batch whose size varies with `jax.vmap`."
            )
        template = read_template("masked", [*itertools.compress(texts, is_array)], self._types)
        full = template.sizes("masked", self._types, options.given)
        if unknown := sorted({*names} - {*full}):
            raise TypeError(
                f"masked: got the size `{unknown[0]}`, which no spec has. The specs' variables "
                f"are: {', '.join(full) or 'none'}."
            )
        self.capacities = {name: full[name] for name in names}
        fixed = {name: size for name, size in full.items() if name not in names}
        self._template = template.substituted(fixed)
        # No size may make an axis longer than its buffer, as a smaller `n` would for "8 - n".
        axes = zip(self._template.axes(), (n for t in self._types for n in t.shape), strict=True)
        bounds = (c for a, n in axes if variables(a) for c in (("<=", a, n), (">=", a, 0)))
        self._given: Any = tuple(
            dict.fromkeys([*(substitute(c, fixed) for c in options.given), *bounds])
        )
        self._options = options._replace(fn=of_arrays)
        self._error: Exception | None = None
        self._cases = [case for zeros in _subsets(names) for case in self._trace(zeros)]
        if not self._cases:
            raise self._error or ValueError(
                f"masked: no sizes up to {show_sizes(full)} satisfy the constraints "
                f"{[*map(show, options.given)]}. Pass larger arrays, or change the constraints."
            )
        self._shapes = _common_buffers(self._cases)
        constants = (constant for case in self._cases for constant in case.traced.constants)
        self.closes_over_tracers = any(isinstance(c, jax.core.Tracer) for c in constants)
        self._run = jax.jit(self._select)

    def __call__(self, arrays: list[Any], sizes: Mapping[str, Any]) -> tuple[Any, Any]:
        checked = {
            name: _as_size(name, sizes[name], most) for name, most in self.capacities.items()
        }
        if all(isinstance(size, int) for size in checked.values()):
            self._require_a_case(checked)
        constants = [case.traced.constants for case in self._cases]
        results, shapes = self._run(constants, arrays, {n: as_int32(s) for n, s in checked.items()})
        structure = self._cases[0].traced.structure
        return structure.unflatten(results), structure.unflatten(shapes)

    def _trace(self, zeros: Sequence[str]) -> list[_Case]:
        """The cases in which just these variables are 0. A symbolic size is at least 1."""
        empty = dict.fromkeys(zeros, 0)
        capacities = {name: size for name, size in self.capacities.items() if name not in empty}
        claims: list[Any] = [substitute(claim, empty) for claim in self._given]
        given = (*(c for c in claims if variables(c)), *(("<=", *p) for p in capacities.items()))
        if not all(holds(claim, {}) for claim in claims if not variables(claim)):
            return []
        if (least := smallest(ANY, given)) is None:
            return []
        is_full = all(holds(claim, capacities) for claim in given)
        shapes = self._template.substituted(empty).shapes
        request = Request(self._options._replace(specs=shapes, given=given), self._types, least)
        cases, found = traced_cases(request), []
        # The sizes of the arrays are the likeliest to work, but the true ones may all be smaller.
        first = cases.at(capacities if is_full else least)
        first = cases.at(least) if first.status == "raises" else first
        for count, outcome in enumerate(cases.starting_from(first)):
            if count == MAX_CASES:
                raise InconclusiveDimensionOperation(
                    f"masked: the function takes more than {MAX_CASES} paths, depending on the "
                    "sizes. Give `constraints` that leave fewer."
                )
            if outcome.status == "raises":
                self._error = self._error or outcome.error
            elif outcome.product is None:
                raise InconclusiveDimensionOperation(
                    "masked: the function cannot be traced with symbolic sizes: "
                    + refusal.untraceable(outcome)
                ) from outcome.error
            else:
                sizes = (*(("==", n, 0) for n in zeros), *((">=", n, 1) for n in capacities))
                found.append(self._mask(outcome, capacities, (*sizes, *given)))
        return found

    def _mask(self, outcome: Outcome[Traced], capacities: Sizes, given: Claims) -> _Case:
        traced = outcome.product
        assert traced is not None
        bucket, zeroed = (
            traced.bucket(capacities, outcome.sizes),
            [True] * len(traced.jaxpr.out_avals),
        )
        program = MaskedProgram(
            traced.jaxpr, bucket, zeroed, len(capacities) < len(self.capacities)
        )
        try:
            for eqn in equations(traced.jaxpr):
                if eqn.primitive.name in COLLECTIVES:
                    raise refuse_equation(eqn, REASONS["psum"])
            primitive.check(program)
        except UnmaskableError as error:
            raise UnmaskableError(error.lines, error.reason, "masked") from error.__cause__
        for _, a, b in outcome.claims:
            bucket.limit(a)
            bucket.limit(b)
        limits = tuple(c for c in (*outcome.limits, *bucket.limits) if not bucket.proves(c))
        return _Case((*given, *outcome.claims), limits, traced, program)

    def _require_a_case(self, sizes: Sizes) -> None:
        if any(
            all(holds(claim, sizes) for claim in (*case.claims, *case.limits))
            for case in self._cases
        ):
            return
        where = f"masked: the function cannot run at {show_sizes(sizes)}"
        if broken := [claim for claim in self._given if not holds(claim, sizes)]:
            raise ValueError(f"{where}, since the specs and constraints need {show(broken[0])}.")
        shapes = [tuple(evaluate(n, sizes) for n in shape) for shape in self._template.shapes]
        types = [t.update(shape=shape) for t, shape in zip(self._types, shapes, strict=True)]
        try:
            jax.eval_shape(lambda *arrays: self._options.fn(*arrays), *types)
        except Exception as error:
            raise ValueError(f"{where}, where it raises {type(error).__name__}: {error}") from error
        raise ValueError(f"{where}, where a size that it computes would overflow.")

    def _select(
        self, constants: list[list[Any]], arrays: list[Any], sizes: dict[str, Any]
    ) -> tuple[list[Any], list[tuple[Any, ...]]]:
        """Runs each case where it holds, and marks the results where none does."""
        values = {name: size.astype(int) for name, size in sizes.items()}
        results = [
            _bad_value(shape, aval)
            for shape, aval in zip(self._shapes, self._cases[0].traced.jaxpr.out_avals, strict=True)
        ]
        shapes: list[Any] = [(np.int32(-1),) * len(shape) for shape in self._shapes]
        for case, own in zip(self._cases, constants, strict=True):
            active = jnp.asarray(evaluate(("and", ANY, *case.claims), values, TRACED_OPERATORS))
            if case.limits:
                active &= _within_limits(case.limits, values)
            own_sizes = [values[name] for name in case.program.bucket.names]
            found = primitive.call(case.program, active, own_sizes, [*own, *arrays])
            for i, (result, shape) in enumerate(
                zip(found, case.traced.result_shapes(), strict=True)
            ):
                results[i] = jnp.where(active, fit(result, self._shapes[i]), results[i])
                lengths = (as_int32(evaluate(n, values, TRACED_OPERATORS)) for n in shape)
                shapes[i] = tuple(
                    jnp.where(active, *pair) for pair in zip(lengths, shapes[i], strict=True)
                )
        return results, shapes


def _within_limits(limits: Claims, values: Mapping[str, Any]) -> Any:
    """Computed in floats, since integers would wrap around; with a margin for their rounding."""
    margin = {MAX_SIZE: MAX_SIZE - 2**12, -MAX_SIZE: 2**12 - MAX_SIZE}
    floats = {name: value.astype(np.float32) for name, value in values.items()}
    return evaluate(substitute(("and", *limits), margin), floats, TRACED_OPERATORS)


def _subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    if 2 ** len(names) > MAX_CASES:
        raise ValueError(
            f"masked: got {len(names)} sizes, and it takes at most {MAX_CASES.bit_length() - 1}. "
            "Give axes that are always equal the same variable."
        )
    return [s for count in range(len(names) + 1) for s in itertools.combinations(names, count)]


def _as_size(name: str, value: Any, capacity: int) -> Any:
    """A size as a Python int if it is concrete, and else as it is."""
    is_array = isinstance(value, jax.Array | np.ndarray)
    is_integer = (is_array and value.shape == () and jnp.issubdtype(value.dtype, jnp.integer)) or (
        isinstance(value, numbers.Integral) and not isinstance(value, bool)
    )
    if not is_integer:
        given = f"{value.dtype}{list(value.shape)}" if is_array else repr(value)
        raise TypeError(
            f"masked: the size `{name}` must be an integer scalar, got {given}. For one size an "
            "example, map over the sizes with `jax.vmap`."
        )
    if isinstance(value, jax.core.Tracer):
        return value
    if not 0 <= int(value) <= capacity:
        raise ValueError(
            f"masked: the size `{name}` is {int(value)}, but the arrays have room for 0 to "
            f"{capacity}. Pass a size in that range, or pad the arrays further."
        )
    return int(value)


def _common_buffers(cases: Sequence[_Case]) -> list[tuple[int, ...]]:
    """The largest shape that each result has in any case."""

    def kinds(case: _Case) -> tuple[Any, list[str]]:
        avals = case.traced.jaxpr.out_avals
        return case.traced.structure, [f"{aval.dtype} of rank {aval.ndim}" for aval in avals]

    if other := next((case for case in cases if kinds(case) != kinds(cases[0])), None):
        sizes = [" and ".join(map(show, case.claims)) for case in (cases[0], other)]
        raise InconclusiveDimensionOperation(
            f"masked: the function returns {kinds(cases[0])} where {sizes[0]}, but {kinds(other)} "
            f"where {sizes[1]}. Give `constraints` that leave one kind of result."
        )
    each = ([*map(case.program.buffer_of, case.traced.jaxpr.out_avals)] for case in cases)
    return [tuple(map(max, zip(*shapes, strict=True))) for shapes in zip(*each, strict=True)]


def _bad_value(shape: tuple[int, ...], aval: Any) -> Any:
    if is_key(aval.dtype):
        return jnp.zeros(shape, aval.dtype)
    if jnp.issubdtype(aval.dtype, jnp.inexact):
        value = np.nan
    else:
        value = False if aval.dtype == np.bool_ else -1
    if aval.weak_type:
        return jnp.full(shape, value)
    return jnp.full(shape, np.array(value).astype(aval.dtype))
