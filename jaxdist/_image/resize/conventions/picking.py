"""The pixels that other libraries pick where an output lies on a border, by their own rounding.

A *picker* takes a row of outputs: in NumPy at concrete sizes, and else in the program's float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxdist._image.filters import Array
from jaxdist._image.resize import rules
from jaxdist._image.resize.band import Axis, Band
from jaxdist._image.resize.coordinates import as_value
from shape_poly._tracing.numbers.float64 import divide


class Sizes(NamedTuple):
    """An axis in float64. `factor` places the outputs if it is given."""

    n_in: Any
    n_out: Any
    factor: float | None

    @property
    def stride(self) -> Any:
        """The input pixels from one output to the next."""
        return np.float64(1 / self.factor) if self.factor else divide(self.n_in, self.n_out)


Picker = Callable[[Array, Sizes], Any]  # a library's position of each output


def nearest(axis: Axis, outputs: Array, picker: Picker) -> Band:
    """Copy the pixel under the position that `picker` gives each output."""
    last = as_value(axis.n_in - 1, outputs)
    pixel = outputs.__array_namespace__().minimum(picked(axis, outputs, picker), last)
    return rules.copying(axis, pixel, 1 + float32_radius(axis), is_exact=False)


def picked(axis: Axis, outputs: Array, picker: Picker, dtype: Any = None) -> Any:
    """Return what `picker` computes in float64 for each output, by default as indices."""
    xp, dtype = outputs.__array_namespace__(), dtype or outputs.dtype
    if _is_concrete(axis):
        sizes = Sizes(np.float64(axis.n_in), np.float64(axis.n_out), axis.factor)
        tables = picker(np.arange(axis.n_out, dtype=float), sizes)
        return jax.tree.map(lambda table: xp.asarray(table.astype(dtype))[outputs], tables)
    lengths: Any = [n if type(n) is int else as_value(n, outputs) for n in (axis.n_in, axis.n_out)]
    with jax.enable_x64():
        n_in, n_out = (np.float64(n) if type(n) is int else n.astype(float) for n in lengths)
        found = picker(outputs.astype(float), Sizes(n_in, n_out, axis.factor))
        return jax.tree.map(lambda values: values.astype(dtype), found)


def float32_radius(axis: Axis) -> int:
    """Return a bound on how far a position in float32 is from the exact one."""
    return 1 + (axis.n_in >> 21 if _is_concrete(axis) else 1)


def in_float32(value: Any) -> Any:
    """Round to float32 and stay in float64. XLA would drop a pair of conversions."""
    is_traced = isinstance(value, jax.Array)
    return lax.reduce_precision(value, 8, 23) if is_traced else np.float64(np.float32(value))


def centre_in_float32(outputs: Array, sizes: Sizes) -> Array:
    return in_float32(in_float32(in_float32(outputs) + 0.5) * in_float32(sizes.stride))


def _is_concrete(axis: Axis) -> bool:
    sizes = axis.n_in, axis.n_out
    return not any(jax.export.is_symbolic_dim(n) or isinstance(n, jax.Array) for n in sizes)
