"""Named primitives that run a different program on each platform.

A lowering is a plain function `fn(*arrays, **options)`, whose options are static and hashable.
JAX picks one when it knows the platform, and an export for several platforms holds one for each.
Unlike with `lax.platform_dependent`, the others are not traced, and none but the default need
have a derivative.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxdist import _native
from shape_poly._masking.interpreter import Step, rule
from shape_poly._masking.padded import Padded

Function = Callable[..., Any]
Vmaps = tuple[tuple[int | None, ...], ...]  # the `in_axes` of each `vmap`, innermost first


class Native(NamedTuple):
    """A lowering that calls a C++ kernel through `_native.call`."""

    run: Function
    # Whether the kernel has these dtypes and options. The arrays' types include the axes of `vmap`.
    accepts: Callable[..., bool]


class Lowerings(NamedTuple):
    """Programs with the same result. A platform without one of its own runs `default`."""

    default: Function
    cpu: Function | None = None
    cuda: Function | None = None
    tpu: Function | None = None
    # Takes the place of `cpu` on one device, outside an export. Only this one may loop over a
    # batch, which elsewhere may be sharded.
    one_cpu: Function | None = None
    one_cpu_vmap: Callable[[Function, tuple[int | None, ...]], Function] = jax.vmap
    # Takes the place of `one_cpu` if the kernels are built. An export could not carry it.
    native: Native | None = None
    # Traced in place of a long `default` where only the shape and dtype of the result matter.
    shape_rule: Function | None = None


class Op:
    """A primitive, to be made once at module level and called as `op(*arrays, **options)`.

    `vmap` maps whichever lowering runs. Derivatives are those of the default lowering. On padded
    arrays, `shape_poly` masks the default lowering too, unless `when_padded` has a faster way.

    Args:
        name: What a jaxpr calls it.
        lowerings: Its programs.
        multiple_results: Whether they return a sequence of arrays, instead of one array.
        takes_batch: Whether they take leading batch axes, the same on every array. `vmap` then
            adds one, so that a lowering sees how much work there is in all.
    """

    def __init__(
        self,
        name: str,
        lowerings: Lowerings,
        *,
        multiple_results: bool = False,
        takes_batch: bool = False,
    ):
        self.lowerings, self._takes_batch = lowerings, takes_batch
        self._primitive = primitive = Primitive(name)
        primitive.multiple_results = multiple_results
        primitive.def_impl(self._run_default)
        primitive.def_abstract_eval(self._abstract_eval)
        batching.primitive_batchers[primitive] = self._batch
        ad.primitive_jvps[primitive] = self._jvp
        self._padded_rule: Function | None = None
        rule(primitive)(self._mask)
        mlir.register_lowering(primitive, partial(self._lower, "default"))
        for platform in ("cpu", "cuda", "tpu"):
            if platform == "cpu" or getattr(lowerings, platform):
                mlir.register_lowering(primitive, partial(self._lower, platform), platform=platform)

    def __call__(self, *arrays: jax.Array, **options: Any) -> Any:
        return self._primitive.bind(*vary_alike(*arrays), vmaps=(), **options)

    def when_padded(self, fn: Function) -> None:
        """Register `fn(step, *operands, **options)`, a masking rule that may decline with None.

        The operands include the axes of `vmap`, and the options hold their symbolic dimensions.
        """
        self._padded_rule = fn

    def _mask(self, step: Step, *operands: Padded, **_: Any) -> Any:
        params = step.eqn.params
        options = {name: value for name, value in params.items() if name != "vmaps"}
        found = self._padded_rule(step, *operands, **options) if self._padded_rule else None
        if found is None:
            return step.expand(partial(self._run_default, **params), *operands)
        return found

    def _run_default(self, *arrays: jax.Array, vmaps: Vmaps, **options: Any) -> Any:
        return reduce(jax.vmap, vmaps, partial(self.lowerings.default, **options))(*arrays)

    def _abstract_eval(self, *avals: Any, vmaps: Vmaps, **options: Any) -> Any:
        fn = partial(self.lowerings.shape_rule or self.lowerings.default, **options)
        with _wide_enough(*avals):
            results = jax.make_jaxpr(reduce(jax.vmap, vmaps, fn))(*avals).out_avals
        return results if self._primitive.multiple_results else results[0]

    def _lower(
        self, platform: str, context: Any, /, *args: Any, vmaps: Vmaps, **options: Any
    ) -> Any:
        lowerings = self.lowerings
        fn = getattr(lowerings, platform) or lowerings.default
        vmap: Function = jax.vmap
        if platform == "cpu" and _is_for_one_device(context.module_context):
            native = lowerings.native
            if (
                native
                and _native.instruction_set()
                and native.accepts(*context.avals_in, **options)
            ):
                fn = native.run
            elif lowerings.one_cpu:
                fn, vmap = lowerings.one_cpu, lowerings.one_cpu_vmap
        fn = reduce(vmap, vmaps, partial(fn, **options))
        with _wide_enough(*context.avals_in, *context.avals_out):
            return mlir.lower_fun(fn, self._primitive.multiple_results)(context, *args)

    def _batch(self, args: Sequence, axes: Sequence, /, *, vmaps: Vmaps, **options: Any) -> Any:
        size = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
        arrays, in_axes = [], []
        for position, (x, axis) in enumerate(zip(args, axes, strict=True)):
            shared = axis is None and self._may_share(position)
            if not shared:
                x = jax.lax.broadcast(x, [size]) if axis is None else jnp.moveaxis(x, axis, 0)
            arrays.append(x)
            in_axes.append(None if shared else 0)
        if not self._takes_batch:
            vmaps = (*vmaps, tuple(in_axes))
        result = self._primitive.bind(*arrays, vmaps=vmaps, **options)
        return result, [0] * len(result) if self._primitive.multiple_results else 0

    def _may_share(self, position: int) -> bool:
        """Return whether `vmap` may leave this argument without a batch axis."""
        return not self._takes_batch

    def _jvp(self, args: Sequence, tangents: Sequence, **params: Any) -> Any:
        return self._primitive.bind(*args, **params), self._default_jvp(args, tangents, params)

    def _default_jvp(self, args: Sequence, tangents: Sequence, params: dict[str, Any]) -> Any:
        perturbed = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

        def of_perturbed(*values: jax.Array) -> Any:
            replaced = dict(zip(perturbed, values, strict=True))
            return self._run_default(*(replaced.get(i, x) for i, x in enumerate(args)), **params)

        return jax.jvp(
            of_perturbed, [args[i] for i in perturbed], [tangents[i] for i in perturbed]
        )[1]


class LinearOp(Op):
    """An `Op` that is linear in its first array, with a transpose written by hand.

    `jax.custom_vjp` would rule out forward mode. The lowerings of `transpose` take a cotangent,
    then the same other arrays and options. `op.transpose` is the primitive that runs them.

    Where `vmap` shares the first array, the hand-written transpose would hold one gradient for
    each element of the batch, so JAX transposes the default lowering instead. `shares_first` says
    whether it can, for the op and for its transpose. Where it cannot, the array is broadcast.
    """

    def __init__(
        self,
        name: str,
        forward: Lowerings,
        transpose: Lowerings,
        *,
        takes_batch: bool = False,
        shares_first: tuple[bool, bool] = (True, False),
    ):
        self.transpose: LinearOp = object.__new__(LinearOp)
        other = self.transpose
        other.transpose = self
        self._define(name, forward, takes_batch, shares_first[0])
        other._define(f"{name}_transpose", transpose, takes_batch, shares_first[1])

    def _define(self, name: str, lowerings: Lowerings, takes_batch: bool, shares: bool) -> None:
        super().__init__(name, lowerings, takes_batch=takes_batch)
        self._shares_first = shares
        ad.primitive_transposes[self._primitive] = self._transpose

    def _jvp(self, args: Sequence, tangents: Sequence, **params: Any) -> Any:
        # d f(x, a) = f(dx, a) + (the derivative of f(x, a) in a) da
        (x_dot, *others_dot), terms = tangents, []
        if not isinstance(x_dot, ad.Zero):
            terms.append(self._primitive.bind(x_dot, *args[1:], **params))
        if not all(isinstance(tangent, ad.Zero) for tangent in others_dot):
            no_tangent = ad.Zero(jax.typeof(args[0]))
            terms.append(self._default_jvp(args, [no_tangent, *others_dot], params))
        result = self._primitive.bind(*args, **params)
        return result, reduce(jnp.add, terms) if terms else jnp.zeros_like(result)

    def _transpose(self, cotangent: Any, x: Any, *others: Any, **params: Any) -> list[Any]:
        if isinstance(cotangent, ad.Zero):
            result = None
        elif all(in_axes[0] == 0 for in_axes in params["vmaps"]):
            result = self.transpose._primitive.bind(cotangent, *others, **params)
        else:
            like = jnp.zeros_like(cotangent, x.aval.dtype, x.aval.shape)
            pull = jax.linear_transpose(lambda x: self._run_default(x, *others, **params), like)
            [result] = pull(cotangent)
        return [result, *[None] * len(others)]

    def _may_share(self, position: int) -> bool:
        return (position > 0 or self._shares_first) and super()._may_share(position)


def vary_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Under `shard_map`, mark each array as differing between shards wherever any of them does.

    A transpose written by hand then need not sum over the shards: JAX transposes `pcast` to that.
    """
    marks = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(sorted(frozenset().union(*marks) - own)) for own in marks]
    return [
        jax.lax.pcast(x, axes, to="varying") if axes else x
        for x, axes in zip(arrays, missing, strict=True)
    ]


def _wide_enough(*avals: Any) -> AbstractContextManager:
    """Allow 64 bits where an op has them. JAX lowers it after an `enable_x64` block has ended."""
    is_wide = any(x.dtype in (np.float64, np.int64, np.uint64) for x in avals)
    return jax.enable_x64() if is_wide else nullcontext()


def _is_for_one_device(module: Any) -> bool:
    # An export for one device may still be called on sharded arrays.
    devices = module.axis_context
    one_device = isinstance(devices, mlir.ShardingContext) and devices.num_devices == 1
    return one_device and not module.lowering_parameters.for_export
