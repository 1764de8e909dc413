"""Compares a symbolic trace with the function at concrete sizes."""

import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.errors import InconclusiveDimensionOperation
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun, primitives

from shape_poly._algebra.expression import Sizes, evaluate, show_sizes
from shape_poly._tracing import tracing, weights
from shape_poly._tracing.dispatch import is_jitted
from shape_poly._tracing.frames import Line
from shape_poly._tracing.scope import ExportScope
from shape_poly._tracing.trees import tree_of

MAX_TEXTS = 16  # further traces, for a function that turns a size into text


class Staged(NamedTuple):
    """A trace.

    Attributes:
        jaxpr: Takes the `constants`, and then the function's arrays.
        results: The pytree of the results' types.
    """

    jaxpr: ClosedJaxpr
    constants: Sequence[Any]
    results: Any

    @classmethod
    def of_jit(cls, traced: Any) -> "Staged":
        lifted = ClosedJaxpr(weights.without_constants(traced.jaxpr), [])
        return cls(lifted, traced.jaxpr.consts, traced.out_info)


class UnfollowedError(InconclusiveDimensionOperation):
    """The function does something else with symbolic sizes than with concrete ones."""

    def __init__(self, lines: Sequence[Line], message: str) -> None:
        super().__init__(message)
        self.lines = tuple(lines)


def texts_to_try(scope: ExportScope) -> list[list[str]]:
    """Digits that a formatted size might be, with those that the code could be looking for."""
    if not scope.formatted:
        return []
    texts = (text for _, within_reach in scope.formatted.values() for text in within_reach)
    sought = dict.fromkeys(filter(None, (tuple(re.findall(r"\d+", text)) for text in texts)))
    return [[*map(str, scope.sizes.values())], ["1234567890"], *map(list, sought)][:MAX_TEXTS]


def require_same_program(scope: ExportScope, ours: Staged, other: Staged | None) -> None:
    """Raises unless a trace stayed the same when its sizes were formatted as digits."""

    def text(staged: Staged) -> str:
        small = [c for c in staged.constants if isinstance(c, np.ndarray) and c.size <= 64]
        return _without_addresses(f"{staged.jaxpr} {jax.tree.structure(staged.results)} {small}")

    if other is None or text(ours) != text(other):
        raise UnfollowedError(
            [line for line, _ in scope.formatted.values()][:1],
            "It turns a size into text, and what it computes depends on that text.",
        )


def require_same_values(scope: ExportScope, ours: Staged, theirs: Staged) -> None:
    """Runs a symbolic trace beside one at the scope's concrete sizes, on varied data."""
    assert scope.unfollowed is not None
    reason, lines = scope.unfollowed
    rng, stand_ins = np.random.default_rng(0), {}

    def constants(staged: Staged) -> list[Any]:
        for c in staged.constants:
            if isinstance(c, jax.core.Tracer) and id(c) not in stand_ins:
                stand_ins[id(c)] = _random(rng, jax.typeof(c))
        return [stand_ins.get(id(c), c) for c in staged.constants]

    types = [
        jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in ours.jaxpr.in_avals
    ]
    with jax.core.eval_context(), jax.disable_jit(False), jax.debug_nans(False):
        symbolic, concrete = (jax.jit(jaxpr_as_fun(staged.jaxpr)) for staged in (ours, theirs))
        exported = tracing.run(scope, jax.export.export(symbolic), *types)
        for _ in range(3):
            data = [_random(rng, aval) for aval in theirs.jaxpr.in_avals[len(theirs.constants) :]]
            found = exported.call(*constants(ours), *data), concrete(*constants(theirs), *data)
            if not all(map(_are_close, *found)):
                raise UnfollowedError(
                    lines,
                    f"{reason}, and then gives other values than at {show_sizes(scope.sizes)}.",
                )


def _random(rng: np.random.Generator, aval: Any) -> Any:
    if jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return jnp.zeros(aval.shape, aval.dtype)
    is_float = jnp.issubdtype(aval.dtype, jnp.inexact)
    # Weights are often variances or scales, so every other draw is positive.
    values = (
        rng.uniform(-rng.integers(2), 1, aval.shape)
        if is_float
        else rng.integers(2, size=aval.shape)
    )
    return np.asarray(values).astype(aval.dtype)


