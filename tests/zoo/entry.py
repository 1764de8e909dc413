import dataclasses
from collections.abc import Callable

import jax
import numpy as np

import shape_poly

IMAGES = [{"b": 2, "h": 37, "w": 50}, {"b": 1, "h": 48, "w": 35}, {"b": 3, "h": 41, "w": 41}]
SEQUENCES = [{"b": 1, "t": 5}, {"b": 3, "t": 1}, {"b": 2, "t": 32}]
DEFAULT_EXAMPLE = {"b": 2, "h": 64, "w": 64, "t": 8, "s": 6}


@dataclasses.dataclass
class Entry:
    """A model and how to call it. A spec that begins with `int ` is for token ids."""

    library: str
    name: str
    build: Callable
    specs: tuple
    sizes: list = None
    example: dict = dataclasses.field(default_factory=dict)

    @property
    def shapes(self):
        return [spec.removeprefix("int ") for spec in self.specs]

    def all_sizes(self, sizes):
        return DEFAULT_EXAMPLE | self.example | sizes

    def arguments(self, sizes):
        rng, sizes = np.random.default_rng(0), self.all_sizes(sizes)
        arrays = []
        for spec, text in zip(self.specs, self.shapes, strict=True):
            shape = [sizes.get(size) or int(size) for size in text.split(", ")]
            is_tokens = spec != text
            draw = rng.integers(2, 30, shape) if is_tokens else rng.uniform(0, 1, shape)
            arrays.append(draw.astype(np.int32 if is_tokens else np.float32))
        return arrays

    def export(self, fn):
        return shape_poly.export_program(fn, *self.shapes)(*self.arguments({}))

    def unseen_sizes(self):
        return self.sizes or (IMAGES if "h" in self.specs[0] else SEQUENCES)


def register(entries, library):
    def entry(name, *specs, **options):
        def add(build):
            entries.append(Entry(library, name, build, specs, **options))
            return build

        return add

    return entry


def assert_same(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        scale = np.abs(wanted).max(initial=0)
        assert scale > 0 or not wanted.size, "a result of zeros would show nothing"
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-4 * scale, equal_nan=False)


def random_like(shapes):
    """Weights at a scale that keeps activations alive. A library's own initializers compile."""
    rng = np.random.default_rng(0)

    def draw(leaf):
        if len(leaf.shape) < 2:
            return rng.uniform(0.5, 1.0, leaf.shape).astype(leaf.dtype)
        values = rng.standard_normal(leaf.shape, np.float32) / np.prod(leaf.shape[:-1]) ** 0.5
        return values.astype(leaf.dtype)

    return jax.tree.map(lambda leaf: jax.device_put(draw(leaf)), shapes)
