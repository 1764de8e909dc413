"""The probabilities of a whole distribution, its mode and its moments."""

import jax
import jax.numpy as jnp

from jaxdist._probability.rows.indexing import positions
from jaxdist._probability.rows.normalized import Normalized
from jaxdist._probability.rows.rowwise import rowwise


@rowwise(per_class=True)
def log_probs(rows: Normalized) -> jax.Array:
    return rows.result(rows.log_probs(rows.entries))


@rowwise(per_class=True)
def probs(rows: Normalized) -> jax.Array:
    return rows.result(rows.probs(rows.entries))


@rowwise()
def mode(rows: Normalized) -> jax.Array:
    return jnp.where(rows.good, rows.mode, -1)


@rowwise()
def mean(rows: Normalized) -> jax.Array:
    return rows.result(_expectation(rows, positions(rows.entries, rows.entries.dtype)))


@rowwise()
def variance(rows: Normalized) -> jax.Array:
    classes = positions(rows.entries, rows.entries.dtype)
    deviation = classes - _expectation(rows, classes)
    return rows.result(_expectation(rows, jnp.square(deviation)))


def _expectation(rows: Normalized, values: jax.Array) -> jax.Array:
    return (rows.probs(rows.entries) * values).sum(-1, keepdims=True)
