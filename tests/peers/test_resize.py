"""Resize beside the real libraries. With `pytest -s`, each test prints its largest difference."""

from functools import cache, partial

import jax
import numpy as np
import pytest
import skimage

import jaxdist
from tests.image.resize.resize_libraries import (
    OFFERED,
    SCALED,
    Options,
    our_resize,
    their_resize,
    their_scaled,
    torch_gradient,
)

each_option = pytest.mark.parametrize("options", OFFERED, ids=str)


@cache
def photograph(name):
    return skimage.img_as_float32(getattr(skimage.data, name)())


def random_jobs(options):
    """Yield noise and a size for it: single pixels and primes first, then any."""
    rng = np.random.default_rng(OFFERED.index(options))
    for *old, height, width in [(1, 13, 7, 5), (31, 1, 1, 3), *rng.integers(2, 128, (2, 4))]:
        yield rng.random((*old, 3), np.float32), (int(height), int(width))


def check(label, options, jobs, tolerance):
    worst = max(
        np.abs(our_resize(image, size, options) - their_resize(image, size, options)).max()
        for image, size in jobs
    )
    print(f"\n{label} {options} {worst:.1e}")
    assert worst <= (0 if options.method.startswith("nearest") else tolerance)


@each_option
def test_small_sizes(options):
    cat = photograph("chelsea")
    jobs = [(cat, (224, 224)), (cat[:97, :150], (211, 101)), *random_jobs(options)]
    check("small", options, jobs, 1e-4)


@each_option
def test_4k(options):
    large = np.tile(photograph("astronaut")[..., :1], (5, 8, 1))[:2160, :3840]
    jobs = [(large, (1031, 1777)), (large[:719, :1283], (2160, 3840))]
    check("4K", options, jobs, 1e-3)


@pytest.mark.parametrize("options", [o for o in OFFERED if o.convention == "torch"], ids=str)
def test_gradients_match_torch(options):
    for image, size in random_jobs(options):
        cotangent = np.random.default_rng(0).random((*size, 3), np.float32)
        _, pull_back = jax.vjp(partial(our_resize, size=size, options=options), image)
        expected = torch_gradient(image, cotangent, options)
        np.testing.assert_allclose(pull_back(cotangent)[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", SCALED, ids=str)
def test_factors(options):
    rng = np.random.default_rng(SCALED.index(options))
    for scale in [
        (0.5, 0.5),
        (1.5, 2.0),
        (1.001, 0.999),
        *np.exp(rng.uniform(-1.5, 1.2, (3, 2))).tolist(),
    ]:
        image = rng.random((*rng.integers(10, 60, 2), 3), np.float32)
        ours = jaxdist.resize(image, scale=scale, axes=(0, 1), **options._asdict())
        np.testing.assert_allclose(ours, their_scaled(image, tuple(scale), options), atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        Options("torch", "linear", True),
        Options("torch", "cubic", True),
        Options("opencv", "linear", False),
    ],
    ids=str,
)
def test_crops_match_the_resized_slice(options):
    rng, cat = np.random.default_rng(0), photograph("chelsea")
    for _ in range(20):
        (x0, x1), (y0, y1) = (np.sort(rng.choice(n + 40, 2, replace=False)) for n in (451, 300))
        x0, y0 = min(x0, 450), min(y0, 299)
        ours = jaxdist.resized_crop(
            cat, [x0, y0, x1, y1], (64, 48), options.method, antialias=options.antialias
        )
        np.testing.assert_allclose(
            ours, their_resize(cat[y0:y1, x0:x1], (64, 48), options), atol=1e-4
        )
