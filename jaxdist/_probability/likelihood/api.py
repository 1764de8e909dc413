"""The log-probability of each of a sequence of draws."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp

from jaxdist._core.bad_rows import with_marked_gradient
from jaxdist._core.checks import ArrayLike, as_array, as_flag, broadcast_shape, is_empty
from jaxdist._core.sharding import broadcast_spec, partitioned, spec_of
from jaxdist._probability.likelihood import pointwise
from jaxdist._probability.likelihood.ranking import log_prob_given_those_before
from jaxdist._probability.rows.checks import as_rows, require_good_values
from jaxdist._probability.rows.normalized import Rows, normalize
from jaxdist._probability.rows.rowwise import at_one_rank


def multinomial_log_prob(
    draws: ArrayLike, weights: ArrayLike, *, replacement: bool = True, from_logits: bool = False
) -> jax.Array:
    """Return the log-probability of each draw that `multinomial` made.

    Without replacement it is that of each draw given those before it, so the sum over the last
    axis is the Plackett-Luce log-likelihood of the ranking. A draw that cannot happen (a masked
    class, a repeat, an index outside the classes) gives `-inf`. Memory is linear in draws plus
    classes.

    Args:
        draws: Class indices of shape `(*batch, n)`.
        weights: Shape `(*batch, K)`. The two batch shapes broadcast.
        replacement: Whether a class could be drawn again.
        from_logits: If true, `weights` holds logarithms, and `-inf` masks a class.

    Returns:
        An array of shape `(*batch, n)`, with the dtype of `weights`.

    Raises:
        ValueError: If a row has a negative, NaN or infinite weight, or no positive one. When
            traced, such a row gives NaN throughout instead.

    Examples:
        >>> import jax.numpy as jnp, jaxdist
        >>> log_probs = jaxdist.multinomial_log_prob([2, 0, 1], [1, 1, 2], replacement=False)
        >>> jnp.exp(log_probs).round(2).tolist()
        [0.5, 0.5, 1.0]
    """
    function = "multinomial_log_prob"
    replacement = as_flag(function, "replacement", replacement)
    rows = as_rows(function, "weights", weights, as_flag(function, "from_logits", from_logits))
    draws = as_array(function, "draws", draws)
    if draws.ndim == 0:
        raise ValueError(
            f"{function}: `draws` is a scalar. Pass an array whose last axis lists the draws."
        )
    batches = {"draws[..., 0]": draws.shape[:-1], "weights[..., 0]": rows.entries.shape[:-1]}
    broadcast_shape(function, **batches)
    require_good_values(function, "weights", rows)
    return _log_prob(rows, draws, replacement)


@functools.partial(jax.jit, static_argnums=2)
def _log_prob(rows: Rows, draws: jax.Array, replacement: bool) -> jax.Array:
    def aligned(*args: Rows | jax.Array) -> jax.Array:
        rows, draws = at_one_rank(args)
        if replacement or is_empty(draws.shape + rows.entries.shape):
            return pointwise.log_prob_at(normalize(rows), draws)
        found = log_prob_given_those_before(normalize(rows), draws)
        return with_marked_gradient(found, ~jnp.isnan(found), rows.entries)

    spec = broadcast_spec(spec_of(rows.entries)[:-1], spec_of(draws)[:-1])
    return partitioned(aligned, rows, draws, spec=spec)
