"""A jaxpr within a bucket, as a function of buffers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, primitives

from shape_poly._masking import batch_sums, rules
from shape_poly._masking.buffers import fit
from shape_poly._masking.interpreter import equations, run, shape_of
from shape_poly._masking.padded import Frame, Padded
from shape_poly._masking.sizes import Bucket, buffers

__all__ = ["MaskedProgram", "rules"]  # The rules register themselves.


class MaskedProgram:
    """A jaxpr of symbolic sizes that has no constants, and the bucket that it is to serve.

    Attributes:
        zeroed: For each result, whether its junk is to be zero.
        has_empty_axis: Whether some variable is 0 here, and so is not among the bucket's.
    """

    def __init__(
        self,
        jaxpr: ClosedJaxpr,
        bucket: Bucket,
        zeroed: Sequence[bool],
        has_empty_axis: bool = False,
    ) -> None:
        self.jaxpr, self.bucket, self.zeroed = jaxpr, bucket, tuple(zeroed)
        self.has_empty_axis = has_empty_axis
        self.derivatives: dict[Any, Any] = {}
        self._jitted: dict[Any, Callable[..., list[Any]]] = {}

    def derived(self, jaxpr: ClosedJaxpr, zeroed: Sequence[bool]) -> "MaskedProgram":
        return MaskedProgram(jaxpr, self.bucket, zeroed, self.has_empty_axis)

    def buffer_of(self, aval: Any) -> tuple[Any, ...]:
        return buffers(self.bucket.read(tuple(aval.shape)))

    def __call__(
        self,
        active: Any,
        sizes: Sequence[Any],
        arrays: Sequence[Any],
        *,
        may_branch: bool,
        summed: Sequence[bool] = (),
    ) -> list[Any]:
        """The results' buffers.

        Args:
            active: False if the results are to be dropped, and None if they never are.
            sizes: The value of each of the bucket's variables.
            arrays: The operands, in buffers of any size that holds them.
            may_branch: As for a `Frame`.
            summed: Which results to sum over the enclosing `vmap`, which must map `active`.
        """
        variables = dict(zip(self.bucket.names, sizes, strict=True))
        frame = Frame(
            self.bucket, variables, may_branch, active, any(summed), self._mesh is not None
        )
        if self._mesh is None:
            return self._run(frame, arrays, summed)

        # With explicit mesh axes, each slice and gather would have to say how it is sharded.
        def automatic(active: Any, variables: Any, arrays: Any) -> list[Any]:
            frame.active, frame.variables = active, variables
            return self._run(frame, arrays, summed)

        shardings = [jax.NamedSharding(self._mesh, a.sharding.spec) for a in self.jaxpr.out_avals]
        on_mesh = jax.sharding.auto_axes(
            automatic, axes=self._mesh.explicit_axes, out_sharding=shardings
        )
        return on_mesh(active, variables, list(arrays))

    def jitted(self, may_branch: bool, summed: tuple[bool, ...]) -> Callable[..., list[Any]]:
        """A function of `active`, the sizes and the arrays, which is interpreted only once."""
        count = len(self.bucket.names)

        def masked(active: Any, *operands: Any) -> list[Any]:
            call = functools.partial(self, may_branch=may_branch, summed=summed)
            sizes, arrays = operands[:count], operands[count:]
            if not may_branch:
                return call(active, sizes, arrays)
            zeros = [lax.full(self.buffer_of(a), 0, a.dtype) for a in self.jaxpr.out_avals]
            return lax.cond(active, lambda: call(None, sizes, arrays), lambda: zeros)

        return self._jitted.setdefault((may_branch, summed), jax.jit(masked))

    @functools.cached_property
    def _mesh(self) -> Any:
        """The mesh whose explicit axes are in the jaxpr's types, if any are."""
        made = (var.aval for eqn in equations(self.jaxpr) for var in eqn.outvars)
        avals = (a for a in (*self.jaxpr.in_avals, *made) if isinstance(a, jax.core.ShapedArray))
        return next((a.sharding.mesh for a in avals if a.sharding.mesh.explicit_axes), None)

    def _run(self, frame: Frame, arrays: Sequence[Any], summed: Sequence[bool]) -> list[Any]:
        operands = []
        for array, aval in zip(arrays, self.jaxpr.in_avals, strict=True):
            shape = shape_of(frame, aval)
            is_array = isinstance(aval, jax.core.ShapedArray)
            operands.append(frame.hold(fit(array, buffers(shape)) if is_array else array, shape))
        results = run(frame, self.jaxpr, operands)
        flags = summed or [False] * len(results)
        arrays = [*map(_finished, results, self.zeroed, flags)]
        return [*map(_typed_as, arrays, self.jaxpr.out_avals)]

    def __repr__(self) -> str:
        return f"<masked {len(self.jaxpr.eqns)} equations>"


def _finished(x: Padded, is_zeroed: bool, is_summed: bool) -> Any:
    if is_summed:
        x.filled(0)
        return batch_sums.total(x)
    return batch_sums.unless_inactive(x.frame, x.filled(0)) if is_zeroed else x.array


def _typed_as(array: Any, aval: Any) -> Any:
    if jax.typeof(array).weak_type == aval.weak_type:
        return jnp.asarray(array)
    convert = primitives.convert_element_type_p.bind
    return convert(array, new_dtype=aval.dtype, weak_type=aval.weak_type, sharding=None)
