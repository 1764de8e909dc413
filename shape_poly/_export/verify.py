"""Checks an exported program against the function that it came from."""

import itertools
import math
import numbers
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import Exported

from shape_poly._algebra.expression import (
    Claim,
    Claims,
    Sizes,
    Tree,
    evaluate,
    show_sizes,
    variables,
)
from shape_poly._algebra.parser import parse
from shape_poly._proof.prove import ANY, smallest
from shape_poly._tracing.dims import constraints_of, scope_of, tree_of

MAX_GROWTH = 16  # in elements, over the larger of the examples and the smallest allowed arguments
MAX_PAIRS = 6  # of variables that are tried equal to each other


def verify(
    exported: Exported,
    fn: Callable[..., Any],
    *examples: Any,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Runs an exported program beside `jax.jit(fn)` at sizes that tend to expose trouble.

    Those are the smallest allowed sizes, odd and even ones, equal and unequal ones, the examples'
    own and the next larger. Each costs two compilations. A size at which both fail is passed over.

    Args:
        exported: From `export` or `jax.export`, before or after serialization.
        fn: The function that it should equal.
        *examples: Arguments of `fn`. Their values are repeated or cut to fill each size.
        rtol: The relative tolerance for floating-point results. Others must be equal.
        atol: The absolute tolerance.

    Raises:
        AssertionError: The two differ, or only one of them runs. The message gives the sizes.

    Examples:
        >>> import jax, jax.numpy as jnp, shape_poly
        >>> def pad_to_even(x):
        ...     return jnp.pad(x, (0, 1)) if x.shape[0] % 2 else x
        >>> spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
        >>> wrong = jax.export.export(jax.jit(pad_to_even))(spec)
        >>> shape_poly.verify(wrong, pad_to_even, jnp.ones(3))
        Traceback (most recent call last):
        AssertionError: At n = 2, the result is float32[3] when exported but float32[2] under jit.
    """
    if not callable(fn):
        raise TypeError(f"verify: `fn` must be a function, got {fn!r}.")
    if not all(isinstance(value, numbers.Real) and float(value) >= 0 for value in (rtol, atol)):
        raise ValueError(f"verify: `rtol` and `atol` must be 0 or more, got {rtol!r} and {atol!r}.")
    leaves, structure = _flatten_examples(exported, examples)
    shapes = [tuple(map(tree_of, aval.shape)) for aval in exported.in_avals]
    jitted, compared, last_error = jax.jit(fn), False, None
    for sizes in _telling_sizes(
        shapes, [np.shape(leaf) for leaf in leaves], _constraints(exported)
    ):
        at = f"At {show_sizes(sizes) or 'its fixed sizes'}"
        tiled = map(_tile, leaves, [[evaluate(dim, sizes) for dim in shape] for shape in shapes])
        arguments = structure.unflatten(tiled)
        actual, expected = _run(exported.call, arguments), _run(jitted, arguments)
        if isinstance(actual, Exception) and isinstance(expected, Exception):
            last_error = expected
        elif isinstance(actual, Exception):
            raise AssertionError(f"{at}, only jit runs. The export fails: {actual}") from actual
        elif isinstance(expected, Exception):
            raise AssertionError(f"{at}, only the export runs. Jit fails: {expected}") from expected
        elif difference := _difference(actual, expected, rtol, atol):
            raise AssertionError(f"{at}, {difference}.")
        else:
            compared = True
    if not compared:
        raise AssertionError("Neither ran at any size, so nothing was compared.") from last_error


def _flatten_examples(exported: Exported, examples: tuple[Any, ...]) -> tuple[list[Any], Any]:
    if not isinstance(exported, Exported):
        raise TypeError(f"verify: `exported` must be a `jax.export.Exported`, got {exported!r}.")
    leaves, structure = jax.tree.flatten(examples)
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
        raise TypeError("verify: the examples must be arrays with values, not `ShapeDtypeStruct`s.")
    if [np.ndim(leaf) for leaf in leaves] != [aval.ndim for aval in exported.in_avals]:
        raise ValueError(
            f"verify: the examples have the shapes {[np.shape(leaf) for leaf in leaves]}, but the "
            f"program takes {[aval.shape for aval in exported.in_avals]}."
        )
    return leaves, structure


def _constraints(exported: Exported) -> Claims:
    scope = scope_of(*(dim for aval in exported.in_avals for dim in aval.shape))
    # A loaded program has lost its scope's constraints, but its error messages say what it checks.
    checks = re.findall(
        rb"Expected '([^']+)' to be (greater or )?equal to 0", exported.mlir_module_serialized
    )
    return constraints_of(scope) or tuple(
        (">=" if is_bound else "==", parse(size.decode()), 0) for size, is_bound in checks
    )


def _telling_sizes(
    shapes: list[tuple[Tree, ...]], example_shapes: list[tuple[int, ...]], given: Claims
) -> list[Sizes]:
    dims = [dim for shape in shapes for dim in shape]
    names = variables(*dims)
    given = (*given, *dict.fromkeys((">=", dim, 0) for dim in dims if not isinstance(dim, int)))

    def solve(claims: list[Claim]) -> Sizes | None:
        sizes = smallest(("and", ANY, *claims), given)
        return None if sizes is None else {name: sizes[name] for name in names}

    def elements(sizes: Sizes) -> int:
        return sum(math.prod(evaluate(dim, sizes) for dim in shape) for shape in shapes)

    pairs = zip(dims, itertools.chain(*example_shapes), strict=True)
    example = solve([("==", dim, size) for dim, size in pairs if not isinstance(dim, int)])
    anchors = [sizes for sizes in (solve([]), example) if sizes is not None]
    budget = MAX_GROWTH * max([4096, *map(elements, anchors)])
    others = [solve(wish) for wish in _wishes(names, example or {})]
    found = anchors + [sizes for sizes in others if sizes is not None and elements(sizes) <= budget]
    return list({tuple(sizes.values()): sizes for sizes in found}.values())


def _wishes(names: tuple[str, ...], example: Sizes) -> Iterator[list[Claim]]:
    """Kinds of sizes to try. One that the constraints rule out is skipped."""
    above_one: list[Claim] = [(">", name, 1) for name in names]
    pairs = list(itertools.combinations(names, 2))
    for parity in (0, 1):
        yield [*above_one, *(("==", ("mod", name, 2), parity) for name in names)]
    for relation in ("<", ">"):
        yield [*above_one, *((relation, a, b) for a, b in itertools.pairwise(names))]
    for a, b in pairs[-MAX_PAIRS:]:
        yield [*above_one, ("==", a, b)]
    for name in example:  # One at a time, since constraints may pin the others.
        yield [(">" if other == name else ">=", other, size) for other, size in example.items()]


def _tile(leaf: Any, shape: list[int]) -> Any:
    have = np.shape(leaf)
    if have == tuple(shape):
        return leaf
    if 0 in have:
        raise ValueError(f"verify: an empty example, of shape {have}, cannot fill {tuple(shape)}.")
    return leaf[np.ix_(*(np.arange(want) % size for want, size in zip(shape, have, strict=True)))]


def _run(fn: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return jax.block_until_ready(fn(*arguments))
    except Exception as error:
        return error


def _difference(actual: Any, expected: Any, rtol: float, atol: float) -> str | None:
    ours: Any = jax.tree.structure(actual)
    theirs: Any = jax.tree.structure(expected)
    if ours != theirs:
        return f"the result is a {ours} when exported but a {theirs} under jit"
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        what = f"the result{jax.tree_util.keystr(path)}"
        kinds = [f"{x.dtype}{list(x.shape)}" for x in (a, b)]
        if kinds[0] != kinds[1]:
            return f"{what} is {kinds[0]} when exported but {kinds[1]} under jit"
        a, b = _to_numpy(a), _to_numpy(b)
        wrong = ~np.isclose(a, b, rtol, atol, equal_nan=True) if a.dtype.kind in "fc" else a != b
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{what} differs in {wrong.sum()} of {wrong.size} elements, first at {index}: "
                f"{a[index]} when exported but {b[index]} under jit"
            )
    return None


def _to_numpy(x: jax.Array) -> np.ndarray:
    if isinstance(x, jax.core.Tracer):
        raise TypeError("verify: it compares values, so call it outside `jit` and other tracing.")
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    return np.asarray(x, np.float64 if jnp.issubdtype(x.dtype, jnp.floating) else None)
