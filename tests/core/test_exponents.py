import jax
import numpy as np
import pytest

from jaxdist._core.exponents import power_of_two, split_float

pytestmark = pytest.mark.usefixtures("x64")
EXPONENTS = np.arange(-1022, 1024, dtype=np.int32)


def test_every_power_of_two_is_exact():
    powers = jax.jit(power_of_two, static_argnums=1)(EXPONENTS, np.dtype(np.float64))
    np.testing.assert_array_equal(powers, np.ldexp(1.0, EXPONENTS))


@pytest.mark.parametrize("mantissa", [2**52, -(2**52 + 1), 2**53 - 1])
def test_normal_floats_split_exactly(mantissa):
    mantissas, exponents = jax.jit(split_float)(np.ldexp(float(mantissa), EXPONENTS - 52))
    np.testing.assert_array_equal(mantissas, mantissa)
    np.testing.assert_array_equal(exponents, EXPONENTS - 52)


def test_zero_infinity_and_nan_are_their_own_mantissa():
    x = np.array([0, np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(jax.jit(split_float)(x)[0], x)
