"""Where each output pixel of a resized axis lies in the input, in exact integers."""

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import max_dim, min_dim

from jaxdist._core.parts import ceil_divide
from jaxdist._image.filters import Array
from shape_poly import Dim, dimension_as_value

LONGEST_AXIS = 2**28  # leaves int32 room for doubled sizes and for a filter's reach past the ends


class Line(NamedTuple):
    """Puts output `i` at input position `(span * i + shift / 2) / steps`."""

    span: Dim
    steps: Dim
    shift: Dim

    def inverse(self) -> "Line":
        return type(self)(self.steps, self.span, -self.shift)

    def plus_half(self) -> "Line":
        """Return the line half an input pixel further, whose floor is the nearest pixel."""
        return self._replace(shift=self.shift + self.steps)

    def borders(self) -> "Line":
        """Return the line of each output's lower border, taking input `j` to cover [j, j + 1]."""
        return self._replace(shift=self.shift + self.steps - self.span)

    def cover(self, outputs: int) -> Dim:
        """Return how many input pixels it takes to cover this many outputs."""
        return max_dim(ceil_divide(outputs * self.span, self.steps), 1)

    def split(self, index: Array) -> tuple[Array, Array, Array]:
        """Return each position as `whole + rest / unit`, with `0 <= rest < unit`."""
        span, steps, shift = (as_value(size, index) for size in self)
        if isinstance(index, np.ndarray):
            return *np.divmod(index * 2 * span + shift, 2 * steps), 2 * steps
        return *_divmod_product(index, 2 * span, shift, 2 * steps), 2 * steps

    def floor(self, index: Array) -> Array:
        return self.split(index)[0]

    def floor_before(self, index: Array, outputs: int) -> Array:
        """Return the floor of the position that lies this many outputs earlier."""
        return self.floor(index - outputs)

    def density(self, like: Array) -> Array:
        """Return how many outputs there are to an input pixel, in the dtype of `like`."""
        return as_value(self.steps, like) / as_value(self.span, like)


Placement = Callable[[Dim, Dim], Line]  # from (n_in, n_out)


def half_pixel(n_in: Dim, n_out: Dim) -> Line:
    """The outer borders of the input and the output coincide."""
    return Line(n_in, n_out, n_in - n_out)


def scaled(factor: float) -> Line:
    """The lower borders coincide, and `factor` outputs cover one input pixel."""
    small = Fraction(min(factor, 1 / factor)).limit_denominator(LONGEST_AXIS)
    span, steps = sorted(small.as_integer_ratio(), reverse=factor < 1)
    return half_pixel(span, steps)


def corners(n_in: Dim, n_out: Dim) -> Line:
    """The centres of the first pixels coincide, and so do those of the last."""
    # A single output sits on the first input, and the outputs of a single input stay inside it.
    span = max_dim((n_in - 1) * min_dim(n_out - 1, 1), 1)
    steps = max_dim(n_out - 1, max_dim(2 * n_out * (2 - min_dim(n_in, 2)), 1))
    return Line(span, steps, 0)


def as_value(size: Dim | jax.Array, like: Array) -> Array:
    """Return a size as a scalar of the library and dtype of `like`."""
    if isinstance(size, jax.Array):
        return size.astype(like.dtype)
    if isinstance(like, np.ndarray | np.generic):
        return like.dtype.type(size)
    return dimension_as_value(size).astype(like.dtype)


@jax.jit
def _divmod_product(index: Array, factor: Array, offset: Array, unit: Array) -> tuple[Array, Array]:
    """Return `divmod(index * factor + offset, unit)` in int32, where the product need not fit.

    This is long division, 16 bits of the index at a time. Float32 finds each short quotient to
    within one, so the remainder is small and comes out right although its terms wrap around.
    """
    (stride, factor), (base, offset) = jnp.divmod(factor, unit), jnp.divmod(offset, unit)
    whole = rest = jnp.zeros_like(index)
    for digit, addend in ((index >> 16, 0), (index & 0xFFFF, offset)):
        dividend = jnp.float32(rest) * 2**16 + jnp.float32(digit) * jnp.float32(factor)
        quotient = jnp.int32(jnp.rint((dividend + jnp.float32(addend)) / jnp.float32(unit)))
        rest = (rest << 16) + digit * factor + addend - quotient * unit
        whole = (whole << 16) + quotient
    whole += index * stride + base
    return jnp.where(rest < 0, whole - 1, whole), jnp.where(rest < 0, rest + unit, rest)
