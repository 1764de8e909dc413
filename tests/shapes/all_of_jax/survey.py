"""Runs one call of the table at symbolic sizes, beside `jit`."""

import warnings
import zlib

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from tests.shapes.masking.support import assert_in_corner, draw, poisoned, shape_at

SIZES = [{"n": n, "m": m} for n, m in [(4, 5), (1, 1), (2, 1), (1, 2), (3, 3)]]
BUCKET = {"n": 6, "m": 7}
TOLERANCE = 1e-3


class Trial:
    """A call, with arguments at each of `SIZES` and what `jit` gives there: None if it raises."""

    def __init__(self, name, call):
        self.fn = lambda *arrays: jax.tree.map(jnp.asarray, call.fn(*arrays))
        self.dtypes_and_specs, self.rng = (
            call.specs,
            np.random.default_rng(zlib.crc32(name.encode())),
        )
        self.specs = [spec.rpartition(":")[2] for spec in call.specs]
        self.names = [name for name in BUCKET if any(name in spec for spec in self.specs)]
        self.bounds = [f"{name} <= 100" for name in self.names] if call.has_fft else []
        distinct = {tuple(sizes[name] for name in self.names): sizes for sizes in SIZES}
        self.runs = [self._run(sizes) for sizes in distinct.values()]
        self.example = self.runs[0][1]

    def _run(self, sizes):
        arguments = [draw(self.rng, spec, sizes) for spec in self.dtypes_and_specs]
        try:
            return sizes, arguments, jax.jit(self.fn)(*arguments)
        except Exception:
            if sizes is SIZES[0]:
                raise
            return sizes, arguments, None

    def check_export(self, constraints=None, disabled_checks=()):
        export = shape_poly.export_program(
            self.fn,
            *self.specs,
            constraints=constraints or self.bounds,
            disabled_checks=disabled_checks,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "export_program")  # It may give up no size.
            program = export(*self.example)
        for sizes, arguments, expected in self.runs:
            if expected is not None and (not constraints or program.accepts(*arguments)):
                self._compare(program(*arguments), expected, sizes)

    def check_masked(self):
        masked = jax.jit(shape_poly.masked(self.fn, *self.specs, return_shapes=True))
        for sizes, arguments, expected in self.runs:
            pairs = zip(arguments, self.specs, strict=True)
            buffers = [poisoned(self.rng, x, shape_at(spec, BUCKET)) for x, spec in pairs]
            results, shapes = masked(*buffers, **{name: sizes[name] for name in self.names})
            if expected is not None:
                shapes = jax.tree.structure(results).flatten_up_to(shapes)
                assert shapes == [x.shape for x in jax.tree.leaves(expected)], sizes
                assert_in_corner(results, expected, TOLERANCE, str(sizes))

    def check_jit(self):
        """`shape_poly.jit` is the remedy where `masked` refuses."""
        found = shape_poly.jit(self.fn, *self.specs)(*self.example)
        self._compare(found, self.runs[0][2], SIZES[0])

    def _compare(self, found, expected, sizes):
        assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected), sizes
        assert_in_corner(found, expected, TOLERANCE, str(sizes))
