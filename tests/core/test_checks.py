"""Turning what users pass into arrays."""

import array
import ctypes
from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdist import Categorical, average
from jaxdist._core.checks import as_array


class Tensor:
    """As one from PyTorch or pandas, it has `__array__` and no `__array_interface__`."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


class Variable(Tensor):
    """As one from Flax, it may hold a tracer."""

    def __jax_array__(self):
        return self.values


class GpuTensor:
    """As one from CuPy, it refuses to become a NumPy array."""

    __cuda_array_interface__ = None
    dtype = np.dtype(np.float32)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("implicit conversion to a NumPy array")


SPELLINGS = {
    "list": list,
    "NumPy": np.array,
    "tensor": Tensor,
    "list of tensors": lambda x: [Tensor(x)],
    "range": lambda x: range(x[0], x[1] + 1),
    "array": lambda x: array.array("q", x),
    "memoryview": lambda x: memoryview(np.array(x)),
    "ctypes": lambda x: (ctypes.c_int64 * 2)(*x),
    "deque": deque,
    "deque of arrays": lambda x: deque([np.array(x)]),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_integers_that_do_not_fit_are_refused_however_they_are_spelled(spell):
    assert average(spell([3, 4])) == 3.5
    with pytest.raises(TypeError, match="average: `a` must be an array of numbers"):
        average(spell([2**33, 2**33 + 1]))


@pytest.mark.parametrize("hold", [lambda x: x, lambda x: [x], lambda x: deque([x])])
def test_a_mask_is_not_dropped(hold):
    assert average(hold(np.ma.array([1.0, 100.0]))) == 50.5
    with pytest.raises(TypeError, match="its mask would be lost"):
        average(hold(np.ma.array([1.0, 100.0], mask=[False, True])))


def test_an_object_that_holds_a_tracer():
    assert jax.jit(lambda x: average(Variable(x)))(np.float32([3, 4])) == 3.5


def test_a_tensor_on_a_gpu_reaches_jax_as_it_is(monkeypatch):
    tensor = GpuTensor()
    monkeypatch.setattr(jnp, "asarray", lambda x: x)
    assert as_array("average", "a", tensor) is tensor


def test_a_scalar_array_is_quoted_as_a_number():
    with pytest.raises(ValueError, match=r"`top_k` is -2\."):
        Categorical(logits=jnp.zeros(3)).truncate(top_k=jnp.array(-2))
