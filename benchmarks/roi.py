"""roi_align, beside the same result through PyTorch's grid_sample."""

from functools import partial

import jax
import numpy as np

import jaxdist
from benchmarks.warp import from_torch, torch_layouts
from benchmarks.workload import Contest, GpuProgram, Jitted, Plain, Workload, close

FEATURES, BOXES, BINS = (2, 200, 304, 256), 512, 7
RATIOS = {"adaptive ratio": None, "ratio 2": 2}


def random_boxes(rng, count):
    """Return boxes inside the features, with sides from 4 pixels to nearly all, log-uniformly."""
    room = np.array(FEATURES[2:0:-1]) - 1
    size = np.exp(rng.uniform(np.log(4), np.log(room), (count, 2)))
    corner = 0.5 + rng.random((count, 2)) * (room - size)
    return np.float32(np.concatenate([corner, corner + size], 1))


def pooled(ratio, wanted, image, boxes, index, cotangent):
    """Return the result, and its gradients in the first `wanted` arguments."""

    def pool(image=image, boxes=boxes):
        return jaxdist.roi_align(
            image, boxes, (BINS, BINS), batch_index=index, sampling_ratio=ratio
        )

    result, pullback = jax.vjp(pool, *(image, boxes)[:wanted])
    return result, *pullback(cotangent)


def torch_pool(ratio, images, boxes, index):
    """Sample all the boxes of an image in one call, and add each sample to its bin."""
    import torch

    corners, sizes = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    ratios = torch.ceil(sizes / BINS).long() if ratio is None else torch.full(sizes.shape, ratio)
    scale, results, order = 2 / torch.tensor(FEATURES[2:0:-1]), [], []
    for number, image in enumerate(images.unbind()):
        own = torch.nonzero(index == number)[:, 0]
        counts = ratios[own].prod(1) * BINS**2
        box = torch.repeat_interleave(counts)
        sample = torch.arange(len(box)) - (counts.cumsum(0) - counts)[box]
        each = ratios[own][box]
        place = torch.stack([sample % (BINS * each[:, 0]), sample // (BINS * each[:, 0])], 1)
        points = corners[own][box] + (place + 0.5) * sizes[own][box] / (BINS * each)
        grid = (points * scale - 1)[None, None]
        samples = torch.nn.functional.grid_sample(image[None], grid, align_corners=False)[0, :, 0]
        if ratio is None:
            bins = (box * BINS + place[:, 1] // each[:, 1]) * BINS + place[:, 0] // each[:, 0]
            sums = torch.zeros(len(image), len(own) * BINS**2).index_add(1, bins, samples)
            means = sums.view(len(image), -1, BINS, BINS) / ratios[own].prod(1)[:, None, None]
        else:
            samples = samples.view(len(image), -1, BINS * ratio, BINS * ratio)
            means = torch.nn.functional.avg_pool2d(samples, ratio)
        results.append(means.transpose(0, 1))
        order.append(own)
    return torch.cat(results)[torch.cat(order).argsort()]


def torch_pooled(ratio, wanted, image, boxes, index, cotangent):
    import torch

    index, cotangent = torch.from_numpy(index), torch_layouts(cotangent)[1]

    def run(image):
        inputs = [image.detach(), torch.from_numpy(boxes)]
        moving = [x.requires_grad_() for x in inputs[:wanted]]
        result = torch_pool(ratio, *inputs, index)
        return result, *(torch.autograd.grad(result, moving, cotangent) if wanted else ())

    def as_ours(results):
        return [from_torch(x) if x.ndim == 4 else x.numpy() for x in results]

    return [Plain(partial(run, x), as_ours) for x in torch_layouts(image)]


def arguments(scale):
    rng = np.random.default_rng(0)
    image = rng.random((scale * FEATURES[0], *FEATURES[1:]), np.float32)
    index = rng.integers(len(image), size=scale * BOXES, dtype=np.int32)
    cotangent = rng.random((len(index), BINS, BINS, FEATURES[-1]), np.float32)
    return [image, random_boxes(rng, len(index)), index, cotangent]


def contest(ratio, wanted, scale):
    args = arguments(scale)
    peers = {"PyTorch": lambda: torch_pooled(ratio, wanted, *args)}
    return Contest(Jitted(partial(pooled, ratio, wanted), args), peers, close(1e-4))


TASKS = {"value": 0, "with the image's gradient": 1}
WORKLOADS = [
    Workload(
        "roi_align, 512 boxes on 2 × 200 × 304 × 256 → 7²",
        f"{ratio_label}, {task}",
        partial(contest, ratio, wanted),
        {"PyTorch": 1},
    )
    for ratio_label, ratio in RATIOS.items()
    for task, wanted in TASKS.items()
]
SHAPES = [
    jax.ShapeDtypeStruct(FEATURES, np.float32),
    jax.ShapeDtypeStruct((BOXES, 4), np.float32),
    jax.ShapeDtypeStruct((BOXES,), np.int32),
    jax.ShapeDtypeStruct((BOXES, BINS, BINS, FEATURES[-1]), np.float32),
]
GPU_PROGRAMS = [
    GpuProgram(
        f"roi_align, 512 boxes, {ratio_label}, {task}",
        partial(pooled, ratio, wanted),
        SHAPES,
        most_temporary_bytes=500e6,
    )
    for ratio_label, ratio in RATIOS.items()
    for task, wanted in (TASKS | {"with both gradients": 2}).items()
]
