"""Looks for sizes at which claims about floats hold. The solver knows nothing of rounding."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shape_poly._algebra.expression import (
    FLOAT_OPERATORS,
    OPERATORS,
    Claims,
    Sizes,
    evaluate,
    holds,
)

COUNT = 2**18  # sizes that are tried along each variable, in a cube, and at random

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    **{name: getattr(np, name) for name in FLOAT_OPERATORS if hasattr(np, name)},
    "max": np.maximum,
    "min": np.minimum,
    "and": lambda *claims: functools.reduce(np.logical_and, claims),
    "or": lambda *claims: functools.reduce(np.logical_or, claims),
    "not": np.logical_not,
    "over": lambda a, b: a / b,
    "power": np.float_power,
    "float": np.float64,
}


def search(claims: Claims, start: Sizes) -> Sizes | None:
    """Small sizes at which `claims` hold. Those without floats hold at `start`."""
    for points in _candidates(start):
        grid = dict(zip(start, points, strict=True))
        with np.errstate(all="ignore"):
            likely = points[:, evaluate(("and", *claims), grid, _ON_ARRAYS)]
        # NumPy's integers wrap around, so Python has the last word.
        for point in likely.T[np.argsort(likely.sum(0), kind="stable")[:64]]:
            sizes = dict(zip(start, point.tolist(), strict=True))
            if all(holds(claim, sizes) for claim in claims):
                return sizes
    return None


def _candidates(start: Sizes) -> Iterator[np.ndarray]:
    origin, count = np.array([*start.values()])[:, None], len(start)
    yield origin + np.indices([int(COUNT ** (1 / count))] * count).reshape(count, -1)
    for direction in np.eye(count, dtype=int) if count > 1 else ():
        yield origin + direction[:, None] * np.arange(COUNT)
    yield np.exp2(np.random.default_rng(0).uniform(0, 24, (count, COUNT))).astype(int)
