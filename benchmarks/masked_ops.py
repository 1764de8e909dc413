"""Each op under `shape_poly.masked`, beside `jax.jit` of it on arrays that fill the bucket."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
import shape_poly
from benchmarks.workload import FULL_BUCKET, Contest, Jitted, Workload, close
from jaxdist import Categorical

FILLED = 0.92  # the true share of each axis that varies
KEY = np.array([0, 1], np.uint32)


def normal(rng, shape):
    return rng.standard_normal(shape, np.float32)


def between(low, high, dtype=np.float32):
    return lambda rng, shape: rng.uniform(low, high, shape).astype(dtype)


def boxes(room, side):
    def draw(rng, shape):
        corners = rng.uniform(0, room - side, (shape[0], 2))
        sides = rng.uniform(side / 4, side, (shape[0], 2))
        return np.hstack([corners, corners + sides]).astype(np.float32)

    return draw


def rotations(rng, shape):
    angle = rng.uniform(-0.5, 0.5, shape[0])
    cos, sin = np.cos(angle), np.sin(angle)
    theta = np.moveaxis([[cos, -sin, 0 * sin], [sin, cos, 0 * sin]], -1, 0)
    return np.array(jaxdist.affine_grid(theta, shape[1:3]))


class Row(NamedTuple):
    label: str
    fn: Callable[..., Any]
    args: Sequence[tuple[str, Callable[..., np.ndarray]]]  # a spec, and how to draw the array
    bucket: Mapping[str, int]
    check: Callable[[Any, Any], None] = close(1e-4)


def shape_at(spec, sizes):
    return tuple(int(sizes.get(name.strip(), name)) for name in spec.split(","))


def corner(array, shape):
    return array[tuple(map(slice, shape))]


def contest(row, scale):
    sizes = {name: int(FILLED * length) for name, length in row.bucket.items()}
    rng, specs = np.random.default_rng(0), [spec for spec, _ in row.args]
    full = [draw(rng, shape_at(spec, row.bucket)) for spec, draw in row.args]
    true = [corner(x, shape_at(spec, sizes)) for x, spec in zip(full, specs, strict=True)]
    padded = [np.full_like(x, np.nan if x.dtype.kind == "f" else 127) for x in full]
    for buffer, x in zip(padded, true, strict=True):
        corner(buffer, x.shape)[...] = x
    masked = shape_poly.masked(row.fn, *specs, constraints=[f"{name} >= 1" for name in sizes])

    def agrees_at_true_sizes(ours, _):
        expected = jax.jit(row.fn)(*true)
        row.check(jax.tree.map(lambda x, like: corner(x, like.shape), ours, expected), expected)

    traced = {name: np.int32(size) for name, size in sizes.items()}
    return Contest(
        Jitted(lambda args, sizes: masked(*args, **sizes), [padded, traced]),
        {FULL_BUCKET: lambda: Jitted(row.fn, full)},
        agrees_at_true_sizes,
    )


def with_gradients(fn, *positions):
    """Return a function that gives a loss on `fn`'s result, and its gradients."""
    return jax.value_and_grad(lambda *args: jnp.square(fn(*args)).mean(), positions)


def pulled_back(fn):
    """Return a function of an image and a cotangent, which also tells `fn` the result's size."""

    def gradient(image, cotangent):
        return jax.vjp(lambda image: fn(image, cotangent), image)[1](cotangent)[0]

    return gradient


def to_224(images, *_):
    return jaxdist.resize(images, (224, 224), axes=(1, 2))


def to_size_of(images, like):
    return jaxdist.resize(images, like.shape[1:3], axes=(1, 2))


def pool(image, boxes, index):
    return jaxdist.roi_align(image, boxes, (7, 7), batch_index=index, sampling_ratio=2)


