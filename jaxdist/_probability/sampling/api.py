"""Drawing class indices from a batch of rows."""

from __future__ import annotations

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import shape_poly
from jaxdist._core.checks import ArrayLike, as_choice, as_flag, as_key, as_size, known_true
from jaxdist._core.sharding import partitioned, spec_of
from jaxdist._probability.rows.checks import as_rows, require_good_values
from jaxdist._probability.rows.normalized import Rows
from jaxdist._probability.sampling import primitives
from jaxdist._probability.sampling.noise import row_seeds
from shape_poly import Dim

SCHEMES = ("independent", "stratified", "systematic")


def multinomial(
    key: jax.Array,
    weights: ArrayLike,
    num_samples: Dim = 1,
    *,
    replacement: bool = True,
    from_logits: bool = False,
    scheme: str = "independent",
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
        scheme: `"independent"`, or a resampling scheme of particle filters, which needs
            replacement. `"stratified"` draws once from each of `num_samples` equal parts of the
            distribution function. `"systematic"` draws at the same place in every part, so that a
            class comes its expected number of times, rounded up or down. Both return the classes
            in rising order.

    Returns:
        `int32` indices of shape `(*batch, num_samples)`.

    Raises:
        ValueError: If a row has a negative, NaN or infinite weight, no positive weight, or too few
            for draws without replacement. When traced, such a row gives -1 throughout instead.

    Examples:
        >>> import jax, jaxdist
        >>> jaxdist.multinomial(jax.random.key(0), [[0, 5, 0], [0, 0, 2]], 3).tolist()
        [[1, 1, 1], [2, 2, 2]]
        >>> jaxdist.multinomial(jax.random.key(0), [1, 3], 4, scheme="systematic").tolist()
        [0, 1, 1, 1]
    """
    checked_key = as_key("multinomial", key)
    from_logits = as_flag("multinomial", "from_logits", from_logits)
    replacement = as_flag("multinomial", "replacement", replacement)
    scheme = as_choice("multinomial", "scheme", scheme, SCHEMES)
    if scheme != "independent" and not replacement:
        raise ValueError(
            f"multinomial: `scheme` is {scheme!r}, which repeats classes, but `replacement` is "
            "False. Leave out one of the two."
        )
    rows = as_rows("multinomial", "weights", weights, from_logits)
    num_samples = as_size("multinomial", "num_samples", num_samples)
    too_few = (
        f"multinomial: `num_samples` is {num_samples}, but a row of `weights` has fewer classes of "
        "positive weight. Draw fewer, or pass `replacement=True`."
    )
    if not replacement and shape_poly.decide(num_samples, ">", rows.entries.shape[-1]):
        raise ValueError(too_few)
    indices, any_failed = _multinomial(checked_key, rows, num_samples, replacement, scheme)
    if shape_poly.symbolic_equal_dim(num_samples, 0):
        require_good_values("multinomial", "weights", rows)
    elif known_true(any_failed):
        require_good_values("multinomial", "weights", rows)
        raise ValueError(too_few)
    return indices


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _multinomial(
    key: jax.Array, rows: Rows, num_samples: Dim, replacement: bool, scheme: str
) -> tuple[jax.Array, jax.Array]:
    draw = functools.partial(_draw, num_draws=num_samples, replacement=replacement, scheme=scheme)
    indices = partitioned(draw, key, rows, spec=spec_of(rows.entries)[:-1])
    return indices, (indices[..., :1] < 0).any()


@functools.partial(jax.jit, static_argnums=2)
def sample(key: jax.Array, rows: Rows, sample_shape: tuple[Dim, ...]) -> jax.Array:
    """Return draws with replacement, of shape `(*sample_shape, *batch)`."""

    def draw(key: jax.Array, rows: Rows) -> jax.Array:
        indices = _draw(key, rows, math.prod(sample_shape))
        return jnp.moveaxis(indices, -1, 0).reshape(sample_shape + indices.shape[:-1])

    spec = (None,) * len(sample_shape) + spec_of(rows.entries)[:-1]
    return partitioned(draw, key, rows, spec=spec)


def _draw(
    key: jax.Array,
    rows: Rows,
    num_draws: Dim,
    replacement: bool = True,
    scheme: str = "independent",
) -> jax.Array:
    batch = rows.entries.shape[:-1]
    if shape_poly.symbolic_equal_one_of_dim(0, (*batch, num_draws)):
        return jnp.zeros_like(rows.entries, np.int32, shape=(*batch, num_draws))
    arrays = row_seeds(key, batch), lax.stop_gradient(rows.entries)
    options = {"num_draws": num_draws, "from_logits": rows.from_logits}
    if scheme != "independent":
        return primitives.draw_stratified(*arrays, **options, systematic=scheme == "systematic")
    if replacement or shape_poly.symbolic_equal_dim(num_draws, 1):
        return primitives.draw(*arrays, **options)
    return primitives.draw_distinct(*arrays, **options)
