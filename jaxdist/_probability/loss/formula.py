"""The loss from each row's statistics, with ignored labels left out and bad rows marked."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import is_empty
from jaxdist._core.dtypes import floating_dtype, promoted_dtype, working_dtype
from jaxdist._core.masking import with_exact_values
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._probability.loss.chunks import Chunks
from jaxdist._probability.loss.primitives import statistics
from jaxdist._probability.loss.statistics import Plan, Statistics
from jaxdist._probability.rows.indexing import as_index, is_class, nearest_class


class Coefficients(NamedTuple):
    """Scalars, or None for a term that need not be computed."""

    smoothing: jax.Array | None
    z_weight: jax.Array | None
    cap: jax.Array | None


@functools.partial(jax.jit, static_argnums=(5, 6, 7))
def losses_and_entropies(
    hidden: jax.Array,
    kernel: jax.Array,
    labels: jax.Array,
    bias: jax.Array | None,
    coefficients: Coefficients,
    ignore_index: int | None,
    with_entropy: bool,
    precision: str | None,
) -> tuple[jax.Array, jax.Array | None, jax.Array, jax.Array]:
    """Return the losses, the entropies, which rows are bad, and whether any is."""
    dtype = floating_dtype(hidden, kernel)
    working = working_dtype(dtype if bias is None else promoted_dtype(dtype, bias))
    chunks = Chunks.of(kernel.shape[1], jax.typeof(kernel).sharding.mesh.axis_sizes)
    smoothing, _, capped = (x is not None for x in coefficients)
    plan = Plan(chunks, dtype, precision, smoothing, capped, with_entropy)
    compute = functools.partial(_compute, plan, working, ignore_index)
    spec = broadcast_spec(spec_of(hidden)[:-1], spec_of(labels))
    losses, entropies = partitioned(compute, hidden, kernel, labels, bias, coefficients, spec=spec)
    bad = jnp.isnan(losses)
    return losses, entropies if with_entropy else None, bad, bad.any()


def _compute(
    plan: Plan,
    dtype: np.dtype,
    ignore_index: int | None,
    hidden: jax.Array,
    kernel: jax.Array,
    labels: jax.Array,
    bias: jax.Array | None,
    coefficients: Coefficients,
) -> tuple[jax.Array, ...]:
    if is_empty(labels.shape):
        return (jnp.zeros_like(labels, dtype),) * 2
    num_classes = kernel.shape[1]
    bias = jnp.zeros(num_classes, dtype) if bias is None else bias.astype(dtype)
    kernel = kernel.astype(floating_dtype(kernel))
    coefficients = jax.tree.map(lambda x: x.astype(dtype), coefficients)
    ignored, index = _is_ignored(labels, ignore_index), as_index(labels)
    in_range = _in_range(coefficients)
    good = is_class(index, num_classes) & jnp.isfinite(hidden).all(-1) & in_range
    usable = jax.tree.map(lambda x: with_exact_values(x, ~in_range, dtype.type(1)), coefficients)
    found = statistics(
        plan,
        # Such rows compute with ones, or their NaN would reach the gradient of the kernel.
        jnp.where((good & ~ignored)[..., None], hidden.astype(dtype), 1),
        plan.chunks.split(kernel),
        plan.chunks.split(bias),
        jnp.ones((), dtype) if usable.cap is None else usable.cap,
        nearest_class(index, num_classes),
    )
    good &= jnp.isfinite(found.log_total)
    found = jax.tree.map(lambda x: with_exact_values(x, ~good | ignored, dtype.type(0)), found)
    results = _formula(found, usable, jnp.maximum((bias != -jnp.inf).sum(dtype=dtype), 1))
    return tuple(
        marked(jnp.where(ignored, 0, x)[..., None], (good | ignored)[..., None], hidden)[..., 0]
        for x in (results, found.entropy)
    )


def _in_range(coefficients: Coefficients) -> jax.Array:
    smoothing, z_weight, cap = (1 if x is None else x for x in coefficients)
    holds = (smoothing >= 0) & (smoothing <= 1) & (z_weight >= 0) & (z_weight < jnp.inf)
    return jnp.asarray(holds & (cap > 0) & (cap < jnp.inf))


def _formula(found: Statistics, coefficients: Coefficients, unmasked: jax.Array) -> jax.Array:
    smoothing, z_weight, _ = coefficients
    impossible = found.at_label == -jnp.inf
    at_label = jnp.where(impossible, 0, found.at_label)
    losses = found.log_total + (found.peak - at_label)
    if smoothing is not None:
        losses += smoothing * (at_label - found.logit_sum / unmasked)
        impossible &= smoothing < 1
    if z_weight is not None:
        losses += z_weight * jnp.square(found.peak + found.log_total)
    return jnp.where(impossible, jnp.inf, losses)


def _is_ignored(labels: jax.Array, ignore_index: int | None) -> jax.Array:
    limits = jnp.iinfo(labels.dtype)
    if ignore_index is None or not limits.min <= ignore_index <= limits.max:
        return jnp.zeros_like(labels, bool)
    return labels == labels.dtype.type(ignore_index)
