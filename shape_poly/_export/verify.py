"""Checks an exported program against the function that it came from."""

import functools
import numbers
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import Exported

from shape_poly._algebra.expression import (
    MAX_SIZE,
    Claims,
    Sizes,
    Tree,
    evaluate,
    show,
    show_sizes,
    variables,
)
from shape_poly._algebra.parser import parse
from shape_poly._export.signatures import Examples
from shape_poly._export.trial_sizes import TrialSizes
from shape_poly._serving.program import Program, parts_of
from shape_poly._serving.structure import leaf_order, plain
from shape_poly._tracing.arithmetic import OUT_OF_RANGE
from shape_poly._tracing.dims import scope_of
from shape_poly._tracing.trees import constraints_of, tree_of


class _Subject(NamedTuple):
    """An export or a program, with the examples' leaves and their symbolic shapes."""

    call: Callable[..., Any]
    accepts: Callable[..., bool]
    shapes: list[tuple[Tree, ...]]
    regions: list[Claims]  # Each has sizes of its own to try.
    compare_as: Callable[[Any], Any] = lambda tree: tree
    apply: Callable[..., Any] = operator.call  # passes the arguments by position or by name


def verify(
    exported: Exported | Program,
    fn: Callable[..., Any],
    *examples: Any,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Runs an exported program beside `jax.jit(fn)` at sizes that tend to expose trouble.

    Those are the smallest allowed sizes, odd and even ones, equal and unequal ones, the examples'
    own and the next larger. Each costs two compilations. A size at which both fail is passed over.
    At each it tries the examples' values, and random ones of both signs in the arguments whose
    sizes vary. It visits every case and every bucket of a `Program`. At sizes up to 2^31 - 1 it
    compares the results' shapes alone, which takes no memory.

    Args:
        exported: From `export` or `jax.export`, before or after serialization; or a `Program`.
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
    structure: Any
    leaves, structure = jax.tree.flatten(examples)
    if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
        raise TypeError("verify: the examples must be arrays with values, not `ShapeDtypeStruct`s.")
    subject = _subject(exported, examples)
    if [np.ndim(leaf) for leaf in leaves] != [len(shape) for shape in subject.shapes]:
        raise ValueError(
            f"verify: the examples have the shapes {[np.shape(leaf) for leaf in leaves]}, but the "
            f"program takes {[tuple(map(show, shape)) for shape in subject.shapes]}."
        )
    jitted, compared, last_error = jax.jit(lambda *args: subject.apply(fn, *args)), False, None

    def arguments(fill: Callable[[Any, list[int]], Any], sizes: Sizes) -> Any:
        shapes = [[evaluate(dim, sizes) for dim in shape] for shape in subject.shapes]
        return structure.unflatten(map(fill, leaves, shapes))

    def compare(actual: Any, expected: Any, sizes: Sizes, values: str = "") -> None:
        actual, expected = subject.compare_as(actual), subject.compare_as(expected)
        if difference := _difference(actual, expected, rtol, atol):
            raise AssertionError(f"{_at(sizes)}{values}, {difference}.")

    # Arguments of fixed size are mostly weights, and many of those must keep their signs.
    is_data = [bool(variables(*shape)) for shape in subject.shapes]
    is_data = is_data if any(is_data) else [True] * len(leaves)
    trials = TrialSizes(subject.shapes, [np.shape(leaf) for leaf in leaves], subject.regions)
    for sizes in trials.small():
        if not subject.accepts(*arguments(_abstract, sizes)):
            continue
        tiled, at = arguments(_tile, sizes), _at(sizes)
        actual, expected = _run(subject.call, tiled), _run(jitted, tiled)
        if isinstance(actual, Exception) and isinstance(expected, Exception):
            last_error = expected
        elif isinstance(actual, Exception):
            raise AssertionError(f"{at}, only jit runs. The export fails: {actual}") from actual
        elif isinstance(expected, Exception):
            raise AssertionError(f"{at}, only the export runs. Jit fails: {expected}") from expected
        else:
            compare(actual, expected, sizes)
            for varied in map(structure.unflatten, _varied(jax.tree.leaves(tiled), is_data)):
                compare(subject.call(*varied), jitted(*varied), sizes, " on varied values")
            compared = True
    if not compared:
        raise AssertionError("Neither ran at any size, so nothing was compared.") from last_error
    for sizes in trials.large():
        abstract = arguments(_abstract, sizes)
        with np.errstate(over="ignore"):
            actual = _run(
                functools.partial(jax.eval_shape, lambda *args: subject.call(*args)), abstract
            )
        if isinstance(actual, Exception):
            continue  # Refusing a size is not a wrong result.
        expected = _run(jitted.eval_shape, abstract)
        shapes = [] if isinstance(expected, Exception) else jax.tree.leaves(expected)
        if shapes and all(size <= MAX_SIZE for leaf in shapes for size in leaf.shape):
            compare(actual, expected, sizes)


def _at(sizes: Sizes) -> str:
    return f"At {show_sizes(sizes) or 'its fixed sizes'}"


def _subject(exported: Exported | Program, examples: tuple[Any, ...]) -> _Subject:
    if isinstance(exported, Exported):
        shapes = [tuple(map(tree_of, aval.shape)) for aval in exported.in_avals]
        return _Subject(exported.call, lambda *args: True, shapes, [_constraints(exported)])
    if not isinstance(exported, Program):
        raise TypeError(
            f"verify: `exported` must be a `jax.export.Exported` or a `Program`, got {exported!r}."
        )
    contents, buckets = parts_of(exported)
    signature = contents.signature
    if (order := leaf_order(signature.structure, examples)) is None:
        signature.arrays(examples)  # says what is wrong, if it is the structure
        raise TypeError("verify: give the examples as arrays, not as lists of numbers.")
    shapes = [a.shape for _, a in sorted(zip(order, signature.arguments, strict=True))]
    within: Claims = tuple(("<=", name, sizes[-1]) for name, sizes in buckets.items())
    regions = [(*signature.constraints, *within, *case.conditions) for case in contents.cases]
    for name, sizes in buckets.items():  # Only a size below its bucket shows what padding does.
        for low, high in zip((0, *sizes), sizes, strict=False):
            between = ((">", name, max(low, high // 2)), ("<", name, high))
            regions += [(*region, *between) for region in regions[: len(contents.cases)]]
    apply = Examples([], [], list(signature.parameters)).call

    def call(*args: Any) -> Any:
        if any(argument.is_donated for argument in signature.arguments):
            args = jax.tree.map(lambda x: x.copy() if isinstance(x, jax.Array) else x, args)
        return apply(exported, *args)

    accepts = functools.partial(apply, exported.accepts)
    return _Subject(call, accepts, shapes, regions, plain, apply)


def _constraints(exported: Exported) -> Claims:
    scope = scope_of(*(dim for aval in exported.in_avals for dim in aval.shape))
    # A loaded program has lost its scope's constraints, but its error messages say what it checks.
    checks = re.findall(
        rb"(%s)?\. Expected '([^']+)' to be (greater or )?equal to 0"
        % re.escape(OUT_OF_RANGE.encode()),
        exported.mlir_module_serialized,
    )
    return constraints_of(scope) or tuple(
        (">=" if is_bound else "==", parse(size.decode()), 0)
        for is_limit, size, is_bound in checks
        if not is_limit
    )


def _abstract(leaf: Any, shape: list[int]) -> jax.ShapeDtypeStruct:
    like = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(shape, like.dtype, weak_type=like.weak_type)


def _tile(leaf: Any, shape: list[int]) -> Any:
    have = np.shape(leaf)
    if have == tuple(shape):
        return leaf
    if 0 in have:
        raise ValueError(f"verify: an empty example, of shape {have}, cannot fill {tuple(shape)}.")
    return leaf[np.ix_(*(np.arange(want) % size for want, size in zip(shape, have, strict=True)))]


def _varied(leaves: list[Any], is_data: list[bool]) -> Iterator[list[Any]]:
    """The leaves with other values in the data: first of both signs, and then negative ones."""
    rng = np.random.default_rng(0)

    def vary(leaf: Any, is_negative: bool) -> Any:
        like = jax.typeof(leaf)
        if like.weak_type or jnp.issubdtype(like.dtype, jax.dtypes.prng_key) or not like.size:
            return leaf
        example = np.asarray(leaf)
        if not jnp.issubdtype(like.dtype, jnp.inexact):  # An index has to stay in its range.
            low, high = min(int(example.min()), 0), max(int(example.max()), 1)
            wide = np.uint64 if low == 0 else np.int64
            return rng.integers(low, high, like.shape, wide, endpoint=True).astype(like.dtype)
        magnitudes = np.nan_to_num(np.abs(example).astype(np.float64), posinf=0)
        values = rng.standard_normal(like.shape) * (magnitudes.mean() or 1)
        return np.asarray(-abs(values) if is_negative else values).astype(like.dtype)

    for is_negative in (False, True):
        yield [vary(x, is_negative) if flag else x for x, flag in zip(leaves, is_data, strict=True)]


def _run(fn: Callable[..., Any], arguments: Sequence[Any]) -> Any:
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
        if isinstance(a, jax.ShapeDtypeStruct):
            continue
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
