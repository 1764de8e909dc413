"""Going through the class axis a chunk at a time, without gathering it if it is sharded.

A slice at a moving offset would gather a sharded axis. So the axis is split into equal sections,
of which a device holds whole ones, and a chunk is the same few columns of every section.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdist._probability.loss.cpu import tied_to_step
from jaxdist._probability.rows.indexing import size_as_index
from shape_poly import Dim

State = TypeVar("State")

CLASSES_PER_CHUNK = 4096  # enough for a matrix product at full speed
LEAST_CHUNKS = 8
SYMBOLIC_CHUNKS = 32  # the number of iterations has to be fixed for a loop to have a derivative
MOST_SHARDS = 64


class Chunks(NamedTuple):
    sections: int
    length: Dim  # of a section
    width: Dim  # the columns that a chunk takes from each section
    number: int

    @classmethod
    def of(cls, num_classes: Dim, mesh_sizes: tuple[int, ...]) -> "Chunks":
        if not isinstance(num_classes, int):
            width = (num_classes + SYMBOLIC_CHUNKS - 1) // SYMBOLIC_CHUNKS
            return cls(1, num_classes, jax.core.min_dim(width, num_classes), SYMBOLIC_CHUNKS)
        # Tracing may not show how many shards there will be, so provide for the usual numbers.
        usual = MOST_SHARDS if num_classes >= 2 * CLASSES_PER_CHUNK else 8
        shards = math.lcm(usual, *(size for size in mesh_sizes if size <= MOST_SHARDS))
        sections = math.gcd(num_classes, shards)
        length = num_classes // sections
        return cls(sections, length, length, 1).of_about(CLASSES_PER_CHUNK)

    def of_about(self, size: int) -> "Chunks":
        """Return the same sections, in chunks of about `size` classes if their number is known."""
        if not isinstance(self.length, int):
            return self
        number = max(LEAST_CHUNKS, math.ceil(self.sections * self.length / size))
        width = math.ceil(self.length / number)
        return self._replace(width=width, number=math.ceil(self.length / width))

    def split(self, x: jax.Array) -> jax.Array:
        """Reshape the last axis to `(sections, length)`."""
        return x.reshape(*x.shape[:-1], self.sections, self.length)

    def take(self, x: jax.Array, step: jax.Array) -> jax.Array:
        """Return a chunk of an array that was split, with one axis of classes."""
        x = tied_to_step(x, step)
        chunk = lax.dynamic_slice_in_dim(
            x, self._start(step), self.width, -1, allow_negative_indices=False
        )
        return lax.collapse(chunk, -2)

    def put(self, x: jax.Array, chunk: jax.Array, step: jax.Array) -> jax.Array:
        """Overwrite a chunk. Chunks may overlap: go backward, so a class's own is written last."""
        chunk = chunk.reshape(*chunk.shape[:-1], self.sections, self.width)
        return lax.dynamic_update_slice_in_dim(
            x, chunk, self._start(step), -1, allow_negative_indices=False
        )

    def is_new(self, step: jax.Array) -> jax.Array:
        """Return which classes of a chunk no earlier chunk has."""
        column = lax.broadcasted_iota(np.int32, (self.sections, self.width), 1) + self._start(step)
        return lax.collapse(column >= step * size_as_index(self.width), 0)

    def place_of(self, classes: jax.Array, step: jax.Array) -> jax.Array:
        """Return where in a chunk each class is, or -1 unless it is new there."""
        width = size_as_index(self.width)
        section, column = jnp.divmod(classes, size_as_index(self.length))
        return jnp.where(column // width == step, section * width + column - self._start(step), -1)

    def fold(self, add: Callable[[State, jax.Array], State], state: State) -> State:
        """Return the state after `add(state, step)` for each chunk, from the last to the first."""
        steps = lax.iota(np.int32, self.number)
        return lax.scan(lambda *args: (add(*args), None), state, steps, reverse=True)[0]

    def _start(self, step: jax.Array) -> jax.Array:
        """The last chunk moves back to fit, which spares a padded copy of the kernel."""
        return lax.min(step * size_as_index(self.width), size_as_index(self.length - self.width))
