"""What a row of the table says about an op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


def normal(rng, shape):
    return rng.standard_normal(shape).astype(np.float32)


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape).astype(np.float32)


@dataclass(frozen=True)
class Arg:
    """An array argument. The variable `b` is the batch, and comes first where it occurs."""

    spec: str
    draw: Callable = normal  # (generator, shape) -> NumPy array
    differentiable: bool = True  # integer arrays never are
    shows_bad_rows: bool = True  # False where a bad row reads none of it, so adds no gradient


@dataclass(frozen=True)
class SizesOnly(Arg):
    """An argument of which the op reads the shape alone: an output size, a number of draws."""

    differentiable: bool = False


KEY = Arg("", lambda rng, shape: rng.integers(2**32, size=2, dtype=np.uint32))


@dataclass(frozen=True, eq=False)
class Op:
    """One way to call an op, as a function of arrays that returns one array, batch first."""

    name: str  # the public name that errors mention, then "/variant" if there are several rows
    fn: Callable
    args: Sequence[Arg]
    # Variables that may be 0.
    may_be_empty: Sequence[str] = ("b",)
    # (call, pattern): the call raises ValueError or TypeError that names the op and matches.
    bad_calls: Sequence[tuple[Callable[[], object], str]] = ()
    # Each writes a bad value into row 1 of the NumPy arguments, in place.
    bad_values: Sequence[Callable] = ()
    # False where an eager call marks a bad row as a traced one does, instead of raising.
    raises_eagerly: bool = True
    # Gives some elements a weight of zero and puts NaN, inf or a logit of -inf there, in place.
    mask: Callable | None = None
    # False where the derivative is a surrogate, so that finite differences do not apply.
    true_derivative: bool = True
    # False where a key gives other draws, of the same distribution, on another platform.
    same_draws_everywhere: bool = True
