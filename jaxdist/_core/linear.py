"""A linear function with a transpose written by hand, under every transformation.

`jax.custom_vjp` would rule out forward mode, and `linear_call` has no batching rule.
"""

from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.interpreters import ad, mlir

from jaxdist._core.parts import Function, vmap_in_groups
from jaxdist._core.primitive import define


class Direction(NamedTuple):
    """The function or its transpose, and perhaps a form of it for CPUs."""

    plain: Function
    on_cpu: Function | None = None

    def mapped(self, axes: tuple[int | None, ...]) -> "Direction":
        on_cpu = self.on_cpu and partial(_map_on_cpu, self.on_cpu, axes)
        return Direction(jax.vmap(self.plain, axes), on_cpu)


def with_transpose(
    fn: Function,
    transpose: Function,
    x: jax.Array,
    *fixed: jax.Array,
    on_cpu: Function | None = None,
) -> jax.Array:
    """Return `fn(x, *fixed)`, whose pullback to `x` is `transpose(cotangent, *fixed)`.

    `fn` must be linear in `x`, and no function may close over traced arrays. The transpose is a
    shortcut: JAX must be able to derive its own, and does where `x` is shared by a `vmap`.

    A CPU runs `on_cpu` in place of `transpose`, except for derivatives in `fixed`. Its keyword
    `alone` says that the program is for one device and for fixed sizes.
    """
    forward, backward = Direction(fn), Direction(transpose, on_cpu)
    return _primitive().bind(x, *fixed, forward=forward, backward=backward)


def vary_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Under `shard_map`, mark each array as differing between shards wherever any of them does.

    A transpose written by hand then need not sum over the shards: JAX transposes the mark to that.
    """
    marks = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(sorted(frozenset().union(*marks) - own)) for own in marks]
    return [jax.lax.pcast(x, axes, to="varying") for x, axes in zip(arrays, missing, strict=True)]


def _apply(*args: jax.Array, forward: Direction, backward: Direction) -> jax.Array:
    return forward.plain(*args)


def _abstract_eval(*avals: Any, forward: Direction, backward: Direction) -> Any:
    return jax.make_jaxpr(forward.plain)(*avals).out_avals[0]


def _lower_for_cpu(context: Any, *args: Any, forward: Direction, backward: Direction) -> Any:
    # Only now are the devices known. An export for one may still be called on sharded arrays.
    module, devices = context.module_context, context.module_context.axis_context
    one_device = isinstance(devices, mlir.ShardingContext) and devices.num_devices == 1
    alone = one_device and not module.lowering_parameters.for_export
    fn = partial(forward.on_cpu, alone=alone) if forward.on_cpu else forward.plain
    return mlir.lower_fun(fn, multiple_results=False)(context, *args)


def _map_on_cpu(fn: Function, axes: tuple, *args: jax.Array, alone: bool) -> jax.Array:
    return (vmap_in_groups if alone else jax.vmap)(partial(fn, alone=alone), axes)(*args)


def _jvp(args: Sequence, tangents: Sequence, *, forward: Direction, backward: Direction) -> Any:
    apply = partial(_primitive().bind, forward=forward, backward=backward)
    moving = [i for i in range(1, len(args)) if not isinstance(tangents[i], ad.Zero)]

    def of_moving(*values: jax.Array) -> jax.Array:
        moved = dict(zip(moving, values, strict=True))
        return forward.plain(*(moved.get(i, arg) for i, arg in enumerate(args)))

    terms = [] if isinstance(tangents[0], ad.Zero) else [apply(tangents[0], *args[1:])]
    if moving:
        _, change = jax.jvp(of_moving, [args[i] for i in moving], [tangents[i] for i in moving])
        terms.append(change)
    result = apply(*args)
    return result, reduce(jnp.add, terms) if terms else jnp.zeros_like(result)


def _transpose(
    cotangent: Any, x: Any, *fixed: Any, forward: Direction, backward: Direction
) -> list[jax.Array | None]:
    unused = [None] * len(fixed)
    if isinstance(cotangent, ad.Zero):
        return [None, *unused]
    return [_primitive().bind(cotangent, *fixed, forward=backward, backward=forward), *unused]


def _batch(args: Sequence, axes: Sequence, *, forward: Direction, backward: Direction) -> Any:
    args = [x if i is None else jnp.moveaxis(x, i, 0) for x, i in zip(args, axes, strict=True)]
    leading = tuple(None if axis is None else 0 for axis in axes)
    forward, each = forward.mapped(leading), backward.mapped((0, *leading[1:]))
    if axes[0] is not None:
        return _primitive().bind(*args, forward=forward, backward=each), 0
    if not forward.on_cpu:  # JAX's own transpose does not hold one gradient for each element
        return forward.plain(*args), 0
    summed = Direction(lambda *args: each.plain(*args).sum(0))
    return _primitive().bind(*args, forward=forward, backward=summed), 0


@cache
def _primitive() -> Any:
    primitive = define("linear", _apply, _abstract_eval, _batch)
    mlir.register_lowering(primitive, _lower_for_cpu, platform="cpu")
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    return primitive
