"""Interpolation kernels: the weight of a sample, given its signed distance in pixels.

Each is exactly 1 at distance 0 and exactly 0 at every other whole distance, so that sampling at a
pixel's centre returns that pixel and gives its neighbours no weight at all.
"""

import jax
import jax.numpy as jnp


def linear(distance: jax.Array) -> jax.Array:
    """Return the triangle of radius 1."""
    x = jnp.abs(distance)
    return jnp.where(x < 1, 1 - x, 0)


def cubic(distance: jax.Array, coefficient: float) -> jax.Array:
    """Return Keys' cubic of radius 2, whose slope at distance 1 is `coefficient`."""
    x = jnp.abs(distance)
    # Factored, so that the roots at 1 and 2 survive rounding.
    inner = (x - 1) * (((coefficient + 2) * x - 1) * x - 1)
    outer = coefficient * (x - 1) * (x - 2) * (x - 2)
    return jnp.where(x <= 1, inner, jnp.where(x < 2, outer, 0))


def lanczos(distance: jax.Array, radius: int) -> jax.Array:
    """Return the sinc function under a sinc window of `radius`."""
    x = jnp.abs(distance)
    on_root = (x >= 1) & (x == jnp.floor(x))  # sin(pi * x) rounds to something other than 0
    return jnp.where((x >= radius) | on_root, 0, jnp.sinc(x) * jnp.sinc(x / radius))
