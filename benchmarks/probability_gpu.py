"""Sampling and log-probabilities, to compile for an H100."""

import jax
import jax.numpy as jnp

import jaxdist
from benchmarks.probability import decode, decode_by_sorting, resample, systematic_in_jax
from benchmarks.workload import GpuProgram

KEY = jax.eval_shape(jax.random.key, 0)


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def integers(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.int32)


def top_p_by_sorting(key, logits):
    descending = -jnp.sort(-logits)
    probs = jax.nn.softmax(descending)
    cut = jnp.where(probs.cumsum(-1) - probs < 0.9, descending, jnp.inf).min(-1, keepdims=True)
    return jax.random.categorical(key, jnp.where(logits >= cut, logits, -jnp.inf))


def mean_with_gradient(fn):
    return jax.value_and_grad(lambda *args: fn(*args).mean())


def plain_log_prob(logits, labels):
    return jnp.take_along_axis(logits, labels[:, None], -1)[:, 0] - jax.nn.logsumexp(logits, -1)


def summaries(logits, probs, q):
    p, other = jaxdist.Categorical(logits=logits), jaxdist.Categorical(probs=probs)
    moments = p.entropy() + p.mean() + p.variance() + p.cdf(p.mode()) + p.prob(p.quantile(q))
    relaxed = p.relaxed_sample(jax.random.key(0), q, hard=True)[:, 0]
    return moments + relaxed + p.kl_divergence(other) + p.cross_entropy(other)


def ranking(logits, draws):
    return jaxdist.multinomial_log_prob(draws, logits, replacement=False, from_logits=True)


LOGITS = floats(64, 50304)
GPU_PROGRAMS = [
    GpuProgram(
        "one draw from 64 × 50304 logits",
        lambda key, logits: jaxdist.Categorical(logits=logits).sample(key),
        [KEY, LOGITS],
        most_launches=16,
        plain=jax.random.categorical,
    ),
    GpuProgram(
        "8 draws without replacement from 64 × 50304 logits",
        lambda key, x: jaxdist.multinomial(key, x, 8, replacement=False, from_logits=True),
        [KEY, LOGITS],
        most_launches=12,
        plain=lambda key, x: jax.random.categorical(key, x, shape=(8, 64), replace=False),
    ),
    GpuProgram(
        "top-p, then a draw, 64 × 50304",
        lambda key, logits: jaxdist.Categorical(logits=logits).truncate(top_p=0.9).sample(key),
        [KEY, LOGITS],
        most_launches=50,
        plain=top_p_by_sorting,
    ),
    GpuProgram(
        "log_prob and its gradient, 512 × 50304",
        mean_with_gradient(lambda x, labels: jaxdist.Categorical(logits=x).log_prob(labels)),
        [floats(512, 50304), integers(512)],
        most_launches=10,
        most_temporary_bytes=1e6,
        plain=mean_with_gradient(plain_log_prob),
    ),
    GpuProgram(
        "per-row temperature, top-k, top-p and min-p, then a draw, 64 × 50304",
        decode,
        [KEY, LOGITS, floats(64), integers(64), floats(64), floats(64)],
        plain=decode_by_sorting,
    ),
    GpuProgram(
        "100000 draws from 100000 weights",
        lambda key, weights: jaxdist.multinomial(key, weights, 10**5),
        [KEY, floats(10**5)],
        plain=lambda key, weights: jax.random.choice(key, 10**5, (10**5,), p=weights),
    ),
    GpuProgram(
        "systematic resampling of 100000 particles",
        resample,
        [KEY, floats(10**5)],
        plain=systematic_in_jax,
    ),
    GpuProgram(
        "multinomial_log_prob of 64 rankings of 100 from 1000, and its gradient",
        mean_with_gradient(ranking),
        [floats(64, 1000), integers(64, 100)],
    ),
    GpuProgram(
        "the other methods of Categorical together, 64 × 1000, and their gradient",
        mean_with_gradient(summaries),
        [floats(64, 1000), floats(64, 1000), floats(64)],
    ),
]
