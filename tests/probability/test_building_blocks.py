import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxdist
from tests.devices import make_mesh


@pytest.mark.parametrize("ndim", range(4))
def test_sum_right_most(ndim):
    x = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(jaxdist.sum_right_most(x, ndim), x.sum(tuple(range(3 - ndim, 3))))


def test_sum_right_most_adds_half_precision_in_float32():
    assert jaxdist.sum_right_most(np.float16([6e4, 6e4, -6e4]), 1) == np.float16(6e4)


def test_constraint_check_raises_or_gives_nan():
    def check(condition):
        return jaxdist.constraint_check(condition, "must hold")

    assert check([True, True]) == check([]) == 1
    assert (np.float16(2) * check(True)).dtype == np.float16
    for run in (lambda: check([[True, False]]), jax.jit(lambda: check(False))):
        with pytest.raises(ValueError, match="must hold"):
            run()
    assert_array_equal(jax.vmap(check)(np.array([[True, False], [True, True]])), [np.nan, 1])


def test_constraint_check_exports_and_takes_a_sharded_condition():
    check = jax.jit(lambda x: jaxdist.constraint_check(x > 0, "must hold"))
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.int32)
    exported = jax.export.export(check, platforms=("cpu", "cuda", "tpu"))(spec)
    assert_array_equal([exported.call(np.int32(x)) for x in ([1], [1, 0, 2])], [1, np.nan])
    sharding = NamedSharding(make_mesh((8,), ("batch",)), PartitionSpec("batch"))
    assert np.isnan(check(jax.device_put(np.arange(8), sharding)))


@pytest.mark.parametrize("name", ["digamma", "gammaln", "erf", "erfinv"])
def test_special_functions_match_scipy(name):
    x = np.float32([0.1, 0.5, 0.9])
    assert_allclose(getattr(jaxdist, name)(x), getattr(special, name)(x), rtol=1e-4)
