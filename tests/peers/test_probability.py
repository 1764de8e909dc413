"""Values and gradients beside distrax and PyTorch, on input where those are right."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import utils

import jaxdist

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import distrax  # its TensorFlow Probability uses names that JAX is retiring

RNG = np.random.default_rng(0)
PARAMETERS = {
    "logits": RNG.normal(0, 3, (4, 9)).astype(np.float32),
    "probs": RNG.uniform(0.1, 2, (4, 9)).astype(np.float32),
}
OTHER = RNG.normal(0, 3, (4, 9)).astype(np.float32)
LABELS = RNG.integers(9, size=(5, 4), dtype=np.int32)


def value_and_gradient(library, kind, method):
    def run(parameter):
        other = library.Categorical(logits=OTHER)
        args = {"entropy": (), "kl_divergence": (other,), "cross_entropy": (other,)}
        distribution = library.Categorical(**{kind: parameter})
        result = getattr(distribution, method)(*args.get(method, (LABELS,)))
        return result.sum(), result

    gradient, result = jax.grad(run, has_aux=True)(PARAMETERS[kind])
    return result, gradient


@pytest.mark.parametrize("kind", PARAMETERS)
@pytest.mark.parametrize(
    "method", ["log_prob", "prob", "cdf", "entropy", "cross_entropy", "kl_divergence"]
)
def test_against_distrax(kind, method):
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        expected = value_and_gradient(distrax, kind, method)
    for got, wanted in zip(value_and_gradient(jaxdist, kind, method), expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", PARAMETERS)
@pytest.mark.parametrize("method", ["log_prob", "entropy", "kl_divergence"])
def test_against_pytorch(kind, method):
    parameter = torch.tensor(PARAMETERS[kind], dtype=torch.float64, requires_grad=True)
    distribution = torch.distributions.Categorical(**{kind: parameter})
    other = torch.distributions.Categorical(logits=torch.tensor(OTHER, dtype=torch.float64))
    expected = {
        "log_prob": distribution.log_prob(torch.tensor(LABELS)),
        "entropy": distribution.entropy(),
        "kl_divergence": torch.distributions.kl_divergence(distribution, other),
    }[method]
    expected.sum().backward()
    result, gradient = value_and_gradient(jaxdist, kind, method)
    assert_allclose(result, expected.detach(), rtol=1e-5, atol=1e-5)
    assert_allclose(gradient, parameter.grad, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("binary", [True, False])
def test_conversions_against_pytorch(binary):
    probs = np.float32([0, 1e-9, 0.3, 0.9, 1])
    logits = utils.probs_to_logits(torch.tensor(probs), binary)
    assert_allclose(jaxdist.prob2logit(probs, binary), logits, rtol=1e-6)
    expected = utils.logits_to_probs(logits, binary)
    assert_allclose(jaxdist.logit2prob(logits.numpy(), binary), expected, rtol=1e-5)


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_linear_cross_entropy_against_pytorch(smoothing):
    rng = np.random.default_rng(1)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(6, 5), (5, 203), (203,)]]
    labels, options = np.array([0, 202, -100, 7, 7, 100]), {"label_smoothing": smoothing}

    def ours(hidden, kernel, bias):
        return jaxdist.linear_cross_entropy(
            hidden, kernel, labels, bias=bias, ignore_index=-100, **options
        )

    hidden, kernel, bias = tensors = [torch.tensor(x).double().requires_grad_() for x in arrays]
    expected = torch.nn.functional.linear_cross_entropy(
        hidden, kernel.T, torch.tensor(labels), linear_bias=bias, reduction="none", **options
    )
    expected.sum().backward()
    losses, pullback = jax.vjp(ours, *arrays)
    assert_allclose(losses, expected.detach(), rtol=1e-5, atol=1e-5)
    for gradient, tensor in zip(pullback(np.ones(6, np.float32)), tensors, strict=True):
        assert_allclose(gradient, tensor.grad, rtol=1e-5, atol=1e-5)


def test_the_manual_hands_logits_to_numpyro_and_distrax():
    page = (Path(__file__).parents[2] / "docs" / "porting.md").read_text()
    [snippet] = re.findall(r"^```{\.python \.peers}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    subprocess.run([sys.executable, "-c", snippet], check=True)
