import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shape_poly import export_program, load
from tests.shapes.support import assert_close, compilations, normal


def causal(x, mask):
    return jnp.cumsum(x, 1), x[:, ::2], (x * mask).sum(1) / mask.sum()


def request(b, t):
    return normal(b, t), np.ones((1, t), np.float32)


def expected(x, mask):
    return x.cumsum(1), x[:, ::2], (x * mask).sum(1) / mask.sum()


@pytest.fixture(scope="module")
def program():
    exporter = export_program(causal, "b, t", "1, t", constraints=["t <= 64"], vjp_order=1)
    return exporter(*request(1, 4))


def test_it_compiles_once_a_bucket(program):
    padded, rng = program.padded(t=[32, 8]).padded(b=np.array([4])), np.random.default_rng(0)
    with compilations() as events:
        for t in (1, 9):
            padded.warm(
                *jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), request(2, t))
            )
        assert len(events) == 2
        for index in range(200):
            args = request(rng.integers(1, 5), rng.integers(1, 33))
            results = padded(*(jax.device_put(args) if index % 2 else args))
            assert all(isinstance(result, jax.Array) for result in results)
            assert_close(results, expected(*args))
        assert len(events) == 2


def test_past_the_last_bucket(program):
    padded = program.padded(t=(8, 16))
    assert program.accepts(*request(1, 17))
    assert not padded.accepts(*request(1, 17))
    with pytest.raises(ValueError, match="t = 17, but the last bucket needs t <= 16"):
        padded(*request(1, 17))


def test_under_jit_and_grad_and_from_a_file(program, tmp_path):
    program.padded(t=(8,)).save(tmp_path / "file")
    padded, args = load(tmp_path / "file"), request(2, 5)
    assert "Padded:\n  t: 8" in str(padded)
    assert_close(jax.jit(padded)(*args), expected(*args))
    ours, theirs = (
        jax.grad(lambda x, f=f: f(x, args[1])[0].sum())(args[0]) for f in (padded, causal)
    )
    assert_close(ours, theirs)


def test_a_batch_of_keys_is_padded_too():
    fn, keys = jax.vmap(jax.random.split), jax.random.split(jax.random.key(0), 3)
    assert (export_program(fn, "b")(keys).padded(b=(4,))(keys) == fn(keys)).all()


def test_a_result_that_cannot_be_cut_back_is_refused():
    padded = export_program(lambda x: jnp.ones(x.shape[0] % 4), "t")(normal(3)).padded(t=(8,))
    with pytest.raises(ValueError, match=r"from which \[\(3,\)\] cannot be cut"):
        padded(normal(3))


@pytest.mark.parametrize(
    ("buckets", "complaint"),
    [
        ({"n": (8,)}, "no spec has the variable 'n'.*b, t"),
        ({"t": 8}, "sequence of positive integers"),
        ({"t": ()}, "sequence of positive integers"),
        ({"t": "816"}, "sequence of positive integers"),
        ({"t": (0, 8)}, "sequence of positive integers"),
        ({"t": (8.5,)}, "sequence of positive integers"),
        ({"t": (8, 128)}, "does not take t = 128"),
    ],
)
def test_bad_buckets(program, buckets, complaint):
    with pytest.raises(ValueError, match=f"padded: .*{complaint}"):
        program.padded(**buckets)


def test_an_axis_that_only_depends_on_the_variable_is_refused():
    with pytest.raises(ValueError, match=r"argument 1 .* of size t \+ 1"):
        export_program(jnp.append, "t", "t + 1")(normal(2), normal(3)).padded(t=(4,))
