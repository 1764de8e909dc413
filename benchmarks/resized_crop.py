"""A random crop of each image in a batch, beside jax.image and PyTorch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from benchmarks.resize import channels_last, draw, torch_byte_resizer, within_one_level
from benchmarks.workload import Contest, InTorch, Jitted, Plain, Workload, close

BATCH, SIZE = (64, 512, 512, 3), (224, 224)


def random_boxes(count):
    """Return whole-number boxes with the areas and aspect ratios of ImageNet training."""
    rng = np.random.default_rng(0)
    area, aspect = rng.uniform(0.08, 1, count), np.exp(rng.uniform(-0.29, 0.29, count))
    sides = np.minimum(np.sqrt([area * aspect, area / aspect]).T * BATCH[1], BATCH[1]).astype(int)
    corners = rng.integers(BATCH[1] - sides + 1)
    return np.hstack([corners, corners + sides]).astype(np.float32)


@jax.vmap
def by_scale_and_translate(image, box):
    corner, scale = box[1::-1], jnp.array(SIZE) / (box[:1:-1] - box[1::-1])
    return jax.image.scale_and_translate(
        image.astype(np.float32), (*SIZE, 3), (0, 1), scale, -corner * scale, "linear"
    )


def agree_inside(ours, theirs):
    """Leave out the border, where `scale_and_translate` reads past the box."""
    within_one_level(ours[:, 2:-2, 2:-2], theirs[:, 2:-2, 2:-2])


def torch_loop(images, boxes, dtype, tensor):
    batch, corners = tensor(images).permute(0, 3, 1, 2), boxes.astype(int).tolist()
    resize = torch_byte_resizer(batch, SIZE, dtype)

    def run():
        return [
            resize(batch[i : i + 1, :, y0:y1, x0:x1]) for i, (x0, y0, x1, y1) in enumerate(corners)
        ]

    return Plain(run, lambda crops: channels_last(np.concatenate(crops)), within_one_level)


def random_crops(dtype, scale):
    images = draw(BATCH, scale, np.uint8)
    args = [images, random_boxes(len(images))]
    return Contest(
        Jitted(partial(jaxdist.resized_crop, shape=SIZE, dtype=dtype), args),
        {
            "JAX": lambda: Jitted(by_scale_and_translate, args, check=agree_inside),
            "PyTorch": InTorch(partial(torch_loop, *args, dtype)),
        },
        # An export sums in another order than the kernel, so a half can round the other way.
        within_one_level if dtype == "uint8" else close(1e-4),
        export_specs=["b, h, w, _", "b, _"],
    )


WORKLOADS = [
    Workload(
        "resized_crop",
        f"64 × 512² uint8 → 224² {dtype}",
        partial(random_crops, dtype),
        {"JAX": 3, "PyTorch": 1.5},
        memory_peers=["JAX"],
    )
    for dtype in ("uint8", "float32")
]
