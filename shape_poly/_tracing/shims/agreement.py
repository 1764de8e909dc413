"""Compares a shim that has an algorithm of its own with the installed JAX, when it first acts."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shape_poly._tracing import tracing
from shape_poly._tracing.patching import UnsupportedJaxError
from shape_poly._tracing.probes import ProbeScope
from shape_poly._tracing.scope import RUNNING

LENGTH = 13


def _pooled(x: jax.Array) -> jax.Array:
    return lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "SAME")


def _gradient(fn: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    return jax.grad(lambda x: fn(1 + x / 2).sum())


# A call on a vector, by the public name of what it tries.
CALLS: dict[str, Callable[[jax.Array], Any]] = {
    "jax.numpy.arange": lambda x: jnp.arange(0.5, x.size, 2.0),
    "jax.numpy.array_split": lambda x: jnp.array_split(x, 3),
    "jax.numpy.pad": lambda x: [jnp.pad(x, (2, 3), m) for m in ("wrap", "reflect", "symmetric")],
    "jax.numpy.searchsorted": lambda x: jnp.searchsorted(x.sort(), x, "right"),
    "jax.lax.associative_scan": lambda x: lax.associative_scan(lax.max, x, reverse=True),
    "jax.lax.bitcast_convert_type": lambda x: lax.bitcast_convert_type(x, np.uint8),
    "jax.lax.fft": lambda x: lax.fft(lax.fft(x, "rfft", x.shape) ** 2, "irfft", x.shape),
    # It is long enough to take two rounds of sorting.
    "jax.random.permutation": lambda x: jax.random.permutation(jax.random.key(0), 150 * x.size),
    "jax.image.resize": lambda x: jax.image.resize(x, (5,), "cubic"),
    "a slice with a step": lambda x: x[: x.size % 7][::-2],
    "the gradient of a max pooling": _gradient(_pooled),
    "the gradient of a product": _gradient(jnp.prod),
    "the gradient of a cumulative op": _gradient(jnp.cumprod),
}


def require_agreement(name: str) -> None:
    """Raises `UnsupportedJaxError` unless the call `name` gives JAX's own values when exported."""
    scope = RUNNING.get()
    if isinstance(scope, ProbeScope) or _agrees(name):
        return
    error = UnsupportedJaxError(
        f"computes {name} otherwise than its replacement for symbolic sizes"
    )
    if scope:
        scope.failure = error
    raise error


@functools.cache
def _agrees(name: str) -> bool:
    with ThreadPoolExecutor(1) as pool:  # A new thread is in no trace and no `with` of the user's.
        return pool.submit(_compare, CALLS[name]).result()


def _compare(call: Callable[[jax.Array], Any]) -> bool:
    scope = ProbeScope([f"n >= {LENGTH - 2}", f"n <= {LENGTH + 2}"])
    scope.follow({"n": LENGTH})
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n", scope=scope), np.float32)
    x = np.sin(np.arange(LENGTH, dtype=np.float32))
    with jax.disable_jit(False):
        exported = tracing.run(scope, jax.export.export(jax.jit(call)), symbolic)
        ours, theirs = jax.jit(lambda x: [jax.tree.leaves(f(x)) for f in (exported.call, call)])(x)
    pairs = zip(ours, theirs, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3) for a, b in pairs)