def _are_close(a: jax.Array, b: jax.Array) -> bool:
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        return bool(jnp.array_equal(a, b))
    tolerance = float(jnp.finfo(a.dtype).eps) ** 0.6
    x, y = (np.asarray(value).astype(np.complex128) for value in (a, b))
    scale = np.abs(y[np.isfinite(y)]).max(initial=0)
    return np.allclose(x, y, tolerance, tolerance * scale, equal_nan=True)


def _without_addresses(text: str) -> str:
    """An object that is made anew in each trace, such as a lambda, differs in its address."""
    return re.sub(r" at 0x\w+", "", text)


def require_same_types(fn: Callable[..., Any], symbolic: Any, concrete: Any, sizes: Sizes) -> None:
    """Raises unless two pytrees of the results' types agree at `sizes`."""
    if difference := _difference(symbolic, concrete, sizes):
        raise InconclusiveDimensionOperation(
            f"{_definition(fn)} does not do with symbolic sizes what it does at "
            f"{show_sizes(sizes)}: {difference}. Return a size as `jnp.asarray(size)`, and not in "
            "a static field or as a key."
        )


def _difference(symbolic: Any, concrete: Any, sizes: Sizes) -> str | None:
    structures = [jax.tree.structure(tree) for tree in (symbolic, concrete)]
    texts = [_without_addresses(str(structure)) for structure in structures]
    if texts[0] != texts[1]:
        return f"its results' structure or static fields are {texts[0][:200]}, not {texts[1][:200]}"
    pairs = zip(jax.tree.leaves_with_path(symbolic), jax.tree.leaves(concrete), strict=True)
    for (path, ours), theirs in pairs:
        shape = [evaluate(tree_of(size), sizes) for size in ours.shape]
        if (ours.dtype, shape) != (theirs.dtype, [*theirs.shape]):
            return (
                f"the result{jax.tree_util.keystr(path)} is {ours.dtype}{shape}, not "
                f"{theirs.dtype}{[*theirs.shape]}"
            )
    return None


def require_unchanged_arguments(
    caller: str,
    fn: Callable[..., Any],
    arguments: Sequence[Any],
    call: Callable[..., Any] = operator.call,
) -> None:
    """Refuses a function that updates a model in place, which no exported program can do.

    Rebinding an item of a plain dict or list is left alone, since it is a common way to compute.
    """

    def models(tree: Any) -> list[Any]:
        nodes = jax.tree.leaves(tree, is_leaf=lambda node: type(node) not in (dict, list, tuple))
        return [node for node in nodes if not jax.tree_util.all_leaves([node])]

    def watched(*args: Any) -> tuple[Any, ...]:
        before = [(model, jax.tree.leaves(model)) for model in models(args)]
        results = jax.tree.leaves(call(fn, *args))
        for model, leaves in before:
            for (path, new), old in zip(jax.tree.leaves_with_path(model), leaves, strict=False):
                if new is not old and isinstance(new, jax.Array):
                    changes[type(model).__name__ + jax.tree_util.keystr(path)] = old, new
        return [*changes.values()], [x for x in results if isinstance(x, jax.Array)]

    changes: dict[str, Any] = {}
    lost = []
    # A jitted function gets copies of its arguments.
    if not is_jitted(fn) and any(map(jax.tree.leaves, models(arguments))):
        found = _origins(jax.make_jaxpr(watched)(*arguments).jaxpr)
        pairs = zip(changes, found[::2], found[1::2], strict=False)
        lost = [name for name, old, new in pairs if new not in (old, *found[2 * len(changes) :])]
    if lost:
        raise ValueError(
            f"{caller}: {_definition(fn)} changes `{lost[0]}` in place, and an exported program "
            "would lose that update. Return the new values. With NNX, pass the state from "
            "`nnx.split`, and return the new state."
        )


def _origins(jaxpr: Any) -> list[int]:
    """The `id` of the variable behind each result, looking through a `jit` that only passes it."""
    passed: dict[int, int] = {}
    for eqn in jaxpr.eqns:
        if eqn.primitive is primitives.jit_p:
            inner = eqn.params["jaxpr"].jaxpr
            outer = {
                id(a): passed.get(id(b), id(b))
                for a, b in zip(inner.invars, eqn.invars, strict=True)
            }
            for var, origin in zip(eqn.outvars, _origins(inner), strict=True):
                passed[id(var)] = outer.setdefault(origin, id(var))
    return [passed.get(id(var), id(var)) for var in jaxpr.outvars]


def _definition(fn: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    name = getattr(fn, "__name__", type(fn).__name__)
    return f"`{name}`" + (f" ({code.co_filename}:{code.co_firstlineno})" if code else "")
