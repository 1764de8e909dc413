"""A linear function with a transpose written by hand, under every transformation.

`jax.custom_vjp` would rule out forward mode, and `linear_call` has no batching rule.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Function = Callable[..., jax.Array]


def with_transpose(fn: Function, transpose: Function, x: jax.Array, *fixed: jax.Array) -> jax.Array:
    """Return `fn(x, *fixed)`, whose pullback to `x` is `transpose(cotangent, *fixed)`.

    `fn` must be linear in `x`, and neither function may close over traced arrays. The transpose
    is a shortcut: JAX must be able to derive its own, and does where `x` is shared by a `vmap`.
    """
    return _linear_p.bind(x, *fixed, fn=fn, transpose=transpose)


def vary_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Under `shard_map`, mark each array as differing between shards wherever any of them does.

    A transpose written by hand then need not sum over the shards: JAX transposes the mark to that.
    """
    marks = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(sorted(frozenset().union(*marks) - own)) for own in marks]
    return [jax.lax.pcast(x, axes, to="varying") for x, axes in zip(arrays, missing, strict=True)]


def _apply(*args: jax.Array, fn: Function, transpose: Function) -> jax.Array:
    return fn(*args)


def _abstract_eval(*avals: Any, fn: Function, transpose: Function) -> Any:
    return jax.make_jaxpr(fn)(*avals).out_avals[0]


def _jvp(args: Sequence, tangents: Sequence, *, fn: Function, transpose: Function) -> Any:
    return jax.jvp(fn, tuple(args), tuple(map(ad.instantiate_zeros, tangents)))


def _transpose(cotangent: Any, x: Any, *fixed: Any, fn: Function, transpose: Function) -> list:
    result = None if isinstance(cotangent, ad.Zero) else transpose(cotangent, *fixed)
    return [result, *(None for _ in fixed)]


def _batch(args: Sequence, axes: Sequence, *, fn: Function, transpose: Function) -> Any:
    fn = jax.vmap(fn, tuple(axes))
    if axes[0] is None:  # a mapped transpose would hold one gradient per element of the batch
        return fn(*args), 0
    return with_transpose(fn, jax.vmap(transpose, (0, *axes[1:]), axes[0]), *args), 0


_linear_p = Primitive("linear")
_linear_p.def_impl(_apply)
_linear_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_linear_p, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_linear_p] = _jvp
ad.primitive_transposes[_linear_p] = _transpose
batching.primitive_batchers[_linear_p] = _batch
