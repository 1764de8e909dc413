"""The C++ kernels against the XLA forms, at each instruction set that this CPU has."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxdist import Categorical, _native
from tests.native.support import compiled_with

HOSTILE = np.float32([np.nan, np.inf, -np.inf, 3e38, -3.4028235e38, 1e-45, 0, -0.0])


@functools.cache
def compiled(fn, instruction_set, *specs):
    return compiled_with(instruction_set, fn, *specs)


def both_ways(fn, instruction_set, *args):
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in args]
    return [jax.device_get(compiled(fn, name, *specs)(*args)) for name in (instruction_set, None)]


def draw_logits(rng, rows, size):
    """Return rows of many kinds: smooth, tied, mostly masked, of any scale, some hostile."""
    logits = rng.normal(size=(rows, size)) * 10.0 ** rng.choice([-3, 0, 0.5, 1, 2, 30], (rows, 1))
    logits[::3] = logits[::3].round()
    logits[rng.random((rows, size)) < rng.choice([0, 0.5, 0.99], (rows, 1))] = -np.inf
    logits[np.arange(rows), rng.integers(size, size=rows)] = 0
    logits[np.arange(len(HOSTILE)), rng.integers(size, size=len(HOSTILE))] = HOSTILE
    return np.float32(logits)


def cuts(logits, top_k, top_p, min_p):
    def kept(keep_ties):
        options = {"top_k": top_k, "top_p": top_p, "min_p": min_p, "keep_ties": keep_ties}
        return jax.tree.leaves(Categorical(logits=logits).truncate(**options))[0]

    return jnp.stack([kept(True), kept(False)])


@pytest.mark.parametrize("size", [1, 37, 4201])
@pytest.mark.parametrize("seed", range(12))
def test_cuts(instruction_set, size, seed):
    rng = np.random.default_rng(seed)
    logits = draw_logits(rng, 40, size)
    top_k = np.int32(rng.choice([1, 2, 20, 100, size // 2 + 1, size, 2**31 - 1], 40))
    top_p, min_p = np.float32(np.where(rng.random((2, 40)) < 0.3, [[1], [0]], rng.random((2, 40))))
    top_k[-2:], top_p[-6:-2], min_p[-8:-6] = [0, -(2**31)], [0, np.nan, -1, 2], [1, np.inf]
    native, xla = both_ways(cuts, instruction_set, logits, top_k, top_p, min_p)
    assert_array_equal(np.isnan(native), np.isnan(xla))
    assert np.all((native == logits) | ~np.isfinite(native))
    # Rounding may move a cut past a class or two, but not often.
    differences = (np.isfinite(native) != np.isfinite(xla)).sum(-1)
    assert differences.max() <= 2
    assert (differences > 0).any(0).sum() <= 2


def lookups(logits, labels, cotangent):
    def log_prob(logits):
        return Categorical(logits=logits).log_prob(labels)

    values, pullback = jax.vjp(log_prob, logits)
    return values, *pullback(cotangent), Categorical(logits=logits).mode()


@pytest.mark.parametrize(
    ("batch", "size", "labels"),
    [
        ((9,), 1, (3, 9)),
        ((35,), 40, (3, 35)),
        ((3, 1, 4), 70, (2, 1, 5, 4)),
        ((20, 1), 4201, (4000,)),
        ((9,), 5, (0, 9)),
    ],
)
@pytest.mark.parametrize("seed", range(12))
def test_log_prob_of_many_labels_and_its_gradient(instruction_set, batch, size, labels, seed):
    rng = np.random.default_rng(seed)
    logits = draw_logits(rng, np.prod(batch), size).reshape(*batch, size)
    cotangent = np.float32(rng.integers(-3, 4, np.broadcast_shapes(batch, labels)))
    labels = np.int32(rng.choice([*range(-1, size + 1), -(2**31), 2**31 - 1], labels))
    for native, xla in zip(
        *both_ways(lookups, instruction_set, logits, labels, cotangent), strict=True
    ):
        assert_allclose(native, xla, rtol=1e-5, atol=1e-4)


def step(logits, top_p):
    return Categorical(logits=logits).truncate(top_p=top_p).log_prob(jnp.arange(3))


def mapped_step(logits, top_p):
    return jax.vmap(jax.vmap(step, (0, None)), (None, 0))(logits, top_p)


def test_vmap_is_one_call_of_each_kernel_and_an_export_has_none(instruction_set):
    args = np.random.default_rng(0).normal(size=(4, 40)).astype(np.float32), np.float32([0.5, 0.9])
    assert_allclose(*both_ways(mapped_step, instruction_set, *args), rtol=1e-5, atol=1e-6)
    with _native.using(instruction_set):
        text = jax.jit(mapped_step).lower(*args).as_text()
        exported = jax.export.export(jax.jit(mapped_step))(*args)
    assert (text.count("@jaxdist_"), text.count("while")) == (3, 0)
    assert "custom_call" not in exported.mlir_module()


def test_a_row_has_the_same_bits_whichever_task_takes_it(instruction_set):
    logits = np.tile(np.random.default_rng(0).normal(size=4201).astype(np.float32), (40, 1))
    settings = np.full(40, 3000, np.int32), np.full(40, 0.9, np.float32), np.zeros(40, np.float32)
    kept = both_ways(cuts, instruction_set, logits, *settings)[0]
    assert (kept == kept[:, :1]).all()