def conv(x, kernel):
    return jaxdist.conv(x, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def truncated(logits):
    return Categorical(logits=logits).truncate(top_k=50, top_p=0.9).logits


def same_entries(ours, theirs):
    np.testing.assert_array_equal(np.isfinite(ours), np.isfinite(theirs))
    close(1e-4)(*(np.nan_to_num(x, neginf=0) for x in (ours, theirs)))


IMAGES, PICTURES = ("b, h, w, 3", normal), {"b": 16, "h": 384, "w": 512}
TARGET, TARGETS = ("b, p, q, 3", normal), PICTURES | {"p": 256, "q": 256}
WARPED, WARPS = [IMAGES, ("b, h, w, 2", rotations)], {"b": 16, "h": 256, "w": 256}
POOLED = [("2, h, w, 256", normal), ("n, 4", boxes(44, 24)), ("n", between(0, 2, np.int32))]
LOGITS, LABELS, TOKENS = ("t, 32000", normal), ("t", between(0, 32000, np.int32)), {"t": 256}
NORMALIZATIONS = [
    jaxdist.subtractive_normalization,
    jaxdist.divisive_normalization,
    jaxdist.contrastive_normalization,
]

ROWS = [
    Row("resize, 16 × 384 × 512 → 224²", to_224, [IMAGES], PICTURES),
    Row(
        "resize, its gradient", pulled_back(to_224), [IMAGES, ("b, 224, 224, 3", normal)], PICTURES
    ),
    Row("resize, to a size that varies", to_size_of, [IMAGES, TARGET], TARGETS),
    Row("resize, the gradient of that", pulled_back(to_size_of), [IMAGES, TARGET], TARGETS),
    Row(
        "resize, growing 16 × 128² → 384²",
        to_size_of,
        [IMAGES, TARGET],
        {"b": 16, "h": 128, "w": 128, "p": 384, "q": 384},
    ),
    Row(
        "resized_crop, 16 × 384 × 512 → 224²",
        partial(jaxdist.resized_crop, shape=(224, 224)),
        [IMAGES, ("b, 4", boxes(350, 340))],
        PICTURES,
    ),
    Row("grid_sample, 16 × 256² × 3", jaxdist.grid_sample, WARPED, WARPS),
    Row("grid_sample, with gradients", with_gradients(jaxdist.grid_sample, 0, 1), WARPED, WARPS),
    Row("roi_align, 512 boxes", pool, POOLED, {"h": 48, "w": 64, "n": 512}),
    Row(
        "roi_align, with its gradient",
        with_gradients(pool, 0),
        POOLED,
        {"h": 48, "w": 64, "n": 512},
    ),
    *(Row(f"{fn.__name__}, 16 × 256² × 3", fn, [IMAGES], WARPS) for fn in NORMALIZATIONS),
    Row(
        "multinomial, 16 draws from 256 × 32,000",
        lambda weights: jaxdist.multinomial(KEY, weights, 16),
        [("t, 32000", between(0, 1))],
        TOKENS,
    ),
    Row(
        "Categorical.log_prob, 256 × 32,000",
        lambda z, y: Categorical(logits=z).log_prob(y),
        [LOGITS, LABELS],
        TOKENS,
    ),
    Row("Categorical.entropy", lambda z: Categorical(logits=z).entropy(), [LOGITS], TOKENS),
    Row("Categorical.truncate", truncated, [LOGITS], TOKENS, same_entries),
    Row("Categorical.sample", lambda z: Categorical(logits=z).sample(KEY), [LOGITS], TOKENS),
    Row(
        "linear_cross_entropy with gradients, 512 × 256 × 32,000",
        with_gradients(jaxdist.linear_cross_entropy, 0, 1),
        [("t, 256", normal), ("256, 32000", between(-0.1, 0.1)), LABELS],
        {"t": 512},
    ),
    Row(
        "average, 1,024 × 4,096",
        lambda a, weights: jaxdist.average(a, 1, weights),
        [("b, t", normal), ("b, t", between(0, 1))],
        {"b": 1024, "t": 4096},
    ),
    Row(
        "floor_divide, 1,024 × 4,096",
        jaxdist.floor_divide,
        [("b, t", between(-99, 99)), ("b, t", between(1, 9))],
        {"b": 1024, "t": 4096},
    ),
    Row(
        "conv, 8 × 128² × 32, stride 2",
        conv,
        [("b, h, w, 32", normal), ("3, 3, 32, 64", normal)],
        {"b": 8, "h": 128, "w": 128},
    ),
]

WORKLOADS = [
    Workload(
        "Sizes that change: ops",
        row.label,
        partial(contest, row),
        {FULL_BUCKET: 0.5},
        grows=False,
        memory_peers=[FULL_BUCKET],
    )
    for row in ROWS
]
