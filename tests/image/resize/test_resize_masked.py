"""`resize` and `resized_crop` on padded images, against the same calls at the true sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shape_poly
from jaxdist import resize, resized_crop
from jaxdist._image.resize.conventions import CONVENTIONS
from tests.shapes.masking.support import assert_in_corner, assert_masks, poisoned

pytestmark = pytest.mark.sampled(3)

# Of the names that a convention gives to one rule, the last.
RULES = {
    (rule, library.when_growing.get(method)): (convention, method, antialias)
    for convention, library in CONVENTIONS.items()
    for antialias, rules in enumerate([library.plain, library.antialiased])
    for method, rule in rules.items()
}.values()


def assert_resizes(sizes, room, dtype=np.float32, tolerance=2e-5, **options):
    """Resize the last axes but one from the first half of each of `sizes` to the second."""
    rank, rng = len(room) // 2, np.random.default_rng(0)
    names = [f"n{i}" for i in range(2 * rank)]

    def run(image, like):
        def call(image):
            return resize(image, like.shape[:-1], axes=tuple(range(rank)), **options)

        if dtype != np.float32:
            return call(image)
        result, pullback = jax.vjp(call, image)
        return result, *pullback(like)

    specs = [", ".join([*part, "3"]) for part in (names[:rank], names[rank:])]
    masked = jax.jit(shape_poly.masked(run, *specs, constraints=[f"{n} >= 1" for n in names]))
    for true in sizes:
        args = [
            rng.uniform(0, 255, (*part, 3)).astype(dtype) for part in (true[:rank], true[rank:])
        ]
        buffers = [
            poisoned(rng, x, (*n, 3)) for x, n in zip(args, [room[:rank], room[rank:]], strict=True)
        ]
        actual = masked(*buffers, **dict(zip(names, true, strict=True)))
        assert_in_corner(actual, jax.jit(run)(*args), tolerance, str(true))


@pytest.mark.parametrize(("convention", "method", "antialias"), RULES)
def test_every_rule_shrinks_grows_and_keeps_an_axis(convention, method, antialias):
    # No output lies on a pixel's border, where a library's own rounding would decide.
    options = {"convention": convention, "method": method, "antialias": bool(antialias)}
    assert_resizes([(13, 5), (5, 13), (7, 7)], (16, 15), **options)


@pytest.mark.parametrize(("convention", "antialias"), [("jax", True), ("torch", True)])
def test_aligned_corners(convention, antialias):
    options = {"convention": convention, "antialias": antialias, "align_corners": True}
    assert_resizes([(13, 5), (1, 4), (6, 1)], (16, 15), **options)


def test_an_output_far_shorter_than_its_buffer_gets_all_its_taps():
    assert_resizes([(60, 5, 2, 7), (60, 9, 30, 3), (63, 4, 16, 4)], (64, 10, 32, 8))


def test_three_axes():
    assert_resizes([(5, 3, 6, 2, 7, 4)], (6, 5, 7, 4, 8, 6), method="cubic")


@pytest.mark.parametrize(
    "options",
    [{"convention": "pillow", "method": "cubic"}, {"method": "nearest"}],
    ids=["pillow", "nearest"],
)
def test_bytes(options):
    def run(image, like):
        return resize(image, like.shape, axes=(0, 1), dtype=np.uint8, **options)

    rng = np.random.default_rng(0)
    masked = shape_poly.masked(run, "h, w, 3", "p, q", constraints=[f"{n} >= 1" for n in "hwpq"])
    for h, w, p, q in [(13, 5, 4, 8), (5, 12, 10, 3)]:
        image, like = rng.integers(256, size=(h, w, 3), dtype=np.uint8), np.zeros((p, q), bool)
        buffers = poisoned(rng, image, (16, 14, 3)), np.zeros((11, 9), bool)
        assert_in_corner(masked(*buffers, h=h, w=w, p=p, q=q), run(image, like))


@pytest.mark.parametrize(("convention", "scale"), [("jax", 0.4), ("torch", 1.1), ("opencv", 1.5)])
def test_a_scale_factor(convention, scale):
    def run(x):
        return resize(x, scale=scale, axes=0, convention=convention)

    assert_masks(run, ["n, 2"], {"n": 24}, gradient=True, constraints=["n >= 1"])


def test_a_fixed_axis_beside_one_that_varies():
    def run(x):
        return resize(x.astype(jnp.bfloat16), (4, 9), dtype=np.float32, convention="torch")

    assert_masks(run, ["h, 6"], {"h": 12}, constraints=["h >= 1"])


@pytest.mark.parametrize("method", ["nearest", pytest.param("lanczos3", marks=pytest.mark.slow)])
def test_boxes_that_share_a_padded_image(method):
    def run(image, shifts):
        boxes = jnp.float32([[0.2, 0.3, 6.3, 5.1]]) + jnp.tanh(shifts) / 8
        return resized_crop(image, boxes, (3, 7), method)

    room, constraints = {"h": 9, "w": 10, "n": 5}, ["h >= 1", "w >= 1", "n >= 1"]
    assert_masks(run, ["h, w, 2", "n, 4"], room, trials=1, gradient=True, constraints=constraints)
