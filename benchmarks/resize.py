"""Resizing, beside jax.image, PyTorch and OpenCV."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

import jaxdist
from benchmarks.workload import (
    Contest,
    HostOnly,
    InTorch,
    Jitted,
    Plain,
    Workload,
    assert_within,
    close,
)

SIZES = {  # (batch, height, width, channels), then the new height and width
    "1080p → 224²": ((1, 1080, 1920, 3), (224, 224)),
    "32 × 256² → 224²": ((32, 256, 256, 3), (224, 224)),
    "8 × 64² × 64 → 128²": ((8, 64, 64, 64), (128, 128)),
    "540p → 1080p": ((1, 540, 960, 3), (1080, 1920)),
    "4K → 1080p": ((1, 2160, 3840, 3), (1080, 1920)),
}
MORE_CHANNELS = {
    "16 × 512² × 1 → 384²": ((16, 512, 512, 1), (384, 384)),
    "4 × 360p × 4 → 540p": ((4, 360, 640, 4), (540, 960)),
}
FEATURE_MAPS = {  # as in a decoder, which doubles their height and width
    "4 × 56² × 32": (4, 56, 56, 32),
    "8 × 32² × 64": (8, 32, 32, 64),
    "4 × 40² × 96": (4, 40, 40, 96),
    "2 × 64² × 128": (2, 64, 64, 128),
    "16 × 16² × 128": (16, 16, 16, 128),
}
LONG_SIGNALS = {
    "2^18 + 1 → 95,000": (2**18 + 1, 95_000),
    "4.41M → 1.6M": (4_410_000, 1_600_000),
    "2^18 + 3 → 95,000, with no common factor": (2**18 + 3, 95_000),
}
TORCH_MODES = {"nearest": "nearest-exact", "linear": "bilinear", "cubic": "bicubic"}
AGREE = close(1e-3)  # the peers compute positions in float32


@dataclass(frozen=True)
class Job:
    """A batch of images and what is to become of it. Arrays are NHWC unless `layout` made them."""

    images: np.ndarray
    size: tuple[int, int]
    method: str = "linear"
    channels_first: bool = False

    @property
    def shrinks(self):
        return self.size[0] < self.images.shape[1]

    @property
    def result_shape(self):
        return (len(self.images), *self.size, self.images.shape[3])

    def layout(self, array):
        return np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if self.channels_first else array

    def ours(self, **options):
        axes = (2, 3) if self.channels_first else (1, 2)
        return partial(jaxdist.resize, shape=self.size, method=self.method, axes=axes, **options)


def draw(shape, scale=1, dtype=np.float32):
    values = np.random.default_rng(0).random((scale * shape[0], *shape[1:]), np.float32)
    values *= 256
    return values.astype(dtype, copy=False)


def channels_last(array):
    return np.asarray(array).transpose(0, 2, 3, 1)


def backward(resize, images, cotangent):
    return jax.vjp(resize, images)[1](cotangent)[0]


def jax_layouts(job, cotangent=None):
    batch, *size, channels = job.result_shape
    last = ((0, 1, 2, 3), job.result_shape, np.asarray)
    first = ((0, 3, 1, 2), (batch, channels, *size), channels_last)
    # Its matrix products take up to a second a call, and are no slower with few channels first.
    layouts = [first] if channels == 3 and job.method != "nearest" else [last, first]
    for order, shape, as_ours in layouts:
        resize = partial(jax.image.resize, shape=shape, method=job.method)
        if cotangent is None:
            yield Jitted(resize, [job.images.transpose(order)], as_ours)
        else:
            args = [job.images.transpose(order), cotangent.transpose(order)]
            yield Jitted(partial(backward, resize), args, as_ours)


def torch_layouts(job, tensor, cotangent=None):
    import torch

    def resize(images, antialias):
        images = images if job.method == "nearest" else images.float()
        mode = TORCH_MODES[job.method]
        return torch.nn.functional.interpolate(images, job.size, mode=mode, antialias=antialias)

    def arranged(array, layout):
        return tensor(array).permute(0, 3, 1, 2).contiguous(memory_format=layout)

    # Where an image grows, linear gives the same result without antialiasing, and sooner.
    antialias = job.method == "cubic" or (job.method == "linear" and job.shrinks)
    for layout in (torch.channels_last, torch.contiguous_format):
        images = arranged(job.images, layout)
        run = partial(resize, images, antialias)
        if cotangent is not None:
            result = resize(images.requires_grad_(), antialias)
            run = partial(
                torch.autograd.grad, result, images, arranged(cotangent, layout), retain_graph=True
            )
        yield Plain(run, lambda out: channels_last(out if cotangent is None else out[0]))


def opencv(job, method, check=AGREE):
    """OpenCV's result is checked against our own with its convention."""
    import cv2

    flag = {"linear": cv2.INTER_LINEAR, "area": cv2.INTER_AREA}[method]
    expected = jaxdist.resize(job.images, job.result_shape, method, convention="opencv")
    return Plain(
        lambda: [cv2.resize(image, job.size[::-1], interpolation=flag) for image in job.images],
        lambda results: np.reshape(results, job.result_shape),
        lambda _, theirs: check(expected, theirs),
    )


