"""The primitives of the normalisations, each with its lowerings and its masking rule."""

import jax
import jax.numpy as jnp

from jaxdist._core.lowering import Function, LinearOp, Lowerings, Op
from jaxdist._image.normalization import cpu, cuda, default, padded, tpu
from jaxdist._image.normalization.default import Axes, pad


def _transposed(lowering: Function) -> Function:
    def convolve(
        cotangent: jax.Array, kernel: jax.Array, *, axes: Axes, uniform: bool
    ) -> jax.Array:
        widths = {axis: size - 1 for axis, size in zip(axes, kernel.shape, strict=True)}
        return lowering(pad(cotangent, widths), jnp.flip(kernel), axes=axes, uniform=uniform)

    return convolve


def _kernel_gradient(jvp: Function) -> Function:
    def gradient(cotangent: jax.Array, plane: jax.Array, *, axes: Axes) -> jax.Array:
        shape = [plane.shape[axis] - cotangent.shape[axis] + 1 for axis in axes]
        kernel = jnp.zeros_like(plane, shape=shape)
        return jax.vjp(lambda kernel: jvp(kernel, plane, axes=axes), kernel)[1](cotangent)[0]

    return gradient


channel_sum = Op("channel_sum", Lowerings(default.channel_sum, cpu=cpu.channel_sum))
extreme_magnitudes = Op(
    "extreme_magnitudes",
    Lowerings(default.extreme_magnitudes, cpu=cpu.extreme_magnitudes),
    multiple_results=True,
)
channel_sum.when_padded(padded.channel_sum)
extreme_magnitudes.when_padded(padded.extreme_magnitudes)


correlate = LinearOp(
    "correlate",
    Lowerings(default.correlate, cuda=cuda.correlate, tpu=tpu.correlate),
    Lowerings(
        _transposed(default.correlate),
        cuda=_transposed(cuda.correlate),
        tpu=_transposed(tpu.correlate),
    ),
    shares_first=(True, True),
)
correlate.when_padded(padded.correlate)
correlate.transpose.when_padded(padded.convolve)


correlate_kernel_jvp = LinearOp(
    "correlate_kernel_jvp",
    Lowerings(default.kernel_jvp, cuda=cuda.kernel_jvp),
    Lowerings(_kernel_gradient(default.kernel_jvp), cuda=_kernel_gradient(cuda.kernel_jvp)),
)
