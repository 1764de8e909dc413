"""Drawing class indices from a batch of rows."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._core.checks import ArrayLike, as_flag, as_key, as_size, known_true
from jaxdist._core.sharding import partitioned, spec_of
from jaxdist._sampling import with_replacement, without_replacement
from jaxdist._sampling.noise import row_keys
from jaxdist._sampling.rows import Rows, as_rows, require_good_values
from shape_poly import Dim


def multinomial(
    key: jax.Array,
    weights: ArrayLike,
    num_samples: Dim = 1,
    *,
    replacement: bool = True,
    from_logits: bool = False,
) -> jax.Array:
    """Draw class indices in proportion to their weights.

    A zero weight is never drawn. In float32 each class is drawn with its probability to within
    about 2⁻²³, at any scale of the weights and any number of classes. Row `i` of a batch is drawn
    with `jax.random.split(key, batch)[i]`. The draws for a key may change between releases.

    Args:
        key: One PRNG key, from `jax.random.key` or `jax.random.PRNGKey`.
        weights: Shape `(*batch, K)`. A row need not sum to 1.
        num_samples: The number of draws from each row. It may be 0 or symbolic.
        replacement: If false, the draws of a row are distinct and come in the order drawn.
        from_logits: If true, `weights` holds logarithms, and `-inf` masks a class.

    Returns:
        `int32` indices of shape `(*batch, num_samples)`.

    Raises:
        ValueError: If a row has a negative, NaN or infinite weight, no positive weight, or too few
            for draws without replacement. When traced, such a row gives -1 throughout instead.

    Examples:
        >>> import jax, jaxdist
        >>> jaxdist.multinomial(jax.random.key(0), [[0, 5, 0], [0, 0, 2]], 3).tolist()
        [[1, 1, 1], [2, 2, 2]]
    """
    checked_key = as_key("multinomial", key)
    from_logits = as_flag("multinomial", "from_logits", from_logits)
    replacement = as_flag("multinomial", "replacement", replacement)
    rows = as_rows("multinomial", "weights", weights, from_logits)
    num_samples = as_size("multinomial", "num_samples", num_samples)
    too_few = (
        f"multinomial: `num_samples` is {num_samples}, but a row of `weights` has fewer classes of "
        "positive weight. Draw fewer, or pass `replacement=True`."
    )
    if not replacement and shape_poly.decide(num_samples, ">", rows.entries.shape[-1]):
        raise ValueError(too_few)
    indices, any_failed = _multinomial(checked_key, rows, num_samples, replacement)
    if shape_poly.symbolic_equal_dim(num_samples, 0):
        require_good_values("multinomial", "weights", rows)
    elif known_true(any_failed):
        require_good_values("multinomial", "weights", rows)
        raise ValueError(too_few)
    return indices


@functools.partial(jax.jit, static_argnums=(2, 3))
def _multinomial(
    key: jax.Array, rows: Rows, num_samples: Dim, replacement: bool
) -> tuple[jax.Array, jax.Array]:
    draw = functools.partial(_draw, num_draws=num_samples, replacement=replacement)
    indices = partitioned(draw, key, rows, spec=spec_of(rows.entries)[:-1])
    return indices, (indices[..., :1] < 0).any()


@functools.partial(jax.jit, static_argnums=2)
def sample(key: jax.Array, rows: Rows, sample_shape: tuple[Dim, ...]) -> jax.Array:
    """Return draws with replacement, of shape `(*sample_shape, *batch)`."""

    def draw(key: jax.Array, rows: Rows) -> jax.Array:
        indices = _draw(key, rows, math.prod(sample_shape), replacement=True)
        return jnp.moveaxis(indices, -1, 0).reshape(sample_shape + indices.shape[:-1])

    spec = (None,) * len(sample_shape) + spec_of(rows.entries)[:-1]
    return partitioned(draw, key, rows, spec=spec)


def _draw(key: jax.Array, rows: Rows, num_draws: Dim, replacement: bool) -> jax.Array:
    batch = rows.entries.shape[:-1]
    if shape_poly.symbolic_equal_one_of_dim(0, (*batch, num_draws)):
        return jnp.zeros_like(rows.entries, np.int32, shape=(*batch, num_draws))
    distinct = not replacement and not shape_poly.symbolic_equal_dim(num_draws, 1)
    draw = without_replacement.draw if distinct else with_replacement.draw
    return draw(row_keys(key, batch), lax.stop_gradient(rows.entries), num_draws, rows.from_logits)
