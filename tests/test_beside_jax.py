"""JAX's own elementwise functions broadcast and export beside our ops, as they are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdist
import shape_poly


def chain(library, x, exponents):
    waves = library.sin(library.exp(x)) + library.arccos(x) + library.arccosh(1 + x)
    return library.power(waves, exponents)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 5e-3), (np.float32, 1e-5)])
def test_elementwise_functions_export_with_symbolic_sizes(dtype, tolerance):
    def program(x, exponents):
        return jaxdist.average(chain(jnp, jaxdist.floor_mod(x, 1.0), exponents), axis=-1)

    examples = [jax.ShapeDtypeStruct(shape, dtype) for shape in ((2, 1, 3), (1, 4, 1))]
    exported = shape_poly.export(program, "b, 1, n", "1, k, 1")(*examples)
    rng = np.random.default_rng(0)
    for b, k, n in [(1, 1, 1), (3, 5, 7)]:
        x = rng.uniform(1, 4, (b, 1, n)).astype(dtype)
        exponents = rng.uniform(0.5, 2, (1, k, 1)).astype(dtype)
        result = exported.call(x, exponents)
        assert result.dtype == dtype
        expected = chain(np, x.astype(np.float64) % 1, exponents).mean(-1)
        np.testing.assert_allclose(result, expected, rtol=tolerance)
