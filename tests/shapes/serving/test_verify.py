import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shape_poly import export, export_program, verify
from tests.shapes.support import normal, reloaded


def plain_export(fn, spec, example):
    return jax.export.export(jax.jit(fn))(*jax.export.symbolic_args_specs((example,), spec))


@pytest.mark.parametrize(
    ("fn", "complaint"),
    [
        (lambda x: x if x.shape[0] % 2 else -x, "h = 4, w = 6, the result differs"),
        (lambda x: -x if x.shape[0] == x.shape[1] else x, "h = 1, w = 1"),
        (lambda x: -x if x.shape[0] == x.shape[1] != 1 else x, "h = 2, w = 2"),
        (lambda x: {"y": x[0] if x.shape[0] == 4 else x}, r"result\['y'\] is float32\[4, 6\]"),
    ],
)
def test_finds_a_wrong_branch(fn, complaint):
    with pytest.raises(AssertionError, match=complaint):
        verify(plain_export(fn, "h, w", normal(4, 6)), fn, normal(4, 6))


def test_finds_sizes_at_which_only_one_runs():
    def pairs(x):
        return x.reshape(x.shape[0] // 2, 2)

    def padded_pairs(x):
        return jnp.pad(x, (0, x.shape[0] % 2)).reshape(-1, 2)

    x = normal(4)
    with pytest.raises(AssertionError, match="n = 1, only jit runs"):
        verify(plain_export(pairs, "n", x), padded_pairs, x)
    with pytest.raises(AssertionError, match="n = 1, only the export runs"):
        verify(export(padded_pairs, "n")(x), pairs, x)
    with pytest.raises(AssertionError, match="nothing was compared"):
        verify(plain_export(lambda x: x.reshape(2 * x.size), "n", x), lambda x: x @ x[1:], x)


def test_keeps_to_the_constraints_of_a_loaded_program():
    seen = []

    def fn(x, key):
        seen.append(x.shape[0])
        return x.reshape(-1, 4) * jnp.nan, jax.random.split(key)

    args = normal(8).astype(jnp.bfloat16), jax.random.key(0)
    loaded = reloaded(export(fn, "n", None, constraints=["n % 4 == 0", "n <= 12"])(*args))
    verify(loaded, fn, *args)
    assert sorted({*seen[1:]}) == [4, 8, 12]


def test_tolerances_apply_to_floats_alone():
    exported = export(lambda x: x, None)(np.float32(1))
    verify(exported, lambda x: x + 0.01, np.float32(1), atol=0.1)
    with pytest.raises(AssertionError, match="fixed sizes"):
        verify(exported, lambda x: x + 0.01, np.float32(1))
    with pytest.raises(AssertionError, match="differs"):
        verify(export(lambda x: x, None)(10**6), lambda x: x + 1, 10**6)


def test_bad_examples():
    exported = export(jnp.sin, "n")(normal(2))
    with pytest.raises(TypeError, match="arrays with values"):
        verify(exported, jnp.sin, jax.ShapeDtypeStruct((2,), jnp.float32))
    with pytest.raises(ValueError, match="program takes"):
        verify(exported, jnp.sin, normal(2, 2))


def test_finds_a_shape_that_overflows_only_at_large_sizes():
    def fn(x):
        return jnp.zeros(x.shape[0] * 5000 // 5001)

    with pytest.raises(AssertionError, match=r"At n = \d{6,}, the result is float32\["):
        verify(plain_export(fn, "n", normal(4)), fn, normal(4))
    verify(export(fn, "n")(normal(4)), fn, normal(4))


def test_visits_every_case_of_a_program():
    def fn(x, last=3.0):
        n = x.shape[0]
        return {"y": x * (1.0 if n < 50 else 2.0 if n % 7 else last)}

    program = export_program(fn, "n")(normal(4))
    verify(program, fn, normal(4))
    with pytest.raises(AssertionError, match=r"At n = 56, the result\['y'\] differs"):
        verify(program, lambda x: fn(x, 4.0), normal(4))


def test_passes_padded_programs_that_mix_their_elements():
    def centred(x):
        return x - x.mean()

    verify(export_program(centred, "t")(normal(4)).padded(t=(1, 300)), centred, normal(4))
    verify(
        export_program(jnp.ravel, "b, t")(normal(1, 4)).padded(t=(4, 8)), jnp.ravel, normal(1, 4)
    )


@pytest.mark.parametrize(
    ("fn", "example"),
    [
        (lambda x: x.max(1), np.ones((2, 3), np.float32)),
        (lambda x: x.mean(1), np.zeros((2, 3), np.float32)),
        (lambda x: x.mean(1), np.zeros((2, 3), np.int32)),
    ],
)
def test_finds_what_the_examples_own_values_hide(fn, example):
    zero_padded = export(lambda x: fn(jnp.pad(x, ((0, 0), (0, 2)))), "b, t")(example)
    with pytest.raises(AssertionError, match="on varied values, the result differs"):
        verify(zero_padded, fn, example)
