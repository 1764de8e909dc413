"""Algorithms whose number of steps JAX works out from a length, for lengths that are symbolic."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim

from shape_poly._algebra.expression import evaluate, show
from shape_poly._proof.bounds import interval
from shape_poly._proof.extremes import largest
from shape_poly._tracing.dims import Dim, is_ours
from shape_poly._tracing.patching import Original
from shape_poly._tracing.shims.agreement import require_agreement
from shape_poly._tracing.trees import tree_of

MAX_FFT = 2**29  # so that twice the length fits int32


def fft(original: Original, x: jax.Array, **params: Any) -> jax.Array:
    """Binds the primitive, or takes the axes one by one if some length is symbolic."""
    kind, lengths = params["fft_type"], params["fft_lengths"]
    if not any(map(is_ours, lengths)):
        return original(x, **params)
    require_agreement("jax.lax.fft")
    is_inverse = kind in (lax.FftType.IFFT, lax.FftType.IRFFT)
    y = x.astype(np.promote_types(x.dtype, np.complex64))
    for axis in range(-len(lengths), -1):
        y = jnp.moveaxis(_transform(jnp.moveaxis(y, axis, -1), is_inverse), -1, axis)
    n = lengths[-1]
    if kind == lax.FftType.IRFFT:  # Each frequency stands for its negative too.
        k = lax.broadcasted_iota(np.int32, y.shape, y.ndim - 1)
        doubled = jnp.where((k == 0) | (2 * k == jnp.asarray(n)), y, 2 * y)
        return _transform(_with_length(doubled, n), is_inverse).real
    y = _transform(y, is_inverse)
    return _with_length(y, n // 2 + 1) if kind == lax.FftType.RFFT else y


def _transform(x: jax.Array, is_inverse: bool) -> jax.Array:
    """Bluestein's algorithm along the last axis: a convolution, by FFTs of a fixed length."""
    n = x.shape[-1]
    if not is_ours(n):
        return (jnp.fft.ifft if is_inverse else jnp.fft.fft)(x)
    room, length = 2 * _capacity(n), jnp.asarray(n, np.int32)
    k = lax.iota(np.int32, room)
    with jax.enable_x64():  # The angle is reduced in integers, where that is exact.
        distance = jnp.minimum(k, room - k).astype(np.int64)
        turns = lax.rem(distance * distance, 2 * length.astype(np.int64)).astype(np.int32)
    angle = turns.astype(x.real.dtype) / length.astype(x.real.dtype) * np.pi
    chirp = lax.complex(jnp.cos(angle), jnp.sin(angle if is_inverse else -angle))
    response = jnp.fft.fft(jnp.where(jnp.minimum(k, room - k) < length, chirp.conj(), 0))
    chirp, response = (lax.broadcast_to_rank(row, x.ndim) for row in (chirp, response))
    spectrum = jnp.fft.ifft(jnp.fft.fft(_with_length(x, room) * chirp) * response) * chirp
    return _with_length(spectrum / length.astype(x.dtype) if is_inverse else spectrum, n)


def _capacity(size: Any) -> int:
    """A power of two that bounds `size`. If no constraint does, each one is a case."""
    scope, tree = size.scope, tree_of(size)
    high = interval(tree, scope.given(tree))[1]
    bound = largest(tree, scope.given(tree)) if high <= MAX_FFT else None
    if bound is None:
        bound = max(16, 1 << (evaluate(tree, scope.sizes) - 1).bit_length())
        reason = f"An FFT of the length `{show(tree)}` needs an upper bound on it."
        scope.limit(tree, MAX_FFT)
        if bound < MAX_FFT:
            scope.ask(("<=", tree, bound), reason)
        if bound > 16:  # A shorter signal would waste work.
            scope.ask((">", tree, min(bound, MAX_FFT) // 2), reason)
    return min(1 << (bound - 1).bit_length(), MAX_FFT)


def _with_length(x: jax.Array, length: Dim) -> jax.Array:
    padding = [(0, 0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1], 0)]
    return lax.pad(x, np.zeros((), x.dtype), padding)


def associative_scan(
    original: Original, fn: Callable[..., Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """Hillis and Steele's scan, in which each step doubles the reach."""
    lengths = [leaf.shape[axis] for leaf in jax.tree.leaves(elems) if hasattr(leaf, "shape")]
    if not (lengths and is_ours(n := lengths[0])):
        return original(fn, elems, reverse, axis)
    require_agreement("jax.lax.associative_scan")
    index = jnp.arange(n)

    def double(values: Any, step: jax.Array) -> tuple[Any, None]:
        source = index + (1 << step) if reverse else index - (1 << step)
        is_reached = (source >= 0) & (source < jnp.asarray(n))
        take = functools.partial(jnp.take, indices=source, axis=axis, mode="clip")

        def update(new: jax.Array, old: jax.Array) -> jax.Array:
            mask = lax.broadcast_in_dim(is_reached, old.shape, [axis % old.ndim])
            return lax.select(mask, new.astype(old.dtype), old)

        return jax.tree.map(update, fn(jax.tree.map(take, values), values), values), None

    if not n >= 1:
        return elems
    # At least log2(n). A size for a length keeps the loop differentiable, and on the device.
    steps = min_dim(min_dim(8 + n // 2**8, 16 + n // 2**16), 31)
    return lax.scan(double, elems, jnp.arange(steps))[0]
