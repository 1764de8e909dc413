import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from shape_poly import export_program, load
from tests.shapes.support import assert_as_jit, assert_close, compilations, normal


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


def test_a_result_may_be_larger_at_a_smaller_size():
    def fn(x):
        return jnp.ones(x.shape[0] % 4), jnp.arange(9 - x.shape[0]), jnp.where(x > 0, 1.0, 0.0)

    padded = export_program(fn, "t")(normal(3)).padded(t=(8,))
    assert_as_jit(padded, fn, *map(normal, range(1, 9)))
    assert padded(normal(3))[2].weak_type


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


def test_a_bucket_need_not_be_a_size_that_the_program_takes():
    def fn(x):
        return (x + jnp.arange(6.0)[: x.shape[0]]).reshape(-1, 2).mean(0)

    padded = export_program(fn, "t")(normal(4)).padded(t=(3, 9))
    assert_as_jit(padded, fn, *map(normal, range(1, 9)))


def test_an_axis_that_only_depends_on_the_variable():
    padded = export_program(jnp.append, "t", "2*t - 1")(normal(2), normal(3)).padded(t=(4,))
    assert_as_jit(padded, jnp.append, (normal(1), normal(1)), (normal(3), normal(5)))


def same_conv(x):
    return jax.lax.conv(x[None, None], jnp.ones((1, 1, 3)), (2,), "SAME")[0, 0]


def propagate(h, senders, receivers):
    return jax.ops.segment_sum(h[senders], receivers, h.shape[0])


def floats(*values):
    return np.float32(values)


@pytest.mark.parametrize(
    ("fn", "specs", "args", "right"),
    [
        (jax.nn.logsumexp, ["t"], [floats(-3, -2, -1)], np.log(np.exp([-3, -2, -1]).sum())),
        (same_conv, ["t"], [floats(1, 2, 3, 4, 5)], [3, 9, 9]),
        (lambda x: (x - x.mean()) / x.std(), ["t"], [floats(1, 2, 3)], [-(1.5**0.5), 0, 1.5**0.5]),
        (
            propagate,
            ["t", "e", "e"],
            [floats(1, 2, 3), np.int32([1, 2]), np.int32([0, 1])],
            [2, 3, 0],
        ),
    ],
    ids=["logsumexp", "strided conv", "batch norm", "graph"],
)
def test_what_zeros_would_change(fn, specs, args, right, tmp_path):
    program, buckets = export_program(fn, *specs)(*args), dict.fromkeys(specs, (8,))
    program.save(tmp_path / "plain")
    program.padded(**buckets).save(tmp_path / "padded")
    loaded = load(tmp_path / "plain").padded(**buckets), load(tmp_path / "padded")
    for padded in (program.padded(**buckets), *loaded):
        np.testing.assert_allclose(padded(*args), right, atol=1e-6)


def ctc(logits, paddings):
    return optax.ctc_loss(logits, paddings, jnp.array([[1, 2]]), jnp.zeros((1, 2)))


def dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.5, x.shape), x, 0)


def sgd_step(x):
    return 1 - 0.1 * jax.grad(lambda w: jnp.mean((x @ w) ** 2))(jnp.ones(3))


def with_weights(module, example):
    return functools.partial(module.apply, module.init(jax.random.key(0), example))


MODELS = {
    "CTC": lambda: (ctc, ["1, t, 4", "1, t"], [normal(1, 5, 4), np.zeros((1, 5), np.float32)]),
    "dropout": lambda: (dropout, ["2, t"], [normal(2, 5)]),
    "short last batch": lambda: (sgd_step, ["t, 3"], [normal(5, 3)]),
    "conv and group norm": lambda: (
        with_weights(nn.Sequential([nn.Conv(4, (3,)), nn.GroupNorm(2)]), normal(1, 5, 2)),
        ["1, t, 2"],
        [normal(1, 5, 2)],
    ),
    "bidirectional GRU": lambda: (
        with_weights(nn.Bidirectional(*(nn.RNN(nn.GRUCell(2)) for _ in "fb")), normal(1, 5, 2)),
        ["1, t, 2"],
        [normal(1, 5, 2)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_equals_jit(name, tmp_path):
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        fn, specs, args = MODELS[name]()
        export_program(fn, *specs, platforms=["cpu", "cuda", "tpu"])(*args).save(tmp_path / "file")
        assert_close(load(tmp_path / "file").padded(t=(8,))(*args), jax.jit(fn)(*args))


def test_warming_a_bucket_compiles_each_case_in_it():
    def fn(x):
        return x.mean() * (1 if x.shape[0] % 2 else 2 if x.shape[0] > 2 else 3)

    padded = export_program(fn, "t")(normal(3)).padded(t=(4, 8))
    with compilations() as events:
        padded.warm(jax.ShapeDtypeStruct((8,), np.float32))
        assert len(events) == 2
        for t in range(5, 9):
            np.testing.assert_allclose(padded(normal(t)), fn(normal(t)), rtol=1e-5)
        assert len(events) == 2


def test_without_a_masking_rule_it_runs_at_the_true_sizes_and_warns_once(tmp_path):
    def fn(x):
        return jax.random.uniform(jax.random.key(0, impl="rbg"), x.shape) + x

    program = export_program(fn, "t")(normal(3))
    program.save(tmp_path / "file")
    assert b"test_padded" not in (tmp_path / "file").read_bytes()
    for source in (program, load(tmp_path / "file")):
        padded = source.padded(t=(8,))
        with pytest.warns(UserWarning, match="will compile for each.*`random_bits`") as caught:
            assert_as_jit(padded, fn, normal(3), normal(5))
        assert len(caught) == 1
