"""What every lowering of a resize shares: one pass over the array for each axis."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._image.filters import Array
from jaxdist._image.resize import band, casts
from jaxdist._image.resize.coordinates import Line, as_value
from jaxdist._image.resize.taps import Axis, Rule, Taps
from shape_poly import Dim, dimension_as_value

# Up to this length NumPy makes an axis's table while tracing, which spares compiling the code for
# it. Beyond, the constant would be slow to compile, so the program works out the weights.
LONGEST_CONSTANT = 2**18


class Step(NamedTuple):
    """The resizing of one axis."""

    axis: int  # from the end, so that it survives batching
    n_in: Dim
    n_out: Dim
    shrinks: bool
    line: Line
    factor: float | None = None
    optional: bool = False  # left out if its symbolic sizes turn out to be equal


class Plan(NamedTuple):
    """A whole resize, as the option of its primitive."""

    steps: tuple[Step, ...]
    rule: Rule
    source: np.dtype
    target: np.dtype
    precision: Any
    fixed_point: bool = False  # Pillow's arithmetic for bytes, which rounds after each step

    def passes(self, transposed: bool) -> list["Pass"]:
        steps = self.steps[::-1] if transposed else self.steps
        return [Pass(self, step, transposed, step is steps[-1]) for step in steps]


class Pass:
    """A step of a plan, or its transpose: a matrix of `size` rows and `columns` columns."""

    def __init__(self, plan: Plan, step: Step, transposed: bool, is_last: bool):
        self.plan, self.step, self.transposed = plan, step, transposed
        self.axis, self.shrinks = step.axis, step.shrinks != transposed
        self.line = step.line.inverse() if transposed else step.line
        self.size, self.columns = (step.n_in, step.n_out) if transposed else (step.n_out, step.n_in)
        self.working = casts.sum_dtype(plan.source, plan.target)
        self.weight_dtype = np.dtype(np.int32) if plan.fixed_point else self.working
        if is_last or plan.fixed_point:
            self.dtype = plan.source if transposed else plan.target
        else:  # a copy needs no wider type in between
            self.dtype = plan.source if self.copies else self.working

    @cached_property
    def is_constant(self) -> bool:
        """Whether NumPy makes the weights. Pillow's uint8 results need float64 at any length."""
        sizes = (self.size, self.columns)
        concrete = all(isinstance(size, int) for size in sizes)
        return concrete and (self.plan.fixed_point or max(sizes) <= LONGEST_CONSTANT)

    @cached_property
    def taps(self) -> Taps:
        """The taps of all outputs of the step."""
        return self.plan.rule(self._axis(self._indices(self.step.n_out)))

    @property
    def copies(self) -> bool:
        return not self.transposed and self.taps.copies

    @property
    def needed(self) -> jax.Array | bool:
        """False where an optional step turns out not to change the size."""
        return not self.step.optional or dimension_as_value(self.size - self.columns) != 0

    def matrix(self) -> band.Band:
        """Return all rows."""
        whole = self.rows_of_matrix()(self._indices(self.size))
        return band.trimmed(whole) if self.is_constant else whole

    def rows_of_matrix(self) -> Callable[[Array], band.Band]:
        """Return a function from a row of indices to those rows, which a loop may call."""
        rule, n_in = self.plan.rule, self.step.n_in
        if self.transposed:
            totals = band.totals_of(self.taps, 0, as_value(n_in - 1, self.taps.first))

        def rows(index: Array) -> band.Band:
            axis = self._axis(index)
            if self.transposed:
                return band.transposed_rows(rule, axis, self.taps.radius, totals, index)
            last = as_value(n_in - 1, index)
            if self.plan.fixed_point:
                return band.in_fixed_point(
                    lambda wide: band.forward_rows(rule(wide), 0, last), axis
                )
            return band.forward_rows(rule(axis), 0, last)

        return rows

    def shortened(self, rows: int, columns: int) -> "Pass":
        """Return this pass with the same positions, but so many fewer rows and columns."""
        fewer_in, fewer_out = (rows, columns) if self.transposed else (columns, rows)
        step = self.step._replace(n_in=self.step.n_in - fewer_in, n_out=self.step.n_out - fewer_out)
        return Pass(self.plan, step, self.transposed, is_last=False)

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

    def _axis(self, outputs: Array) -> Axis:
        step = self.step
        dtype = np.dtype(float) if isinstance(outputs, np.ndarray) else self.working
        return Axis(step.n_in, step.n_out, step.shrinks, step.line, outputs, dtype, step.factor)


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
