"""A value in its buffer, and the frame that knows the true sizes."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shape_poly._masking.buffers import Offset, as_int32, dtype_of, scalar
from shape_poly._masking.sizes import Bucket, Extent, Size, TrueShape, buffer, compute, varies

FEW_CHANNELS = range(2, 8)


@dataclasses.dataclass(eq=False)
class Frame:
    """The true sizes, within one trace. The body of a loop or a branch has a frame of its own.

    Attributes:
        variables: Their traced values, in JAX's default integer type.
        may_branch: Whether to skip work by a branch on the sizes. An accelerator would make the
            host wait for it, and under `vmap` it would skip nothing.
        active: False while the code runs only to have its results dropped, as in a step past the
            end of a loop. Its values are then all junk. None stands for True.
        sums_batch: Whether some results are summed over the enclosing `vmap`.
        erases_mesh: Whether the jaxpr's types have explicit mesh axes, which the buffers' do not.
    """

    bucket: Bucket
    variables: Mapping[str, jax.Array]
    may_branch: bool
    active: Any = None
    sums_batch: bool = False
    erases_mesh: bool = False
    _values: dict[Size, Any] = dataclasses.field(default_factory=dict)

    def inner(self, active: Any = None) -> "Frame":
        """The frame of a nested trace, which runs to effect only if `active` too."""
        if active is None or self.active is None:
            active = self.active if active is None else active
        else:
            active = active & self.active
        return dataclasses.replace(self, active=active, _values=dict(self._values))

    def number(self, size: Extent) -> Any:
        """The value of a size in JAX's default integer type."""
        if not isinstance(size, Size):
            return size
        if size not in self._values:
            self.bucket.limit(size.tree)
            self._values[size] = compute(size.tree, self.variables, self.bucket)
        return self._values[size]

    def value(self, size: Extent) -> Any:
        """The value of a size in int32."""
        return as_int32(self.number(size) if isinstance(size, Size) else int(size))

    def offset(self, size: Extent) -> int | Offset:
        return Offset(self.value(size), size.least, size.most) if isinstance(size, Size) else size

    def valid(self, shape: Sequence[Extent], axes: Iterable[int], lengths: Sequence[Any]) -> Any:
        """Which elements of a buffer of these `lengths` lie within `shape` along all of `axes`."""
        axes = sorted(axes)
        small = [lengths[axis] for axis in axes]
        masks = (
            lax.lt(lax.broadcasted_iota(np.int32, small, i), self.value(shape[axis]))
            for i, axis in enumerate(axes)
        )
        valid = lax.broadcast_in_dim(functools.reduce(lax.bitwise_and, masks), lengths, axes)
        has_few = isinstance(lengths[-1], int) and lengths[-1] in FEW_CHANNELS
        if axes[-1] == len(lengths) - 1 or not has_few:
            return valid
        # A CPU makes a branch of a test that a few channels share, and then does not vectorise.
        channel = lax.broadcasted_iota(np.int32, lengths, len(lengths) - 1)
        return lax.lt(channel, jnp.where(valid, np.int32(2**31 - 1), np.int32(0)))

    def hold(self, array: Any, shape: Sequence[Extent]) -> "Padded":
        return Padded(self, array, tuple(shape))


@dataclasses.dataclass(eq=False)
class Padded:
    """A value of the true `shape`, in the corner of `array`.

    Attributes:
        junk: For some axes, the number that all elements past the true size are known to be.
        total: Its sum over the enclosing `vmap`, if that is quicker found than by adding it up.
        follows_sizes: Whether the sizes alone decide it, so that under `jit` it is a constant.
    """

    frame: Frame
    array: Any
    shape: TrueShape
    junk: dict[int, Any] = dataclasses.field(default_factory=dict)
    total: Any = None
    follows_sizes: bool = False

    @property
    def dtype(self) -> Any:
        return dtype_of(self.array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def varying(self, axes: Iterable[int] | None = None) -> list[int]:
        """Those of `axes`, by default of all, whose size varies."""
        axes = range(self.ndim) if axes is None else axes
        return [int(axis) for axis in axes if varies(self.shape[axis])]

    def valid(self, axes: Iterable[int] | None = None) -> Any:
        """Which elements are not junk along `axes`."""
        lengths = [*map(buffer, self.shape)]
        if varying := self.varying(axes):
            return self.frame.valid(self.shape, varying, lengths)
        return jnp.ones(lengths, bool)

    def filled(self, value: Any, axes: Iterable[int] | None = None) -> Any:
        """The buffer with a scalar in the junk along `axes`. It selects, since junk may be NaN."""
        is_number = type(value) in (bool, int, float)
        axes = [a for a in self.varying(axes) if not is_number or self.junk.get(a) != value]
        if not axes:
            return self.array
        filler = lax.broadcast(scalar(value, self.dtype), np.shape(self.array))
        array = lax.select(self.valid(axes), self.array, filler)
        if is_number and value == 0:
            # Later readers get this version, so that XLA stores one and masks once.
            kept = [axis for axis, known in self.junk.items() if known == 0]
            self.array, self.junk = array, dict.fromkeys([*kept, *axes], 0)
        return array

    def within(self, frame: Frame) -> "Padded":
        """The same value, for use in a nested trace."""
        return dataclasses.replace(self, frame=frame, junk=dict(self.junk), total=None)
