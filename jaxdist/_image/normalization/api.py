"""Local contrast normalisation (Jarrett et al., 2009)."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import shape_poly
from jaxdist._core.bad_rows import marked
from jaxdist._core.checks import ArrayLike, as_array, as_int, is_empty
from jaxdist._core.dtypes import floating_dtype, working_dtype
from jaxdist._core.exponents import scaled_to_unit
from jaxdist._core.sharding import partitioned, spec_of
from jaxdist._image.normalization.neighborhood import Neighborhood

DEFAULT_KERNEL_SIZE = 9


def subtractive_normalization(
    image: ArrayLike, kernel: ArrayLike | None = None, *, channel_axis: int = -1
) -> jax.Array:
    """Subtract from each pixel the weighted mean of its neighbourhood, over all channels.

    Let `S(z)` be the zero-padded correlation of `z` with the kernel, summed over the `C` channels
    and divided by `kernel.sum() * C`. The result is `x - S(x) / S(1)`, where `S(1)` makes up for
    the neighbours that a pixel near the border lacks.

    Args:
        image: `(*batch, H, W, C)`, or `(*batch, C, H, W)` with `channel_axis=-3`.
        kernel: The weights, of odd size: 2-D, or 1-D to mean `outer(kernel, kernel)`, which is
            faster. The default is 9 × 9 ones.
        channel_axis: -1 or -3.

    Returns:
        An array like `image`. An integer image gives floats.

    Raises:
        ValueError: If the kernel has an even size, is not finite, or sums to zero. When it is
            traced, the last two give NaN instead.

    Examples:
        >>> import jaxdist
        >>> jaxdist.subtractive_normalization([[[0], [6], [0]]], [1, 1, 1]).tolist()
        [[[-3.0], [4.0], [-3.0]]]
    """
    image, kernel, axis = _checked("subtractive_normalization", image, kernel, channel_axis)
    return _normalize(image, kernel, None, axis, subtract=True)


def divisive_normalization(
    image: ArrayLike,
    kernel: ArrayLike | None = None,
    *,
    threshold: ArrayLike = 1e-4,
    thresval: ArrayLike = 1e-4,
    channel_axis: int = -1,
) -> jax.Array:
    """Divide each pixel by the weighted root mean square of its neighbourhood, over all channels.

    With `S` as in `subtractive_normalization`, the result is `x / s` for
    `s = sqrt(S(x²)) / S(1)`. It works at any magnitude, provided that an image's largest value is
    under 1e34 times any `s` above the threshold. The gradient is finite where the image is zero.

    Args:
        image: `(*batch, H, W, C)`, or `(*batch, C, H, W)` with `channel_axis=-3`.
        kernel: The weights, of odd size: 2-D, or 1-D to mean `outer(kernel, kernel)`, which is
            faster. The default is 9 × 9 ones.
        threshold: Where `s <= threshold`, the divisor is `thresval` instead.
        thresval: See `threshold`.
        channel_axis: -1 or -3.

    Returns:
        An array like `image`. An integer image gives floats.

    Raises:
        ValueError: If the kernel has an even size, is not finite, or sums to zero. When it is
            traced, the last two give NaN instead.

    Examples:
        >>> import jaxdist, numpy as np
        >>> result = jaxdist.divisive_normalization(np.full((9, 9, 3), 1e20))
        >>> round(float(result[4, 4, 0]), 4)
        1.0
    """
    function = "divisive_normalization"
    image, kernel, axis = _checked(function, image, kernel, channel_axis)
    cutoff = _scalar(function, "threshold", threshold), _scalar(function, "thresval", thresval)
    with jax.transfer_guard_host_to_device("allow"):  # the cutoff may be Python floats
        return _normalize(image, kernel, cutoff, axis, subtract=False)


def contrastive_normalization(
    image: ArrayLike,
    kernel: ArrayLike | None = None,
    *,
    threshold: ArrayLike = 1e-4,
    thresval: ArrayLike = 1e-4,
    channel_axis: int = -1,
) -> jax.Array:
    """Apply `subtractive_normalization`, then `divisive_normalization`, with the same kernel.

    The arguments, result and errors are those of `divisive_normalization`.

    Examples:
        >>> import jaxdist, numpy as np
        >>> flat = np.full((12, 12, 3), 255, np.uint8)
        >>> bool(jaxdist.contrastive_normalization(flat).any())
        False
    """
    function = "contrastive_normalization"
    image, kernel, axis = _checked(function, image, kernel, channel_axis)
    cutoff = _scalar(function, "threshold", threshold), _scalar(function, "thresval", thresval)
    with jax.transfer_guard_host_to_device("allow"):
        return _normalize(image, kernel, cutoff, axis, subtract=True)


def _checked(
    function: str, image: ArrayLike, kernel: ArrayLike | None, channel_axis: int
) -> tuple[jax.Array, jax.Array | None, int]:
    image = as_array(function, "image", image)
    if image.ndim < 3:
        raise ValueError(
            f"{function}: `image` has shape {image.shape}, but needs a height, a width and "
            "channels. Give a grey image a channel axis with `image[..., None]`."
        )
    axis = as_int(function, "channel_axis", channel_axis)
    axis = axis - image.ndim if axis >= 0 else axis
    if axis not in (-1, -3):
        raise ValueError(
            f"{function}: `channel_axis` is {channel_axis} for an image of shape {image.shape}. "
            "Use -1 for (*batch, H, W, C) or -3 for (*batch, C, H, W)."
        )
    return image, None if kernel is None else _checked_kernel(function, kernel), axis


def _checked_kernel(function: str, kernel: ArrayLike) -> jax.Array:
    array = as_array(function, "kernel", kernel)
    is_odd = (shape_poly.symbolic_equal_dim(size % 2, 1) for size in array.shape)
    if array.ndim not in (1, 2) or not all(is_odd):
        raise ValueError(
            f"{function}: `kernel` has shape {array.shape}. Pass a 1-D or 2-D kernel of odd size, "
            "so that it has a centre: 9, say, or '2*k + 1' for a symbolic one."
        )
    # On the host, so that a constant kernel is checked under `jit` too.
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(kernel))
    with np.errstate(all="ignore"):
        if not is_traced and not _defines_a_mean(np.asarray(jax.device_get(kernel))):
            raise ValueError(
                f"{function}: `kernel` sums to zero or is not finite, so it defines no mean. "
                "Pass finite weights with a positive sum, such as ones or a Gaussian."
            )
    return array


def _defines_a_mean(kernel: Any) -> Any:
    """Return whether the sum is finite and not zero to rounding, as for `[0.1, 0.2, -0.3]`."""
    kernel = kernel.astype(working_dtype(jax.dtypes.canonicalize_dtype(kernel.dtype)))
    return abs(kernel.sum()) > jnp.finfo(kernel.dtype).eps * abs(kernel).sum()


def _scalar(function: str, name: str, value: ArrayLike) -> jax.Array | float:
    if type(value) is float:  # `jit` converts it faster
        return value
    value = as_array(function, name, value)
    if value.ndim:
        raise ValueError(f"{function}: `{name}` has shape {value.shape}. Pass a single number.")
    return value


@partial(jax.jit, static_argnames=("channel_axis", "subtract"))
def _normalize(
    image: jax.Array,
    kernel: jax.Array | None,
    cutoff: tuple[jax.Array, jax.Array] | None,
    channel_axis: int,
    subtract: bool,
) -> jax.Array:
    dtype = floating_dtype(image)
    inner = working_dtype(dtype)
    if is_empty(image.shape):
        return image.astype(dtype)

    def run(x: jax.Array, kernel: jax.Array | None, cutoff: tuple | None) -> jax.Array:
        if kernel is None:
            return with_kernel(x, jnp.ones(DEFAULT_KERNEL_SIZE, inner), cutoff, uniform=True)
        scaled = scaled_to_unit(kernel.astype(inner))
        good = _defines_a_mean(scaled)
        result = with_kernel(x, jnp.where(good, scaled, 1), cutoff, uniform=False)
        row = jnp.expand_dims(kernel, range(x.ndim - kernel.ndim))
        return marked(result, good, row, axes=(-2, -1))

    def with_kernel(
        x: jax.Array, kernel: jax.Array, cutoff: tuple | None, uniform: bool
    ) -> jax.Array:
        x = x.astype(inner)
        neighborhood = Neighborhood(x, kernel, channel_axis, uniform)
        if subtract:
            x = neighborhood.subtract_mean(x)
        if cutoff is not None:
            x = neighborhood.divide_by_rms(x, *(jnp.asarray(value, inner) for value in cutoff))
        return x.astype(dtype)

    return partitioned(run, image, kernel, cutoff, spec=spec_of(image))
