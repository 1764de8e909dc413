"""The weighted mean and root mean square (RMS) of what surrounds each pixel, over all channels."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxdist._core.exponents import power_of_two_above
from jaxdist._image.normalization import primitives
from jaxdist._image.normalization.correlation import correlate
from shape_poly import dimension_as_value


class Neighborhood:
    """A kernel, as it applies to images of the shape and dtype of `image`."""

    def __init__(self, image: jax.Array, kernel: jax.Array, channel_axis: int, uniform: bool):
        self._axis, self._uniform = channel_axis, uniform
        channels = dimension_as_value(image.shape[channel_axis]).astype(image.dtype)
        # The weights are scaled to sum to at most 1, so that no sum overflows. Scaling by a power
        # of two is exact, so a constant patch of whole numbers has exactly its value as its mean.
        self._channel_weight = 1 / power_of_two_above(channels)
        kernel = kernel / power_of_two_above(jnp.abs(kernel).sum())
        self._kernel, total = kernel * jnp.sign(kernel.sum()), jnp.abs(kernel.sum())
        per_pixel = self._channel_weight * channels
        self._weight = per_pixel * (total if kernel.ndim == 2 else total**2)
        plane = image.shape[-3:-1] if channel_axis == -1 else image.shape[-2:]
        inside = correlate(jnp.full(plane, per_pixel), self._kernel, uniform)
        inside = jnp.expand_dims(inside, channel_axis)
        self._weight_inside = lax.expand_dims(inside, range(image.ndim - 3))

    def subtract_mean(self, x: jax.Array) -> jax.Array:
        # Divided last, since XLA multiplies by the reciprocal, which would round the mean.
        return (x * self._weight_inside - self._sum(x)) / self._weight_inside

    def divide_by_rms(self, x: jax.Array, threshold: jax.Array, thresval: jax.Array) -> jax.Array:
        scale = _scale_for_squares(*lax.stop_gradient((x, threshold)))
        energy = self._sum(jnp.square(x * scale)) * self._weight
        # The RMS is `root / inside`. Avoid `sqrt(0)`, whose derivative is infinite.
        root, inside = jnp.sqrt(jnp.where(energy == 0, 1, energy)), self._weight_inside
        low = (energy == 0) | (root <= threshold * scale * inside) | (inside < 0)
        # `thresval` stays out of the divisor, whose square in a derivative could underflow.
        return x * scale * (jnp.where(low, 1 / thresval / scale, inside) / jnp.where(low, 1, root))

    def _sum(self, x: jax.Array) -> jax.Array:
        """Return the weighted sum around each pixel, as one channel."""
        plane = primitives.channel_sum(x * self._channel_weight, axis=self._axis)
        return jnp.expand_dims(correlate(plane, self._kernel, self._uniform), self._axis)


def _scale_for_squares(x: jax.Array, threshold: jax.Array) -> jax.Array:
    """Return a factor per image that centres its magnitudes on 1, capped so no square overflows."""
    info = jnp.finfo(x.dtype)
    smallest, largest = primitives.extreme_magnitudes(x)
    bound = float(info.max) ** 0.75  # keeps the factor itself far from overflow and underflow
    smallest = jnp.where(largest == 0, 1, smallest)
    smallest = jnp.clip(jnp.maximum(smallest, threshold), 1 / bound, bound)
    largest = jnp.maximum(largest, smallest)
    centring, ceiling = lax.rsqrt(smallest) * lax.rsqrt(largest), float(info.max) ** 0.5 / 8
    return jnp.minimum(centring, ceiling / largest)[..., None, None, None]