def agree_on_pixels(job, ours, theirs):
    """Leave out the ties that a peer may round either way: those at a fractional scale."""
    rows, columns = (
        ((2 * np.arange(new) + 1) * old % (2 * new) != 0) | (old % new == 0)
        for old, new in zip(job.images.shape[1:3], job.size, strict=True)
    )
    ours, theirs = (np.asarray(result)[:, rows][:, :, columns] for result in (ours, theirs))
    np.testing.assert_array_equal(ours, theirs)


def within_one_level(ours, theirs):
    """On bytes, the peers round after each axis or in fixed point."""
    assert_within(1.01, ours, theirs)


def forward(shape, size, scale, *, dtype=np.float32, with_opencv=False, **options):
    job = Job(draw(shape, scale, dtype), size, **options)
    peers = {
        "JAX": lambda: [*jax_layouts(job)],
        "PyTorch": InTorch(lambda tensor: [*torch_layouts(job, tensor)]),
    }
    if with_opencv:  # area is its only method that antialiases
        peers["OpenCV"] = HostOnly(partial(opencv, job, "area" if job.shrinks else "linear"))
    as_ours = channels_last if job.channels_first else np.asarray
    return Contest(
        Jitted(job.ours(), [job.layout(job.images)], as_ours),
        peers,
        partial(agree_on_pixels, job) if job.method == "nearest" else AGREE,
        export_specs=["b, _, h, w" if job.channels_first else "b, h, w, _"],
        bandwidth_bound=True,
    )


def gradient(shape, size, scale):
    job = Job(draw(shape, scale), size)
    cotangent = draw(job.result_shape)
    return Contest(
        Jitted(partial(backward, job.ours()), [job.images, cotangent]),
        {
            "JAX": lambda: [*jax_layouts(job, cotangent)],
            "PyTorch": InTorch(lambda tensor: [*torch_layouts(job, tensor, cotangent)]),
        },
        AGREE,
        export_specs=["b, h, w, _", "b, ..."],
        bandwidth_bound=True,
    )


def as_opencv(shape, size, scale):
    job = Job(draw(shape, scale), size)
    ours = Jitted(job.ours(convention="opencv"), [job.images])
    return Contest(ours, {"OpenCV": HostOnly(partial(opencv, job, "linear"))})


def long_signal(scale):
    signal = draw((10_000,), scale)
    theirs = partial(jax.image.resize, shape=(7,), method="linear")
    ours = Jitted(partial(jaxdist.resize, shape=(7,)), [signal])
    return Contest(ours, {"JAX": lambda: Jitted(theirs, [signal])})


def very_long_signal(n_in, n_out, scale):
    """The peer is our own time for each sample at 2^18 samples, the longest with a whole table."""
    signal, short = draw((n_in,), scale), draw((2**18,))
    shrink = jax.jit(partial(jaxdist.resize, shape=(round(n_out * len(short) / n_in),)))
    copies = [jax.device_put(short) for _ in range(round(n_in / len(short)))]

    def by_pillow():
        from PIL import Image

        image = Image.fromarray(signal[None])
        run = partial(image.resize, (scale * n_out, 1), Image.Resampling.BILINEAR)
        return Plain(run, lambda result: np.asarray(result)[0])

    def in_pieces():
        return Plain(lambda: jax.block_until_ready([*map(shrink, copies)]), check=lambda *_: None)

    ours = Jitted(partial(jaxdist.resize, shape=(scale * n_out,)), [signal])
    return Contest(ours, {"Pillow": HostOnly(by_pillow), "pieces of 2^18": in_pieces})


