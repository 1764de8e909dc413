"""The lowering that calls the C++ kernel, which resizes two neighbouring axes in one sweep."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxdist import _native
from jaxdist._image.resize.band import Table, window
from jaxdist._image.resize.cpu import SHORTEST_VECTORISED
from jaxdist._image.resize.passes import Pass, Plan, with_sizes
from shape_poly import Dim

DTYPES = (np.float32, np.uint8)
FEWEST_LINES = 16  # along a single axis; fewer would not fill a vector, nor pay for the table
LARGEST_CACHED = 2**19  # values in one image of the result
NO_TABLE = Table(np.zeros((1, 0), np.int32), np.zeros((1, 0), np.float32))


def has_dtypes(source: np.dtype, target: np.dtype) -> bool:
    return source in DTYPES and target in DTYPES


def accepts_resample(x: Any, plan: Plan, transposed: bool) -> bool:
    passes = plan.passes(transposed)
    if not (x.size and has_dtypes(plan.source, plan.target)):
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
    for sweep in _sweeps([pass_.axis for pass_ in passes]):
        now = passes[sweep]
        across = max(now, key=lambda pass_: pass_.axis)
        channels = math.prod(x.shape[x.ndim + across.axis + 1 :])
        # With 3 or 4 float32 channels, the pass across skips unused pixels, so it goes first.
        skips = _share_read(across) < 1 / 2 and channels in (3, 4) and x.dtype == np.float32
        x = _sweep(
            x,
            {pass_.axis: pass_.size for pass_ in now},
            {pass_.axis: _table(pass_) for pass_ in now},
            now[-1].dtype,
            down_first=now[0] is not across and not skips,
            fixed_point=plan.fixed_point,
        )
    return x


def accepts_tables(x: Any, *_: Any, dtype: np.dtype, **__: Any) -> bool:
    return x.size > 0 and has_dtypes(x.dtype, dtype)


def by_tables(
    x: jax.Array,
    *arrays: jax.Array,
    axes: tuple[int, ...],
    sizes: tuple[Dim, ...],
    dtype: np.dtype,
    transposed: bool,
    fixed_point: bool,
) -> jax.Array:
    tables = list(map(Table, arrays[::2], arrays[1::2]))
    for sweep in _sweeps(axes):
        now = axes[sweep]
        x = _sweep(
            x,
            dict(zip(now, sizes[sweep], strict=True)),
            dict(zip(now, tables[sweep], strict=True)),
            dtype if fixed_point or sweep.stop == len(axes) else np.dtype(np.float32),
            down_first=now[0] != max(now),
            transposed=transposed,
            fixed_point=fixed_point,
        )
    return x


def _sweeps(axes: Sequence[int]) -> Iterator[slice]:
    """Group the passes along these axes: two in a row share a sweep if they are neighbours."""
    start = 0
    while start < len(axes):
        pairs = start + 1 < len(axes) and abs(axes[start] - axes[start + 1]) == 1
        stop = start + (2 if pairs else 1)
        yield slice(start, stop)
        start = stop


def _sweep(
    x: jax.Array, sizes: dict[int, Dim], tables: dict[int, Table], dtype: np.dtype, **flags: bool
) -> jax.Array:
    """Resize one axis, or two neighbouring ones, with `x` seen as a batch of images."""
    *down, across = sorted(sizes)
    shape, at = with_sizes(x.shape, sizes), x.ndim + across

    def as_images(shape: tuple[Dim, ...]) -> tuple[int, ...]:
        outer = (math.prod(shape[: at - 1]), shape[at - 1]) if down else (1, math.prod(shape[:at]))
        return (*outer, shape[at], math.prod(shape[at + 1 :]))

    arrays = []
    for first, weights in (tables[down[0]] if down else NO_TABLE, tables[across]):
        arrays += [first[None], weights.astype(np.float32)[None]]  # exact for fixed point
    images = x.reshape(as_images(x.shape))
    return call(images, arrays, as_images(shape), dtype, **flags).reshape(shape)


def _table(pass_: Pass) -> Table:
    band = pass_.matrix()
    return Table(band.first.astype(np.int32), band.weigh(window(band.first, band.width)))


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
