"""The Gumbel-softmax relaxation of a categorical draw."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._probability.rows.normalized import Normalized, Rows
from jaxdist._probability.rows.rowwise import rowwise
from jaxdist._probability.rows.weights import nan_unless
from jaxdist._probability.sampling import primitives
from jaxdist._probability.sampling.noise import row_seeds
from shape_poly import Dim


@functools.partial(jax.jit, static_argnums=(3, 4))
def relaxed_sample(
    key: jax.Array, rows: Rows, temperature: jax.Array, shape: tuple[Dim, ...], hard: bool
) -> jax.Array:
    """Return draws of shape `(*shape, classes)`, where the other arguments broadcast to `shape`."""

    @rowwise(per_class=True)
    def relax(key: jax.Array, rows: Normalized, temperature: jax.Array) -> jax.Array:
        logits = rows.log_probs(rows.entries)
        seeds = row_seeds(key.reshape(()))
        noise = primitives.gumbel(seeds, shape=(*shape, logits.shape[-1]), dtype=logits.dtype)
        scores = logits + noise
        temperature = temperature.astype(scores.dtype)
        positive = temperature > 0
        soft = _softmax(scores, jnp.where(positive, temperature, 1))
        if hard:
            winner = jax.nn.one_hot(scores.argmax(-1), scores.shape[-1], dtype=soft.dtype)
            soft = winner + (soft - lax.stop_gradient(soft))
        return rows.result(jnp.where(positive, soft, nan_unless(positive, soft.dtype)))

    temperature = lax.expand_dims(temperature, range(len(shape) - temperature.ndim))
    typed = key if key.ndim == 0 else jax.random.wrap_key_data(key)
    return relax(typed, rows, temperature)


def _softmax(scores: jax.Array, temperature: jax.Array) -> jax.Array:
    gaps = scores - lax.stop_gradient(scores.max(-1, keepdims=True))
    # A plain division would put 0 * inf in the gradient, at a tiny temperature or a masked class.
    inverse = jnp.exp(-jnp.log(temperature))
    counted = jnp.exp(lax.stop_gradient(gaps) * lax.stop_gradient(inverse)) > 0
    weights = jnp.where(counted, jnp.exp(jnp.where(counted, gaps, 0) * inverse), 0)
    return weights / weights.sum(-1, keepdims=True)
