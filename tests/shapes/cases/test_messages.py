"""What export says of calls that JAX will not store, and how it copes with many cases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from shape_poly import InconclusiveDimensionOperation, export, export_program, load
from tests.shapes.support import assert_as_jit, assert_close, normal

pytestmark = pytest.mark.usefixtures("lenient")
each_export = pytest.mark.parametrize("export_with", [export, export_program])


@each_export
def test_a_callback_is_refused_with_its_line(export_with):
    @jax.jit
    def logs(x):
        jax.debug.print("{}", x.sum())
        return x

    with pytest.raises(NotImplementedError, match=r"(?s)in logs\n +jax.debug.print.*Remove that"):
        export_with(lambda x: 2 * logs(x), "n")(normal(3))


def pivoted_qr(x):
    return jax.scipy.linalg.qr(x, pivoting=True)


@each_export
def test_a_custom_call_is_refused_with_its_line_and_the_check_to_disable(export_with):
    with pytest.raises(ValueError, match=r"(?s)in pivoted_qr\n.*custom_call\('lapack_sgeqp3_ffi'"):
        export_with(pivoted_qr, "n + 2, 2")(normal(3, 2))
    checks = [jax.export.DisabledSafetyCheck.custom_call("lapack_sgeqp3_ffi")]
    exported = export_with(pivoted_qr, "n + 2, 2", disabled_checks=checks)(normal(3, 2))
    assert_as_jit(getattr(exported, "call", exported), pivoted_qr, normal(5, 2))
    with pytest.raises(TypeError, match="`disabled_checks` must be a list"):
        export_with(pivoted_qr, "n + 2, 2", disabled_checks=["lapack_sgeqp3_ffi"])


@each_export
def test_a_variable_that_no_axis_gives(export_with):
    with pytest.raises(ValueError, match="`n` needs an axis in which it is the only new one"):
        export_with(lambda x: x, "n // 2")(normal(3))


def test_a_view_as_narrower_and_wider_integers():
    for fn, dtype in [
        (lambda x: x.view(np.uint8), np.int32),
        (lambda x: x.view(np.int16), np.uint8),
    ]:
        program = export_program(fn, "b, n")(np.ones((2, 4), dtype))
        requests = [np.arange(3 * n).reshape(3, n).astype(dtype) for n in (1, 2, 6)]
        assert_as_jit(program, fn, *requests)


def test_a_reference_that_is_only_read_is_a_weight(tmp_path):
    gain = jax.new_ref(jnp.arange(2.0))
    export_program(lambda x: x * gain[...], "n, 2")(normal(3, 2)).save(tmp_path / "file")
    plain = export(lambda x: x * gain[...], "n, 2")(normal(3, 2)).call
    for run in (load(tmp_path / "file"), plain):
        assert_close(run(normal(4, 2)), normal(4, 2) * np.float32([0, 1]))

    def counts(x):
        gain[...] += 1
        return x

    with pytest.raises(ValueError, match=r"(?s)in counts\n.*Pass its value"):
        export_program(counts, "n")(normal(3))


def test_the_smallest_sizes_are_given_up_before_the_export_is():
    def fn(x):
        return x.sum() * 2 if len(x) >= 96 else sum(x[i] for i in range(0, len(x), 2))

    def branches(x):
        return x * next(k for k in range(1, 97) if len(x) <= k or k == 96)

    for each in (fn, branches):
        with pytest.warns(UserWarning, match=r"Where .*n <= 9[56]"):
            program = export_program(each, "n", max_cases=6)(normal(3 if each is fn else 99))
        assert_as_jit(program, each, *map(normal, [3] * (each is fn) + [97, 300]))


@pytest.mark.filterwarnings("ignore:nperseg")
def test_welch_exports_at_every_length():
    def fn(x):
        return jax.scipy.signal.welch(x, nperseg=96)[1]

    assert_as_jit(export_program(fn, "n")(normal(200)), fn, normal(7), normal(96), normal(301))


def test_a_hundred_windows_that_may_not_fit():
    def fn(x):
        for _ in range(100):
            x = lax.conv(x, jnp.full((1, 1, 3), 1 / 3), (1,), "VALID")
        return x

    program = export_program(fn, "1, 1, n")(normal(1, 1, 300))
    assert_as_jit(program, fn, normal(1, 1, 203))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_associative_scan_and_its_gradient(reverse):
    def fn(a):
        def combine(earlier, later):  # It does not commute.
            return earlier[0] * later[0], later[0] * earlier[1] + later[1]

        def total(a):
            return jnp.sin(lax.associative_scan(combine, (jnp.tanh(a), a), reverse, 1)[1]).sum()

        return jax.value_and_grad(total)(a), jax.grad(lambda a: lax.cummax(a, 1).sum())(a)

    exported = export(fn, "b, n")(normal(2, 3))
    assert_as_jit(exported.call, fn, normal(1, 1), normal(2, 2), normal(2, 9))


def test_an_associative_scan_takes_enough_steps():
    exported = export(lambda x: lax.associative_scan(jnp.add, x)[-1], "n")(np.ones(3, np.int32))
    for n in (256, 257, 513, 2**16 + 1):
        assert exported.call(np.ones(n, np.int32)) == n


def test_an_fft_of_bounded_length_is_one_program_and_as_exact_as_xlas():
    exported = export(jnp.fft.rfft, "n", constraints=["n <= 70000"])(normal(8))
    for n in (1, 70000, 48611):
        expected = np.fft.rfft(np.float64(normal(n)))
        np.testing.assert_allclose(
            exported.call(normal(n)), expected, atol=2e-6 * abs(expected).max()
        )
    with pytest.raises(InconclusiveDimensionOperation, match="needs an upper bound"):
        export(jnp.fft.rfft, "n")(normal(8))


def test_a_permutation_sorts_as_often_as_jaxs():
    def fn(x):
        return jax.random.permutation(jax.random.key(0), x)

    assert_as_jit(export_program(fn, "n")(normal(3)), fn, normal(1625), normal(1626))
