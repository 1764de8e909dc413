"""roi_align, beside the same result through PyTorch's grid_sample."""

from functools import partial

import jax
import numpy as np

import jaxdist
from benchmarks.resize import channels_last
from benchmarks.warp import torch_layouts
from benchmarks.workload import Contest, GpuProgram, InTorch, Jitted, Plain, Workload, close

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
    options = {"batch_index": index, "sampling_ratio": ratio}

    def pool(image=image, boxes=boxes):
        return jaxdist.roi_align(image, boxes, (BINS, BINS), **options)

    result, pullback = jax.vjp(pool, *(image, boxes)[:wanted])
    return result, *pullback(cotangent)


def torch_grid(boxes, ratios, window):
    """Return the grid of boxes that share their ratios, within the window `(x0, y0, x1, y1)`."""
    low, high = (
        2 * (boxes[:, i : i + 2] - window[:2]) / (window[2:] - window[:2]) - 1 for i in (0, 2)
    )
    x, y = (
        low[:, i, None] + (high - low)[:, i, None] * (np.arange(BINS * n) + 0.5) / (BINS * n)
        for i, n in enumerate(ratios)
    )
    grid = np.stack(np.broadcast_arrays(x[:, None], y[:, :, None]), -1, dtype=np.float32)
    return grid.reshape(1, -1, *grid.shape[2:])


def torch_pooled(ratio, wanted, image, boxes, index, cotangent, tensor):
    """One call for each image, or with the adaptive ratio for each box, on a window around it."""
    import torch
    import torch.nn.functional as F

    if ratio:
        whole = np.array([0, 0, *FEATURES[2:0:-1]])
        jobs = [(b, np.flatnonzero(index == b), (ratio, ratio), whole) for b in range(len(image))]
    else:
        ratios = np.ceil((boxes[:, 2:] - boxes[:, :2]) / BINS).astype(int).tolist()
        windows = np.int64(np.concatenate([boxes[:, :2] - 0.5, boxes[:, 2:] + 1.5], 1))
        windows = np.minimum(windows, FEATURES[2:0:-1] * 2)
        jobs = list(zip(index, np.arange(len(index))[:, None], ratios, windows, strict=True))
    jobs = [
        (b, tensor(own), ratios, window, tensor(torch_grid(boxes[own], ratios, window)))
        for b, own, ratios, window in jobs
    ]
    cotangent = torch_layouts(tensor(cotangent))[1]

    def run(images):
        result, gradient = torch.empty_like(cotangent), torch.zeros_like(images) if wanted else None
        for b, own, ratios, (x0, y0, x1, y1), grid in jobs:
            window = images[b : b + 1, :, y0:y1, x0:x1].requires_grad_(bool(wanted))
            means = F.avg_pool2d(F.grid_sample(window, grid, align_corners=False), ratios[::-1])
            means = means.view(-1, len(own), BINS, BINS).transpose(0, 1)
            result[own] = means.detach()
            if wanted:
                (part,) = torch.autograd.grad(means, window, cotangent[own])
                gradient[b, :, y0:y1, x0:x1] += part[0]
        return [result, gradient][: 1 + wanted]

    layouts = torch_layouts(tensor(image))
    return [Plain(partial(run, x), lambda results: [*map(channels_last, results)]) for x in layouts]


def arguments(scale):
    rng = np.random.default_rng(0)
    image = rng.random((scale * FEATURES[0], *FEATURES[1:]), np.float32)
    index = rng.integers(len(image), size=scale * BOXES, dtype=np.int32)
    cotangent = rng.random((len(index), BINS, BINS, FEATURES[-1]), np.float32)
    return [image, random_boxes(rng, len(index)), index, cotangent]


def contest(ratio, wanted, scale):
    args = arguments(scale)
    peers = {"PyTorch": InTorch(partial(torch_pooled, ratio, wanted, *args))}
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
