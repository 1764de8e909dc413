"""Ordinary Flax models whose inputs change size, with batches for them. None has a mask."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

BATCH, WIDTH, HEADS, LAYERS, VOCABULARY, CLASSES = 8, 128, 4, 3, 1000, 10
CHANNELS = (16, 32, 64, 64)
OPTIMIZER = optax.adam(1e-3)


class Encoder(nn.Module):
    """It takes a batch or one sequence, and a mask only for the comparison with masks by hand."""

    @nn.compact
    def __call__(self, tokens, mask=None):
        positions = self.param("positions", nn.initializers.normal(), (256, WIDTH))
        x = nn.Embed(VOCABULARY, WIDTH)(tokens) + positions[: tokens.shape[-1]]
        keys = None if mask is None else mask[..., None, None, :]
        for _ in range(LAYERS):
            x += nn.MultiHeadDotProductAttention(HEADS)(nn.LayerNorm()(x), mask=keys)
            hidden = nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x)))
            x += nn.Dense(WIDTH)(hidden)
        return nn.Dense(CLASSES)(x.mean(-2, where=None if mask is None else mask[..., None]))


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        both = nn.Bidirectional(*(nn.RNN(nn.OptimizedLSTMCell(WIDTH)) for _ in range(2)))
        return nn.Dense(CLASSES)(both(nn.Embed(VOCABULARY, WIDTH)(tokens)).mean(1))


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        for layer, channels in enumerate(CHANNELS):
            x = nn.Conv(channels, (3, 3), 2 if layer in (1, 2) else 1, use_bias=False)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=False)(x))
        return nn.Dense(CLASSES)(x.mean((1, 2)))


class MessagePassing(nn.Module):
    @nn.compact
    def __call__(self, nodes, senders, receivers):
        x = nn.Dense(WIDTH)(nodes)
        for _ in range(LAYERS):
            messages = nn.relu(nn.Dense(WIDTH)(jnp.concatenate([x[senders], x[receivers]], 1)))
            received = jax.ops.segment_sum(messages, receivers, x.shape[0])
            x = nn.LayerNorm()(x + nn.Dense(WIDTH)(received))
        return nn.Dense(CLASSES)(x.mean(0, keepdims=True))


class Task(NamedTuple):
    """A model, the specs of its inputs, and a function from sizes to a batch and its labels."""

    model: nn.Module
    specs: tuple[str, ...]
    batch: Callable[..., tuple[tuple[np.ndarray, ...], np.ndarray]]

    def initial_state(self, **sizes: int) -> Any:
        variables = dict(jax.jit(self.model.init)(jax.random.key(0), *self.batch(**sizes)[0]))
        params = variables.pop("params")
        return params, variables, OPTIMIZER.init(params)

    def new_step(self) -> Callable[..., Any]:
        """A training step that JAX has not seen before."""

        def step(state: Any, inputs: Any, labels: Any) -> Any:
            params, statistics, moments = state

            def loss(params: Any) -> Any:
                variables = {"params": params, **statistics}
                logits, updated = self.model.apply(variables, *inputs, mutable=[*statistics])
                return optax.softmax_cross_entropy_with_integer_labels(
                    logits, labels
                ).mean(), updated

            (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(params)
            updates, moments = OPTIMIZER.update(gradients, moments)
            return (optax.apply_updates(params, updates), statistics, moments), value

        return step


def _tokens(t: int, b: int = BATCH) -> Any:
    rng = np.random.default_rng(t)
    return (rng.integers(VOCABULARY, size=(b, t), dtype=np.int32),), _labels(rng, b)


def _images(h: int, w: int) -> Any:
    rng = np.random.default_rng([h, w])
    return (rng.standard_normal((BATCH, h, w, 3), np.float32),), _labels(rng, BATCH)


def _graph(n: int, e: int) -> Any:
    rng = np.random.default_rng([n, e])
    ends = rng.integers(n, size=(2, e), dtype=np.int32)
    return (rng.standard_normal((n, 16), np.float32), *ends), _labels(rng, 1)


def _labels(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(CLASSES, size=count, dtype=np.int32)


ENCODER = Task(Encoder(), ("_, t",), _tokens)
LSTM = Task(Recurrent(), ("_, t",), _tokens)
CNN = Task(Convolutional(), ("_, h, w, 3",), _images)
GRAPH = Task(MessagePassing(), ("n, 16", "e", "e"), _graph)
