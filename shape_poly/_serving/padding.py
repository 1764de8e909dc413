"""Pads a request up to a bucket, and cuts the results back. Concrete arrays compile nothing."""

import bisect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from shape_poly._algebra.expression import evaluate, show, variables
from shape_poly._serving.contents import Contents
from shape_poly._serving.signature import Shapes

Buckets: TypeAlias = Mapping[str, tuple[int, ...]]


def check_buckets(contents: Contents, buckets: Mapping[str, Any]) -> Buckets:
    signature, checked = contents.signature, {}
    for name, given in buckets.items():
        if name not in signature.names:
            raise ValueError(
                f"padded: no spec has the variable {name!r}. The specs' variables are: "
                f"{', '.join(signature.names) or 'none'}."
            )
        for argument in signature.arguments:
            if others := [s for s in argument.shape if s != name and name in variables(s)]:
                raise ValueError(
                    f"padded: only axes whose spec is exactly {name!r} can be padded, but "
                    f"{argument} has one of size {show(others[0])}. Give that its own variable."
                )
        sizes = np.asarray(given if isinstance(given, np.ndarray | jax.Array) else _listed(given))
        if sizes.ndim != 1 or not sizes.size or sizes.dtype.kind not in "iu" or sizes.min() < 1:
            raise ValueError(
                f"padded: `{name}` must be a sequence of positive integers such as (16, 32, 64), "
                f"got {given!r}."
            )
        checked[name] = tuple(sorted({*sizes.tolist()}))
        if refused := [size for size in checked[name] if not contents.admits(name, size)]:
            raise ValueError(
                f"padded: the program does not take {name} = {refused[0]}, so that cannot be a "
                "bucket. `str(program)` shows its constraints and conditions."
            )
    return checked


def _listed(given: Any) -> list[Any]:
    sizes = list(given) if np.iterable(given) else []
    return sizes if all(isinstance(size, numbers.Integral) for size in sizes) else []


def plan(contents: Contents, buckets: Buckets, shapes: Shapes) -> tuple[Shapes, Sequence[Any]]:
    """The shapes to which a request is padded, and those to which its results are cut."""
    signature = contents.signature
    case, sizes = contents.choose(shapes)
    padded = dict(sizes)
    for name, options in buckets.items():
        if sizes[name] > options[-1]:
            signature.refuse(shapes, sizes, [("<=", name, options[-1])], "the last bucket needs")
        padded[name] = options[bisect.bisect_left(options, sizes[name])]
    specs = [signature.arguments[i].shape for i in signature.symbolic]
    larger = tuple(tuple(evaluate(size, padded) for size in spec) for spec in specs)
    try:
        other, padded_sizes = contents.choose(larger)
    except ValueError as error:
        raise ValueError(f"The shapes {shapes} are padded to {larger}. {error}") from None
    wanted, found = case.shapes_at(sizes), other.shapes_at(padded_sizes)
    dtypes = [[aval.dtype for aval in c.exported.out_avals] for c in (case, other)]
    is_alike = other.results == case.results and dtypes[0] == dtypes[1]
    if not (is_alike and all(map(_fits_into, wanted, found))):
        raise ValueError(
            f"The shapes {shapes} are padded to {larger}, but the results then have the shapes "
            f"{found}, from which {wanted} cannot be cut. Call the program without padding."
        )
    return larger, wanted


def _fits_into(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return len(shape) == len(other) and all(a <= b for a, b in zip(shape, other, strict=True))


def pad(array: Any, shape: tuple[int, ...]) -> Any:
    widths = [(0, want - have) for want, have in zip(shape, array.shape, strict=True)]

    def with_zeros(data: Any) -> Any:
        library = jnp if isinstance(data, jax.core.Tracer) else np
        return library.pad(data, widths + [(0, 0)] * (data.ndim - len(widths)))

    return array if array.shape == shape else _on_host(with_zeros, array)


def cut(array: Any, shape: tuple[int, ...]) -> Any:
    corner = tuple(map(slice, shape))
    return array if array.shape == shape else _on_host(lambda data: data[corner], array)


def _on_host(change: Callable[[Any], Any], array: Any) -> Any:
    """JAX would compile the change for each size, so NumPy makes it, unless it is being traced."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        data = _on_host(change, jax.random.key_data(array))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
    if isinstance(array, jax.core.Tracer):
        return change(array)
    is_committed = isinstance(array, jax.Array) and array.committed
    sharding = array.sharding if is_committed and array.is_fully_replicated else None
    return jax.device_put(change(np.asarray(array)), sharding)
