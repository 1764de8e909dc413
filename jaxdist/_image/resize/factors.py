"""Scale factors: checking them, and the sizes that they give."""

import math
import numbers
from typing import Any

import jax
import numpy as np

from jaxdist._core import checks
from jaxdist._image.resize.coordinates import LONGEST_AXIS
from shape_poly import Dim
from shape_poly._algebra import floats
from shape_poly._algebra.expression import evaluate


def as_factors(scale: Any, axes: tuple[int, ...]) -> tuple[float, ...]:
    """Return one factor for each of `axes`."""
    given = checks.as_tuple("resize", "scale", scale)
    factors = tuple(map(_as_factor, given))
    if np.ndim(scale) == 0:
        return factors * len(axes)
    if len(factors) != len(axes):
        raise ValueError(
            f"resize: `scale` is {factors}, but the axes to resize are {axes}. "
            "Give one number, or one for each of `axes`."
        )
    return factors


def scaled_size(size: Dim, factor: float, to_nearest: bool) -> Dim:
    """Return `size * factor` rounded down, or to the nearest integer and at a tie the even one."""
    product = size * factor
    if not isinstance(product, jax.Array):  # as it is under plain `jax.export`
        return round(product) if to_nearest else math.floor(product)
    ratio = floats.ratio(("times", "size", floats.constant(factor)), lambda _: True)
    assert ratio is not None
    if not ratio.rounds_as_the_float("round" if to_nearest else "floor"):
        raise ValueError(
            f"resize: `scale` is {factor}, and plain `jax.export` cannot round its product with "
            f"the size {size} as Python does. Use `shape_poly.export_program`, or pass `shape`."
        )
    p, q = (evaluate(part, {"size": 1}) for part in ratio[:2])
    if to_nearest and q > 1:  # the two terms count the odd and the even integers passed
        return _floor(size, 2 * p, q, 4 * q) + _floor(size, 2 * p, 3 * q - 1, 4 * q)
    return _floor(size, p, 0, q)


def _floor(size: Dim, times: int, plus: int, over: int) -> Dim:
    """Return `(size * times + plus) // over`, in steps that fit a program's 32-bit sizes."""
    if times < 8 or over == 1:
        return (size * times + plus) // over
    return size // over * times + (size % over * times + plus) // over


def _as_factor(value: Any) -> float:
    checks.require_static("resize", "scale", value)
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, numbers.Real):
        raise TypeError(f"resize: `scale` holds {checks.describe(value)}. Pass positive numbers.")
    if not 0 < float(number) <= LONGEST_AXIS:
        raise ValueError(
            f"resize: `scale` holds {number}. Pass a number above 0 and at most {LONGEST_AXIS}."
        )
    return float(number)
