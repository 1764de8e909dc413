"""Resizing, beside jax.image, PyTorch and OpenCV."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

import jaxdist
from benchmarks.workload import Contest, Jitted, Plain, Workload, close

SIZES = {  # (batch, height, width, channels), then the new height and width
    "1080p → 224²": ((1, 1080, 1920, 3), (224, 224)),
    "32 × 256² → 224²": ((32, 256, 256, 3), (224, 224)),
    "8 × 64² × 64 → 128²": ((8, 64, 64, 64), (128, 128)),
    "540p → 1080p": ((1, 540, 960, 3), (1080, 1920)),
    "4K → 1080p": ((1, 2160, 3840, 3), (1080, 1920)),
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


def torch_layouts(job, cotangent=None):
    import torch

    def resize(images, antialias):
        images = images if job.method == "nearest" else images.float()
        mode = TORCH_MODES[job.method]
        return torch.nn.functional.interpolate(images, job.size, mode=mode, antialias=antialias)

    def tensor(array, layout):
        return torch.from_numpy(array).permute(0, 3, 1, 2).contiguous(memory_format=layout)

    # Where an image grows, linear gives the same result without antialiasing, and sooner.
    antialias = job.method == "cubic" or (job.method == "linear" and job.shrinks)
    for layout in (torch.channels_last, torch.contiguous_format):
        images = tensor(job.images, layout)
        run = partial(resize, images, antialias)
        if cotangent is not None:
            result = resize(images.requires_grad_(), antialias)
            run = partial(
                torch.autograd.grad, result, images, tensor(cotangent, layout), retain_graph=True
            )
        yield Plain(run, lambda out: channels_last(out if cotangent is None else out[0]))


def opencv(job, method):
    """OpenCV's result is checked against our own with its convention."""
    import cv2

    flag = {"linear": cv2.INTER_LINEAR, "area": cv2.INTER_AREA}[method]
    expected = jaxdist.resize(job.images, job.result_shape, method, convention="opencv")
    return Plain(
        lambda: [cv2.resize(image, job.size[::-1], interpolation=flag) for image in job.images],
        np.stack,
        lambda _, theirs: AGREE(expected, theirs),
    )


def agree_on_pixels(job, ours, theirs):
    """Leave out the ties that a peer may round either way: those at a fractional scale."""
    rows, columns = (
        ((2 * np.arange(new) + 1) * old % (2 * new) != 0) | (old % new == 0)
        for old, new in zip(job.images.shape[1:3], job.size, strict=True)
    )
    ours, theirs = (np.asarray(result)[:, rows][:, :, columns] for result in (ours, theirs))
    np.testing.assert_array_equal(ours, theirs)


def forward(shape, size, scale, *, dtype=np.float32, with_opencv=False, **options):
    job = Job(draw(shape, scale, dtype), size, **options)
    peers = {"JAX": lambda: [*jax_layouts(job)], "PyTorch": lambda: [*torch_layouts(job)]}
    if with_opencv:  # area is its only method that antialiases
        peers["OpenCV"] = partial(opencv, job, "area" if job.shrinks else "linear")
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
            "PyTorch": lambda: [*torch_layouts(job, cotangent)],
        },
        AGREE,
        export_specs=["b, h, w, _", "b, ..."],
        bandwidth_bound=True,
    )


def as_opencv(shape, size, scale):
    job = Job(draw(shape, scale), size)
    ours = Jitted(job.ours(convention="opencv"), [job.images])
    return Contest(ours, {"OpenCV": partial(opencv, job, "linear")})


def long_signal(scale):
    signal = draw((10_000,), scale)
    theirs = partial(jax.image.resize, shape=(7,), method="linear")
    ours = Jitted(partial(jaxdist.resize, shape=(7,)), [signal])
    return Contest(ours, {"JAX": lambda: Jitted(theirs, [signal])})


def rows(group, build, targets):
    return [Workload(group, label, partial(build, *job), targets) for label, job in SIZES.items()]


WORKLOADS = [
    *rows("resize, linear", partial(forward, with_opencv=True), {"JAX": 7, "PyTorch": 1.5}),
    *rows("resize, gradient", gradient, {"JAX|PyTorch": 1.5}),
    *rows("resize, nearest", partial(forward, method="nearest"), {"JAX|PyTorch": 1}),
    *rows("resize, cubic", partial(forward, method="cubic"), {"JAX|PyTorch": 1}),
    *rows("resize, uint8 to float32", partial(forward, dtype=np.uint8), {"JAX|PyTorch": 1}),
    *rows("resize, NCHW", partial(forward, channels_first=True), {"JAX|PyTorch": 1}),
    *rows("resize, without antialiasing", as_opencv, {}),
    Workload("resize, long signal", "10,000 → 7", long_signal, {}),
]
