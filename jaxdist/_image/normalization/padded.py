"""The masking rules of the normalisations."""

from typing import Any

from jaxdist._core.padding import last_axes
from jaxdist._image.normalization.default import Axes
from shape_poly._masking.buffers import fit
from shape_poly._masking.interpreter import Step
from shape_poly._masking.padded import Padded


def channel_sum(step: Step, x: Padded, *, axis: int) -> Any:
    return step.bind(x.filled(0, [x.ndim + axis]))


def extreme_magnitudes(step: Step, x: Padded) -> Any:
    return step.bind(x.filled(0, last_axes(x, 3)))


def correlate(step: Step, plane: Padded, kernel: Padded, *, axes: Axes, uniform: bool) -> Any:
    """A true result reads junk pixels only with junk weights, and a weight of zero hides them."""
    weights, lengths = _weights(kernel, axes), list(plane.array.shape)
    for axis, taps in zip(axes, weights.shape[-len(axes) :], strict=True):
        lengths[axis] = step.buffer[axis] + taps - 1
    return step.bind(fit(plane.array, lengths), weights, uniform=uniform and not kernel.varying())


def convolve(step: Step, cotangent: Padded, kernel: Padded, *, axes: Axes, uniform: bool) -> Any:
    values = cotangent.filled(0, [cotangent.ndim + axis for axis in axes])
    return step.bind(values, _weights(kernel, axes), uniform=uniform and not kernel.varying())


def _weights(kernel: Padded, axes: Axes) -> Any:
    return kernel.filled(0, last_axes(kernel, len(axes)))