def torch_byte_resizer(images, size, dtype="uint8"):
    """PyTorch resizes bytes only on a CPU. Elsewhere they have to pass through float32."""
    import torch

    resize = partial(torch.nn.functional.interpolate, size=size, mode="bilinear", antialias=True)
    if images.is_cpu:
        return resize
    if dtype == "uint8":
        return lambda x: resize(x.float()).round_().byte()
    return lambda x: resize(x.float())


def bytes_to_bytes(shape, size, scale):
    job = Job(draw(shape, scale, np.uint8), size)

    def by_torch(tensor):
        images = tensor(job.images).permute(0, 3, 1, 2)
        return Plain(partial(torch_byte_resizer(images, size), images), channels_last)

    def by_pillow():
        from PIL import Image

        images = [Image.fromarray(image) for image in job.images]
        return Plain(
            lambda: [x.resize(size[::-1], Image.Resampling.BILINEAR) for x in images], np.stack
        )

    peers = {
        "PyTorch": InTorch(by_torch),
        "Pillow": HostOnly(by_pillow),
        "OpenCV": HostOnly(
            partial(opencv, job, "area" if job.shrinks else "linear", within_one_level)
        ),
    }
    return Contest(
        Jitted(lambda x: job.ours(dtype=np.uint8)(x), [job.images]), peers, within_one_level
    )


def ordinary_workloads(count=20):
    """Yield seeded batches of up to 3 million values, which shrink up to 4× or grow up to 2×."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        channels = int(rng.choice([1, 3, 3, 3, 4, 16, 64]))
        longest = 1200 if channels <= 4 else 160
        height = rng.uniform(longest / 16, longest)
        old = np.array([height, height * rng.uniform(0.6, 1.6)])
        new = old * np.exp(rng.uniform(np.log(1 / 4), np.log(2)))
        most = int(3e6 / channels / max(old.prod(), new.prod()))
        shape = (int(rng.integers(1, np.clip(most, 1, 32) + 1)), *map(int, old), channels)
        size = tuple(map(int, new))
        label = f"{' × '.join(map(str, shape))} → {size[0]} × {size[1]}"
        build = partial(forward, shape, size, with_opencv=channels <= 4)  # the most for its area
        targets = {"OpenCV": 0.8} if channels <= 4 else {}
        yield Workload("resize, random ordinary sizes", label, build, targets, summarized=True)


def doubling(shape, scale):
    job = Job(draw(shape, scale), (2 * shape[1], 2 * shape[2]))
    peers = {"PyTorch": InTorch(lambda tensor: [*torch_layouts(job, tensor)])}
    return Contest(Jitted(job.ours(), [job.images]), peers, AGREE, bandwidth_bound=True)


def rows(group, build, targets, more=None):
    sizes = SIZES | (more or {})
    return [Workload(group, label, partial(build, *job), targets) for label, job in sizes.items()]


WORKLOADS = [
    *rows(
        "resize, linear",
        partial(forward, with_opencv=True),
        {"JAX": 7, "PyTorch": 2, "OpenCV": 1},
        MORE_CHANNELS,
    ),
    *rows("resize, gradient", gradient, {"JAX": 1.5, "PyTorch": 2}, MORE_CHANNELS),
    *rows("resize, nearest", partial(forward, method="nearest"), {"JAX|PyTorch": 1}),
    *rows("resize, cubic", partial(forward, method="cubic"), {"JAX|PyTorch": 1}),
    *rows("resize, uint8 to float32", partial(forward, dtype=np.uint8), {"JAX|PyTorch": 1}),
    *rows(
        "resize, NCHW",
        partial(forward, channels_first=True),
        {"JAX": 1, "PyTorch": 2},
        MORE_CHANNELS,
    ),
    *(
        Workload("resize, doubling feature maps", label, partial(doubling, shape), {"PyTorch": 1.2})
        for label, shape in FEATURE_MAPS.items()
    ),
    *rows("resize, without antialiasing", as_opencv, {"OpenCV": 1}),
    Workload("resize of a long signal", "10,000 → 7", long_signal, {}),
    *(
        Workload(
            "resize of a long signal",
            label,
            partial(very_long_signal, *sizes),
            {"pieces of 2^18": 0.5},
        )
        for label, sizes in LONG_SIGNALS.items()
    ),
    *(
        Workload(
            "resize, uint8 to uint8", label, partial(bytes_to_bytes, *job), {"PyTorch|Pillow": 1.5}
        )
        for label, job in SIZES.items()
        if job[0][3] == 3
    ),
    *ordinary_workloads(),
]
