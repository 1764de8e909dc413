"""A function of padded arrays and of their traced sizes."""

import functools
import itertools
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.errors import InconclusiveDimensionOperation

from shape_poly._algebra.expression import (
    Sizes,
    evaluate,
    holds,
    show,
    show_sizes,
    substitute,
    variables,
)
from shape_poly._cases import refusal
from shape_poly._cases.request import Options, Request, check_options
from shape_poly._cases.template import check_specs, read_template, spec_of_each_leaf
from shape_poly._masking.buffers import as_int32
from shape_poly._masking.cases import traced_cases
from shape_poly._masking.interpreter import equations
from shape_poly._masking.selection import Case, Selection
from shape_poly._proof.prove import ANY, smallest
from shape_poly._tracing.dispatch import trace_context

MAX_CASES = 64
MAX_SELECTIONS = 64  # that one masked function keeps compiled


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
    selections: dict[Any, Selection] = {}

    def masked_fn(*args: Any, **sizes: Any) -> Any:
        # Each call traces, as `vmap` does, since what `fn` closes over may have changed.
        call = _Call(options, args, sorted(sizes))
        if (selection := selections.get(key := call.fingerprint())) is None:
            if len(selections) >= MAX_SELECTIONS:
                selections.clear()
            selection = selections[key] = Selection(call.cases, len(sizes))
        results, shapes = call.run(selection, sizes)
        return (results, shapes) if return_shapes else results

    masked_fn.__name__ = f"masked_{getattr(fn, '__name__', type(fn).__name__)}"
    return masked_fn


class _Call:
    """The arguments of one call, and the cases of the function in the variables that are given."""

    def __init__(self, options: Options, args: Sequence[Any], names: Sequence[str]) -> None:
        leaves, structure = jax.tree.flatten(args)
        # Anything but an array reaches `fn` as it is, as it would in a plain call.
        is_array = [isinstance(leaf, jax.Array | np.ndarray | np.generic) for leaf in leaves]
        self._arrays = [*itertools.compress(leaves, is_array)]
        others = [None if flag else leaf for leaf, flag in zip(leaves, is_array, strict=True)]

        @functools.wraps(options.fn, updated=())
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
        self._types = [*map(jax.typeof, self._arrays)]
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
        self.cases = [case for zeros in _subsets(names) for case in self._trace(zeros)]
        if not self.cases:
            raise self._error or ValueError(
                f"masked: no sizes up to {show_sizes(full)} satisfy the constraints "
                f"{[*map(show, options.given)]}. Pass larger arrays, or change the constraints."
            )

    def fingerprint(self) -> Hashable:
        """All that decides the masked programs. The arrays that they close over are arguments."""
        cases = ((case.claims, str(case.traced.jaxpr)) for case in self.cases)
        return (*self._types, trace_context(), *cases)

    def run(self, selection: Selection, sizes: Mapping[str, Any]) -> tuple[Any, Any]:
        checked = {
            name: _as_size(name, sizes[name], most) for name, most in self.capacities.items()
        }
        if all(isinstance(size, int) for size in checked.values()) and not selection.admits(
            checked
        ):
            self._refuse(checked)
        constants = [case.traced.constants for case in self.cases]
        with jax.debug_nans(False), jax.debug_infs(False):  # A gradient's residuals hold junk.
            results, shapes = selection.run(
                constants, self._arrays, {n: as_int32(s) for n, s in checked.items()}
            )
        structure = self.cases[0].traced.structure
        return structure.unflatten(results), structure.unflatten(shapes)

    def _trace(self, zeros: Sequence[str]) -> list[Case]:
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
            elif not any(map(_cannot_compile, equations(outcome.product.jaxpr))):
                sizes = (*(("==", n, 0) for n in zeros), *((">=", n, 1) for n in capacities))
                claims = [*sizes, *given, *outcome.claims]
                found.append(
                    Case(tuple(claims), outcome.limits, capacities, outcome.sizes, outcome.product)
                )
        return found

    def _refuse(self, sizes: Sizes) -> NoReturn:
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


def _cannot_compile(eqn: Any) -> bool:
    """JAX traces some operations on an empty axis, and refuses them only when it compiles."""
    sizes = (size for var in eqn.outvars for size in getattr(var.aval, "shape", ()))
    if any(isinstance(size, int) and size < 0 for size in sizes):
        return True
    if eqn.primitive is lax.conv_general_dilated_p:
        axes = eqn.params["dimension_numbers"].rhs_spec[2:]
        return any(eqn.invars[1].aval.shape[axis] == 0 for axis in axes)
    is_real_fft = eqn.primitive is lax.fft_p and eqn.params["fft_type"] == lax.FftType.RFFT
    return is_real_fft and 0 in eqn.params["fft_lengths"]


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
