"""Arrays that a function closes over."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from shape_poly import export_program, load
from tests.shapes.support import assert_as_jit, assert_close, normal

SIZE = 64 * 64 * 4  # bytes


def weight_bytes(program):
    return int(re.search(r"\(([\d,]+) bytes\)", str(program))[1].replace(",", ""))


def scanned(layer):
    return lambda x: lax.scan(lambda carry, _: (layer(carry), None), x, length=2)[0]


WRAPPERS = {
    "plain": lambda layer: layer,
    "jit": jax.jit,
    "jit in jit": lambda layer: jax.jit(lambda x: jax.jit(layer)(x)),
    "jit in scan": lambda layer: scanned(jax.jit(layer)),
    "jit in cond": lambda layer: lambda x: lax.cond(x.sum() > 0, jax.jit(layer), jnp.sin, x),
    "jit in checkpoint": lambda layer: jax.checkpoint(jax.jit(layer)),
}


@pytest.mark.parametrize("spell", [np.asarray, jnp.asarray])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_weights_are_held_once_and_enter_as_arguments(wrapper, spell):
    weights = spell(normal(64, 64) / 8)
    layer = WRAPPERS[wrapper](lambda x: jnp.tanh(x @ weights.T))

    def fn(x):
        return layer(x) + x @ weights.T if x.shape[0] % 2 else layer(layer(x))

    program = export_program(fn, "b, 64")(normal(1, 64))
    assert weight_bytes(program) == SIZE
    for case in program.cases:
        assert case.exported.in_avals[0].shape == (64, 64)
        assert len(case.exported.mlir_module_serialized) < SIZE
    assert_as_jit(program, fn, normal(2, 64), normal(3, 64))


def test_a_nested_jit_that_was_traced_before_gives_up_its_weights_too():
    weights = jnp.asarray(normal(64, 64))
    head = jax.jit(lambda x: jax.jit(lambda y: y @ weights)(x) + 1)
    head(normal(64))
    program = export_program(lambda x: head(x.mean(0)), "b, 64")(normal(2, 64))
    assert weight_bytes(program) == SIZE
    assert_close(program(normal(3, 64)), head(normal(3, 64).mean(0)))


def test_a_program_has_the_weights_of_the_moment_that_it_was_exported():
    state = {"scale": np.ones(3, np.float32)}

    def fn(x):
        return x * state["scale"]

    before = export_program(fn, None)(normal(3))
    state["scale"] *= 2
    assert_close(before(normal(3)), normal(3))
    assert_close(export_program(fn, None)(normal(3))(normal(3)), 2 * normal(3))


def test_weights_of_every_dtype_come_back_from_a_file(tmp_path):
    kinds = [jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4, jnp.complex64, jnp.bool, jnp.uint8]
    weights = [jnp.arange(6).reshape(2, 3).astype(kind) for kind in kinds] + [jnp.ones((0, 2))]
    key = jax.random.key(7)

    def fn(x):
        return [w[::-1] for w in weights], x + jax.random.normal(key, x.shape)

    export_program(fn, "n")(normal(2)).save(tmp_path / "file")
    actual, expected = load(tmp_path / "file")(normal(5)), fn(normal(5))
    assert_close(actual[1], expected[1])
    for got, wanted in zip(actual[0], expected[0], strict=True):
        assert (got.dtype, got.tolist()) == (wanted.dtype, wanted.tolist())
