"""grid_sample and divisive normalisation, beside JAX's general ops and PyTorch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.ndimage import map_coordinates

import jaxdist
from benchmarks.resize import channels_last
from benchmarks.workload import Contest, GpuProgram, InTorch, Jitted, Plain, Workload, close

SHAPES = {
    "16 × 224² × 3": (16, 224, 224, 3),
    "2 × 512² × 3": (2, 512, 512, 3),
    "64 × 64² × 1": (64, 64, 64, 1),
    "4 × 96² × 64": (4, 96, 96, 64),
}


def rotations(rng, batch, height, width):
    """Return the grids of a spatial transformer: up to 30 degrees, and a small shift."""
    angle, shift = rng.uniform(-1, 1, batch) * np.pi / 6, rng.uniform(-0.1, 0.1, (2, batch))
    cos, sin = np.cos(angle), np.sin(angle)
    theta = np.moveaxis([[cos, -sin, shift[0]], [sin, cos, shift[1]]], -1, 0)
    return np.array(jaxdist.affine_grid(theta, (height, width)))


def random_points(rng, batch, height, width):
    return 2 * rng.random((batch, height, width, 2), np.float32) - 1


def by_map_coordinates(images, grids):
    def one_channel(plane, grid):
        axes = zip((grid[..., 1], grid[..., 0]), plane.shape, strict=True)
        return map_coordinates(plane, [(x + 1) * (n / 2) - 0.5 for x, n in axes], order=1)

    return jax.vmap(jax.vmap(one_channel, (-1, None), -1))(images, grids)


def with_gradients(sample, images, grids, cotangent):
    result, pullback = jax.vjp(sample, images, grids)
    return result, *pullback(cotangent)


def torch_layouts(images):
    """Return a tensor of NHWC images as NCHW, with the channels last in memory and then first."""
    permuted = images.permute(0, 3, 1, 2)
    return [permuted, permuted.contiguous()]


def torch_grid_sample(images, grids, cotangent=None, mode="bilinear"):
    import torch

    sample = partial(torch.nn.functional.grid_sample, mode=mode, align_corners=False)
    if cotangent is None:
        return [Plain(partial(sample, x, grids), channels_last) for x in torch_layouts(images)]
    cotangent = torch_layouts(cotangent)[1]  # its backward pass would copy any other layout

    def run(*inputs):
        result = sample(*inputs)
        return result, *torch.autograd.grad(result, inputs, cotangent)

    def as_ours(results):
        return channels_last(results[0]), channels_last(results[1]), results[2]

    inputs = [(x.requires_grad_(), grids.requires_grad_()) for x in torch_layouts(images)]
    return [Plain(partial(run, *pair), as_ours) for pair in inputs]


def sampling(shape, make_grids, differentiate, scale):
    rng = np.random.default_rng(0)
    shape = (scale * shape[0], *shape[1:])
    args = [rng.random(shape, np.float32), make_grids(rng, *shape[:3])]
    ours, by_jax = jaxdist.grid_sample, by_map_coordinates
    if differentiate:
        args.append(rng.random(shape, np.float32))
        ours, by_jax = partial(with_gradients, ours), partial(with_gradients, by_jax)
    peers = {
        "map_coordinates": lambda: Jitted(by_jax, args),
        "PyTorch": InTorch(lambda tensor: torch_grid_sample(*map(tensor, args))),
    }
    return Contest(Jitted(ours, args), peers, close(1e-4), bandwidth_bound=not differentiate)


def cubic_with_gradients(scale):
    rng, shape = np.random.default_rng(0), (16 * scale, 224, 224, 3)
    args = [
        rng.random(shape, np.float32),
        rotations(rng, *shape[:3]),
        rng.random(shape, np.float32),
    ]
    ours = partial(with_gradients, partial(jaxdist.grid_sample, method="cubic"))
    peers = {
        "PyTorch": InTorch(lambda tensor: torch_grid_sample(*map(tensor, args), mode="bicubic"))
    }
    return Contest(Jitted(ours, args), peers, close(1e-3))


def by_conv(x, layout):
    weights = jnp.ones((9, 9, 3, 1)) / 243

    def local_sum(z):
        numbers = (layout, "HWIO", layout)
        return lax.conv_general_dilated(z, weights, (1, 1), "SAME", dimension_numbers=numbers)

    return x / jnp.maximum(jnp.sqrt(local_sum(x * x)) / local_sum(jnp.ones_like(x[:1])), 1e-4)


def torch_divisive(images):
    import torch

    weights = images.new_ones(1, 3, 9, 9) / 243
    local_sum = partial(torch.nn.functional.conv2d, weight=weights, padding=4)

    def run(x):
        return x / (local_sum(x * x).sqrt() / local_sum(torch.ones_like(x[:1]))).clamp(min=1e-4)

    return [Plain(partial(run, x), channels_last) for x in torch_layouts(images)]


def divisive(scale):
    images = np.random.default_rng(0).random((16 * scale, 224, 224, 3), np.float32)
    peers = {
        "lax.conv": lambda: Jitted(partial(by_conv, layout="NHWC"), [images]),
        "PyTorch": InTorch(lambda tensor: torch_divisive(tensor(images))),
    }
    return Contest(Jitted(jaxdist.divisive_normalization, [images]), peers, bandwidth_bound=True)


def ordinary(seed):
    """Return a row of random sizes, of about one to three million elements."""
    rng = np.random.default_rng(seed)
    channels = int(rng.choice([1, 2, 3, 3, 3, 4, 16, 32]))
    height, width = (int(n) for n in rng.integers(28, 600 if channels <= 4 else 160, 2))
    batch = int(np.clip(rng.uniform(1e6, 3e6) // (height * width * channels), 1, 64))
    make_grids = rotations if rng.random() < 0.7 else random_points
    return Workload(
        "grid_sample, 20 random workloads",
        f"{batch} × {height} × {width} × {channels}, {make_grids.__name__.replace('_', ' ')}",
        partial(sampling, (batch, height, width, channels), make_grids, False),
        {"PyTorch": 1.5},
        summarized=True,
    )


WORKLOADS = [
    *(
        Workload(
            "grid_sample, value and both gradients" if differentiate else "grid_sample",
            f"{label}, {make_grids.__name__.replace('_', ' ')}",
            partial(sampling, shape, make_grids, differentiate),
            {"PyTorch": 1.5},
        )
        for differentiate in (False, True)
        for label, shape in SHAPES.items()
        for make_grids in (rotations, random_points)
    ),
    Workload(
        "grid_sample, cubic with both gradients",
        "16 × 224² × 3, rotations",
        cubic_with_gradients,
        {},
    ),
    *map(ordinary, range(20)),
    Workload("divisive normalisation", "16 × 224² × 3", divisive, {"fastest": 10}),
]


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def warp_by_homography(images, theta):
    grids = jaxdist.affine_grid(theta, images.shape[1:3], units="pixels")
    return jaxdist.grid_sample(images, grids, "cubic", units="pixels", fill_value=0.5)


IMAGES, GRIDS = floats(16, 224, 224, 3), floats(16, 224, 224, 2)
GPU_PROGRAMS = [
    GpuProgram(
        "grid_sample, 16 × 224² × 3",
        jaxdist.grid_sample,
        [IMAGES, GRIDS],
        most_launches=2,
        plain=by_map_coordinates,
    ),
    GpuProgram(
        "grid_sample with both gradients, 16 × 224² × 3",
        partial(with_gradients, jaxdist.grid_sample),
        [IMAGES, GRIDS, IMAGES],
        most_launches=12,
        plain=partial(with_gradients, by_map_coordinates),
    ),
    GpuProgram(
        "affine_grid and a cubic grid_sample with both gradients, 16 × 224² × 3",
        partial(with_gradients, warp_by_homography),
        [IMAGES, floats(16, 3, 3), IMAGES],
    ),
    GpuProgram("divisive normalisation, 16 × 224² × 3", jaxdist.divisive_normalization, [IMAGES]),
    GpuProgram(
        "contrastive normalisation with both gradients, 16 × 224² × 3, 9 × 9",
        partial(with_gradients, jaxdist.contrastive_normalization),
        [IMAGES, floats(9, 9), IMAGES],
    ),
]
