"""Each library's own resize of an (H, W, C) float32 array, and the options that it has."""

from importlib import import_module
from typing import NamedTuple

import jax
import numpy as np

import jaxdist


class Options(NamedTuple):
    convention: str
    method: str
    antialias: bool
    align_corners: bool = False

    def __str__(self):
        flags = ["antialias"] * self.antialias + ["align_corners"] * self.align_corners
        return "-".join([self.convention, self.method, *flags])


def _each(convention, methods, antialias, align_corners=False):
    return [Options(convention, method, antialias, align_corners) for method in methods.split()]


OFFERED = [
    *_each("jax", "linear cubic cubic-pytorch lanczos3 lanczos5", False),
    *_each("jax", "linear cubic cubic-pytorch lanczos3 lanczos5 area", True),
    *_each("torch", "nearest nearest-exact linear cubic area", False),
    *_each("torch", "linear cubic lanczos3", True),
    *_each("torch", "linear cubic", False, align_corners=True),
    *_each("torch", "linear cubic", True, align_corners=True),
    *_each("pillow", "nearest linear cubic lanczos3 area", True),
    *_each("opencv", "nearest linear cubic lanczos4 area", False),
    *_each("tensorflow", "nearest linear cubic lanczos3 lanczos5 area", False),
    *_each("tensorflow", "linear cubic lanczos3 lanczos5", True),
]
SCALED = [options for options in OFFERED if options.convention in ("torch", "opencv")]
NAMES = {"linear": "bilinear", "cubic": "bicubic"}


def our_resize(image, size, options):
    return jaxdist.resize(image, size, axes=(0, 1), **options._asdict())


def their_resize(image, size, options):
    return np.asarray(LIBRARIES[options.convention](image, size, options))


def their_scaled(image, scale, options):
    """Return what PyTorch or OpenCV gives for a pair of factors."""
    if options.convention == "torch":
        return np.asarray(_torch(image, None, options, scale_factor=scale))
    return _opencv(image, None, options, fy=scale[0], fx=scale[1])


def torch_gradient(image, cotangent, options):
    torch = import_module("torch")
    image = torch.tensor(image, requires_grad=True)
    _torch(image, cotangent.shape[:2], options).backward(torch.tensor(cotangent))
    return image.grad.numpy()


def _jax(image, size, options):
    shape = (*size, image.shape[2])
    return jax.image.resize(image, shape, options.method, options.antialias)


def _torch(image, size, options, **factor):
    torch = import_module("torch")
    return torch.nn.functional.interpolate(
        torch.as_tensor(image).permute(2, 0, 1)[None],
        size,
        mode={**NAMES, "lanczos3": "lanczos"}.get(options.method, options.method),
        antialias=options.antialias,
        align_corners=options.align_corners or None,
        **factor,
    )[0].permute(1, 2, 0)


def _pillow(image, size, options):
    pillow = import_module("PIL.Image")
    name = {**NAMES, "lanczos3": "lanczos", "area": "box"}.get(options.method, options.method)
    planes = [pillow.fromarray(plane) for plane in image.transpose(2, 0, 1)]
    return np.dstack([p.resize(size[::-1], pillow.Resampling[name.upper()]) for p in planes])


def _opencv(image, size, options, **factors):
    cv2 = import_module("cv2")
    flag = getattr(cv2, f"INTER_{options.method.upper()}")
    return np.atleast_3d(cv2.resize(image, size and size[::-1], interpolation=flag, **factors))


def _tensorflow(image, size, options):
    method = NAMES.get(options.method, options.method)
    return import_module("tensorflow").image.resize(
        image, size, method, antialias=options.antialias
    )


LIBRARIES = {
    "jax": _jax,
    "torch": _torch,
    "pillow": _pillow,
    "opencv": _opencv,
    "tensorflow": _tensorflow,
}
