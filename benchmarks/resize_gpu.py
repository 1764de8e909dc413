"""Resizing and cropping, to compile for an H100."""

from functools import partial

import jax
import numpy as np

import jaxdist
from benchmarks.resize import SIZES, backward
from benchmarks.resized_crop import BATCH, SIZE, by_scale_and_translate
from benchmarks.workload import GpuProgram

floats = partial(jax.ShapeDtypeStruct, dtype=np.float32)


def with_gradient(label, shape, new_shape):
    ours, plain = (
        partial(resize, shape=new_shape, method="linear")
        for resize in (jaxdist.resize, jax.image.resize)
    )
    is_long = max(shape) > 10**6  # JAX's dense matrix would not fit
    op = "resize of a long signal" if is_long else "resize"
    yield GpuProgram(f"{op}, {label}", ours, [floats(shape)], 4, plain=None if is_long else plain)
    yield GpuProgram(
        f"{op}, gradient, {label}",
        partial(backward, ours),
        [floats(shape), floats(new_shape)],
        4,
        plain=None if is_long else partial(backward, plain),
    )


def to_bytes(images):
    return jaxdist.resize(images, SIZE, "cubic", axes=(1, 2), convention="pillow", dtype=np.uint8)


def crop(images, boxes):
    return jaxdist.resized_crop(images, boxes, SIZE)


def both_gradients(fn):
    return jax.grad(lambda *args: (fn(*args) ** 2).sum(), (0, 1))


BYTES, BOXES = jax.ShapeDtypeStruct(BATCH, np.uint8), floats((BATCH[0], 4))
GPU_PROGRAMS = [
    *(
        program
        for label, (shape, size) in SIZES.items()
        for program in with_gradient(label, shape, (shape[0], *size, shape[3]))
    ),
    *with_gradient("4.41M → 1.6M samples", (4_410_000,), (1_600_000,)),
    GpuProgram("resize to Pillow's bytes, cubic, 64 × 512² → 224²", to_bytes, [BYTES], 4),
    GpuProgram(
        "resized_crop, 64 × 512² → 224²", crop, [BYTES, BOXES], plain=by_scale_and_translate
    ),
    GpuProgram(
        "resized_crop with both gradients, 64 × 512² → 224²",
        both_gradients(crop),
        [floats(BATCH), BOXES],
        plain=both_gradients(by_scale_and_translate),
    ),
]
