"""A convolution and its transpose with their gradients, to compile for an H100."""

from functools import partial

import jaxdist
from benchmarks.warp import floats, with_gradients
from benchmarks.workload import GpuProgram

LAYOUT = ("NHWC", "HWIO", "NHWC")


def down_and_up(images, kernel):
    small = jaxdist.conv(images, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT)
    return jaxdist.conv_transpose(small, kernel, (2, 2), "SAME", transpose_kernel=True)


IMAGES = floats(16, 56, 56, 64)
GPU_PROGRAMS = [
    GpuProgram(
        "conv, then conv_transpose, with both gradients, 16 × 56² × 64",
        partial(with_gradients, down_and_up),
        [IMAGES, floats(3, 3, 64, 64), IMAGES],
    )
]
