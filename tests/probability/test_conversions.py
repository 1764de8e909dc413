import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import jaxdist

EPS = 2.0**-23


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64])
def test_prob2logit_clips_at_the_eps_of_float32(dtype):
    prob = np.array([-1, 0, 0.25, 0.5, 0.875, 1, 2])
    clipped, rtol = prob.clip(EPS, 1 - EPS), 2 * float(jnp.finfo(dtype).eps)
    with jax.enable_x64(dtype == jnp.float64):
        for binary, expected in [(True, special.logit(clipped)), (False, np.log(clipped))]:
            assert_allclose(
                np.float64(jaxdist.prob2logit(prob.astype(dtype), binary)), expected, rtol
            )


def test_logit2prob_matches_scipy():
    logit = np.array([[-np.inf, -30, 0, 2], [1000, 999, -1000, 0]])
    assert_allclose(jaxdist.logit2prob(logit), special.expit(logit), rtol=1e-6)
    assert_allclose(jaxdist.logit2prob(logit, False), special.softmax(logit, -1), rtol=1e-6)
