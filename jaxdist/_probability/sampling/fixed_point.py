"""Exact sums of non-negative numbers with 32 bits on each side of the point, without x64."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Fixed(NamedTuple):
    whole: jax.Array  # uint32
    fraction: jax.Array  # uint32, in units of 2⁻³²

    @classmethod
    def of(cls, x: jax.Array) -> "Fixed":
        """Round floats down."""
        whole = jnp.floor(x)
        return cls(whole.astype(np.uint32), ((x - whole) * 2.0**32).astype(np.uint32))

    def to_float(self, dtype: np.dtype) -> jax.Array:
        return self.whole.astype(dtype) + self.fraction.astype(dtype) / 2.0**32

    def plus(self, other: "Fixed") -> "Fixed":
        fraction = self.fraction + other.fraction
        carry = (fraction < self.fraction).astype(np.uint32)
        return Fixed(self.whole + other.whole + carry, fraction)

    def minus(self, other: "Fixed") -> "Fixed":
        borrow = (self.fraction < other.fraction).astype(np.uint32)
        return Fixed(self.whole - other.whole - borrow, self.fraction - other.fraction)

    def times(self, n: jax.Array) -> "Fixed":
        return Fixed(self.whole * n + multiply_high(self.fraction, n), self.fraction * n)

    def cumsum(self) -> "Fixed":
        fraction = jnp.cumsum(self.fraction, -1, np.uint32)
        carry = (fraction < self.fraction).astype(np.uint32)  # where the sum wrapped around
        return Fixed(jnp.cumsum(self.whole + carry, -1, np.uint32), fraction)


def multiply_high(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the high word of the product of unsigned integers."""
    half = 4 * a.dtype.itemsize
    low = 2**half - 1
    (a_high, a_low), (b_high, b_low) = ((x >> half, x & low) for x in (a, b))
    first = a_high * b_low + (a_low * b_low >> half)
    second = a_low * b_high + (first & low)
    return a_high * b_high + (first >> half) + (second >> half)
