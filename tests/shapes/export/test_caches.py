"""JAX's caches compare keys whose hashes agree in only a few bits, about once in 128 lookups."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

import shape_poly
from shape_poly._tracing.patching import module_beside

TRIES = 600


def by_type(size):
    return lambda fresh: fresh(jnp.ones(size), None)


def by_static_shape(size):
    return lambda fresh: fresh(jnp.ones(()), (size,))


@pytest.mark.parametrize("call_with", [by_type, by_static_shape])
def test_a_size_that_is_proved_to_be_one_shares_no_trace_with_one(call_with):
    trace_counts = set()

    def count_traces(size):
        traces = []
        fresh = jax.jit(lambda x, _: traces.append(x), static_argnums=1)
        call_with(size)(fresh)
        call_with(1)(fresh)
        return len(traces)

    def fn(x):
        parity = (x.shape[0] + 1) // 2 - x.shape[0] // 2
        if x.shape[0] % 2 == 1 and not trace_counts:
            assert parity == 1
            assert jax.export.is_symbolic_dim(parity)
            trace_counts.update(count_traces(parity) for _ in range(TRIES))
        return x

    shape_poly.export_program(fn, "n")(np.ones(5, np.float32))
    assert trace_counts == {2}


@pytest.mark.parametrize("is_typed", [True, False], ids=["operand", "parameter"])
def test_a_size_that_is_proved_to_be_one_shares_no_lowering_with_one(is_typed):
    shared = []

    def key(size, number):
        types, shape = (
            ((jax.core.ShapedArray((size,), np.float32),), ()) if is_typed else ((), size)
        )
        params = (("number", number), ("shape", shape))
        make = module_beside(mlir.lower_fun).LoweringCacheKey
        return make(jax.lax.neg_p, None, types, frozenset(), params, ("cpu",))

    def fn(x):
        parity = (x.shape[0] + 1) // 2 - x.shape[0] // 2
        if x.shape[0] % 2 == 1 and jax.export.is_symbolic_dim(parity):
            shared.extend(key(parity, number) is key(1, number) for number in range(5 * TRIES))
        return x

    shape_poly.export_program(fn, "n")(np.ones(5, np.float32))
    assert set(shared) == {False}


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    value: jax.Array
    label: object = dataclasses.field(metadata={"static": True})


def test_pytrees_match_if_their_metadata_is_proved_equal():
    def fn(x, y):
        if x.shape[0] == y.shape[0]:
            return jax.tree.map(jnp.add, Box(x, jax.typeof(x)), Box(y, jax.typeof(y))).value
        return x

    program = shape_poly.export_program(fn, "n", "m")(np.ones(3), np.ones(3))
    assert program(np.ones(5), np.ones(5)).tolist() == [2] * 5


def test_a_size_that_is_proved_to_be_zero_is_false_inside_jax():
    in_jax = {"__name__": "jax.stand_in"}
    truth = types.FunctionType((lambda size: bool(size)).__code__, in_jax)
    answers = []

    def fn(x):
        parity = (x.shape[0] + 1) // 2 - x.shape[0] // 2
        if x.shape[0] % 2 == 0 and jax.export.is_symbolic_dim(parity):
            answers.append(truth(parity))
        return x

    shape_poly.export_program(fn, "n")(np.ones(4, np.float32))
    assert set(answers) == {False}
