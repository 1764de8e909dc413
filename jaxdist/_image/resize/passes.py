"""What every lowering of a resize shares: one pass over the array for each axis."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image.filters import Array
from jaxdist._image.resize import band, casts
from jaxdist._image.resize.band import Axis, Band, Rule
from jaxdist._image.resize.conventions import pillow
from jaxdist._image.resize.coordinates import as_value
from shape_poly import Dim, dimension_as_value

# Up to this length NumPy makes an axis's table while tracing, which spares compiling the code for
# it. Beyond, the constant would be slow to compile, so the program works out the weights.
LONGEST_CONSTANT = 2**18


class Plan(NamedTuple):
    """A whole resize, as the option of its primitive."""

    axes: tuple[Axis, ...]  # in order; at symbolic sizes, one may shrink and then grow
    rule: Rule
    source: np.dtype
    target: np.dtype
    precision: Any
    fixed_point: bool = False  # Pillow's arithmetic for bytes, which rounds after each axis

    def passes(self, transposed: bool) -> list["Pass"]:
        axes = self.axes[::-1] if transposed else self.axes
        return [Pass(self, axis, transposed, axis is axes[-1]) for axis in axes]


class Pass:
    """The product with one axis's matrix or its transpose, of `size` rows and `columns` columns."""

    def __init__(self, plan: Plan, axis: Axis, transposed: bool, is_last: bool):
        self.plan, self._axis, self.transposed = plan, axis, transposed
        self.axis, self.shrinks = axis.position, axis.shrinks != transposed
        self.line = axis.line.inverse() if transposed else axis.line
        self.size, self.columns = (axis.n_in, axis.n_out) if transposed else (axis.n_out, axis.n_in)
        self.weight_dtype = np.dtype(np.int32) if plan.fixed_point else axis.dtype
        if is_last or plan.fixed_point:
            self.dtype = plan.source if transposed else plan.target
        else:  # a copy needs no wider type in between
            self.dtype = plan.source if self.copies else axis.dtype

    @cached_property
    def is_constant(self) -> bool:
        """Whether NumPy makes the weights. Pillow's uint8 results need float64 at any length."""
        sizes = (self.size, self.columns)
        concrete = all(isinstance(size, int) for size in sizes)
        return concrete and (self.plan.fixed_point or max(sizes) <= LONGEST_CONSTANT)

    @cached_property
    def taps(self) -> Band:
        """What the rule gives for all outputs, whether or not the pass is transposed."""
        outputs = self._indices(self._axis.n_out)
        return self._rule(self._axis, outputs)

    @property
    def copies(self) -> bool:
        return not self.transposed and self.taps.copies

    @property
    def needed(self) -> jax.Array | bool:
        """False where an optional axis turns out not to change the size."""
        return not self._axis.optional or dimension_as_value(self.size - self.columns) != 0

    def matrix(self) -> Band:
        """Return all rows."""
        whole = self.rows_of_matrix()(self._indices(self.size))
        return band.trimmed(whole) if self.is_constant else whole

    def rows_of_matrix(self) -> Callable[[Array], Band]:
        """Return a function from a row of indices to those rows, which a loop may call."""
        if self.transposed:
            return band.transposed(self._rule, self._axis, self.taps)

        def rows(outputs: Array) -> Band:
            last = as_value(self._axis.n_in - 1, outputs)

            def rule(axis: Axis, outputs: Array) -> Band:
                return band.normalized(self._rule(axis, outputs), last)

            run = partial(pillow.in_fixed_point, rule) if self.plan.fixed_point else rule
            return run(self._axis, outputs)

        return rows

    def shortened(self, rows: int, columns: int) -> "Pass":
        """Return this pass with the same positions, but so many fewer rows and columns."""
        fewer_in, fewer_out = (rows, columns) if self.transposed else (columns, rows)
        n_in, n_out = self._axis.n_in - fewer_in, self._axis.n_out - fewer_out
        axis = self._axis._replace(n_in=n_in, n_out=n_out)
        return Pass(self.plan, axis, self.transposed, is_last=False)

    def copy(self, x: jax.Array, pixels: Array) -> jax.Array:
        return self._if(self.needed, lambda: casts.cast(take(x, pixels, self.axis), self.dtype), x)

    def sum(self, x: jax.Array, sums: Callable[[], jax.Array], needed: Any = None) -> jax.Array:
        """Return the `sums` of this pass over `x` as its result, unless it is left out."""
        needed = self.needed if needed is None else needed
        return self._if(needed, lambda: casts.from_sums(sums(), self.dtype), x)

    def _if(
        self, needed: jax.Array | bool, run: Callable[[], jax.Array], x: jax.Array
    ) -> jax.Array:
        if needed is True:
            return run()
        shape = with_sizes(x.shape, {self.axis: self.size})
        # XLA drops this branch once it knows the sizes, so a host never waits for it.
        return lax.cond(needed, run, lambda: casts.cast(fit(x, shape), self.dtype))

    def _indices(self, size: Dim) -> Array:
        return np.arange(size)[None] if self.is_constant else jnp.arange(size, dtype=np.int32)[None]

    def _rule(self, axis: Axis, outputs: Array) -> Band:
        in_numpy = isinstance(outputs, np.ndarray)  # where float64 costs the program nothing
        return self.plan.rule(axis._replace(dtype=np.dtype(float)) if in_numpy else axis, outputs)


def by_tables(
    multiply: Callable[..., jax.Array],
    multiply_transposed: Callable[..., jax.Array],
    x: jax.Array,
    *tables: jax.Array,
    axes: tuple[int, ...],
    sizes: tuple[Dim, ...],
    dtype: np.dtype,
    transposed: bool,
    fixed_point: bool,
) -> jax.Array:
    """Resize `axes` to `sizes` in turn, by tables that were made at run time."""
    product = multiply_transposed if transposed else multiply
    for axis, size, first, weights in zip(axes, sizes, tables[::2], tables[1::2], strict=True):
        x = x.astype(weights.dtype) if transposed else x
        x = product(x, first, weights, axis=axis, size=size, source=weights.dtype)
        x = casts.from_sums(x, dtype) if fixed_point else x
    return casts.cast(x, dtype)


def with_sizes(shape: Sequence[Dim], sizes: Mapping[int, Dim]) -> tuple[Dim, ...]:
    """Return `shape` with new sizes on some axes, which count from the end."""
    return tuple(sizes.get(axis, shape[axis]) for axis in range(-len(shape), 0))


def fit(x: jax.Array, shape: Sequence[Dim]) -> jax.Array:
    """Pad or crop to `shape`. Usually the sizes are equal, but JAX cannot tell that they are."""
    padding = [(0, new - old, 0) for old, new in zip(x.shape, shape, strict=True)]
    return lax.pad(x, x.dtype.type(0), padding)


def along(axis: int, x: jax.Array) -> tuple[slice, ...]:
    """Return a `:` for each axis of `x` before `axis`, to start an index with."""
    return (slice(None),) * (axis % x.ndim)


def take(x: jax.Array, indices: Array, axis: int) -> jax.Array:
    """Return `jnp.take` for indices that are known to be in range."""
    at = x.at[(*along(axis, x), indices)]
    return at.get(mode="promise_in_bounds", wrap_negative_indices=False)
