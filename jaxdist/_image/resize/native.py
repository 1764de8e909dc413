"""The lowering that calls the C++ kernel, which resizes two neighbouring axes in one sweep."""

import math
from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._image.resize.cpu import SHORTEST_VECTORISED
from jaxdist._image.resize.passes import Pass, Plan, with_sizes
from jaxdist._image.resize.taps import window

DTYPES = (np.float32, np.uint8)
FEWEST_LINES = 16  # along a single axis; fewer would not fill a vector, nor pay for the table
LARGEST_CACHED = 2**19  # values in one image of the result
NO_TABLE = (np.zeros((1, 1, 0), np.int32), np.zeros((1, 1, 0), np.float32))


def accepts_resample(x: Any, plan: Plan, transposed: bool) -> bool:
    passes = plan.passes(transposed)
    if not (x.size and accepts_crop(source=plan.source, target=plan.target)):
        return False
    if not all(pass_.is_constant and not pass_.copies for pass_ in passes):
        return False
    inner = max(passes, key=lambda pass_: pass_.axis)
    if _share_read(inner) < 1 / 16:
        return False  # the kernel may sweep whole rows, where XLA's gather reads what it needs
    if plan.source == plan.target == np.float32 and _is_one_light_loop(x.shape, passes):
        return False
    return len(passes) > 1 or x.size >= FEWEST_LINES * passes[0].columns


def resample(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    passes = plan.passes(transposed)
    while passes:
        count = 2 if len(passes) > 1 and abs(passes[0].axis - passes[1].axis) == 1 else 1
        x, passes = _sweep(x, passes[:count]), passes[count:]
    return x


def accepts_crop(*_: Any, source: np.dtype, target: np.dtype, **__: Any) -> bool:
    return source in DTYPES and target in DTYPES


def crop(image: jax.Array, *tables: jax.Array, target: np.dtype, **_: Any) -> jax.Array:
    shape = (tables[0].shape[1], tables[2].shape[1], image.shape[2])
    return _crop(image, tables, shape, target, transposed=False)


def crop_transposed(
    cotangent: jax.Array, *tables: jax.Array, sizes: tuple[int, int], source: np.dtype, **_: Any
) -> jax.Array:
    shape = (*sizes, cotangent.shape[2])
    return _crop(cotangent, tables, shape, source, transposed=True)


def _crop(
    x: jax.Array, tables: Any, shape: tuple[int, ...], dtype: np.dtype, transposed: bool
) -> jax.Array:
    if len(tables) == 4:
        return call(x, tables, shape, dtype, down_first=True, transposed=transposed)
    result = jax.ShapeDtypeStruct(shape, dtype)
    return _native.call("crop", result, x, *tables, transposed=transposed)


def _sweep(x: jax.Array, passes: list[Pass]) -> jax.Array:
    """Run one pass, or two along neighbouring axes, on `x` seen as a batch of images."""
    *down, across = sorted(passes, key=lambda pass_: pass_.axis)
    shape = with_sizes(x.shape, {pass_.axis: pass_.size for pass_ in passes})
    channels = math.prod(x.shape[x.ndim + across.axis + 1 :])
    if down:
        images = x.reshape(-1, down[0].columns, across.columns, channels)
        height, tables = down[0].size, (*_table(down[0]), *_table(across))
    else:
        images = x.reshape(1, -1, across.columns, channels)
        height, tables = images.shape[1], (*NO_TABLE, *_table(across))
    # With 3 or 4 float32 channels, the pass across the width skips unused pixels: it goes first.
    skips = _share_read(across) < 1 / 2 and channels in (3, 4) and x.dtype == np.float32
    return call(
        images,
        tables,
        (len(images), height, across.size, channels),
        passes[-1].dtype,
        down_first=passes[0] is not across and not skips,
        fixed_point=across.plan.fixed_point,
    ).reshape(shape)


def _is_one_light_loop(shape: tuple[int, ...], passes: list[Pass]) -> bool:
    """Return whether XLA fuses the passes into one loop over vectors of channels, with few taps.

    That loop reads and writes at once, so it beats the kernel's two passes on a small feature map,
    unless that grows.
    """
    if len(passes) != 2 or abs(passes[0].axis - passes[1].axis) != 1:
        return False
    if not any(pass_.shrinks for pass_ in passes):
        return False
    channels = math.prod(shape[len(shape) + max(pass_.axis for pass_ in passes) + 1 :])
    values = channels * math.prod(pass_.size for pass_ in passes)
    is_small_feature_map = channels >= SHORTEST_VECTORISED and values <= LARGEST_CACHED
    return is_small_feature_map and all(map(_has_few_taps, passes))


def _has_few_taps(pass_: Pass) -> bool:
    """Return whether a pass is as light as linear interpolation that halves or doubles a size.

    It skips no input, reads each at most four times, and reads at most thrice the longer size.
    """
    width, longer = int(pass_.matrix().width), max(pass_.size, pass_.columns)
    reads = width * pass_.size
    return width <= 4 and pass_.columns <= reads <= min(4 * pass_.columns, 3 * longer)


def _share_read(pass_: Pass) -> float:
    """Return at most what share of its input a pass reads."""
    return 1 if pass_.transposed else min(int(pass_.taps.width) * pass_.size / pass_.columns, 1)


def _table(pass_: Pass) -> tuple[np.ndarray, np.ndarray]:
    first, width, weigh = pass_.matrix()
    weights = weigh(window(first, width))  # float32 holds fixed-point weights exactly
    return first.astype(np.int32)[None], weights.astype(np.float32)[None]


def call(
    images: jax.Array,
    tables: Any,
    shape: tuple[int, ...],
    dtype: np.dtype,
    *,
    down_first: bool,
    transposed: bool = False,
    fixed_point: bool = False,
) -> jax.Array:
    flags = {"down_first": down_first, "transposed": transposed, "fixed_point": fixed_point}
    return _native.call("resample", jax.ShapeDtypeStruct(shape, dtype), images, *tables, **flags)
