"""Float64 arithmetic inside a program, rounded after each step as Python's is.

Call all but `compute` and `constant` under `jax.enable_x64()`. XLA folds it away
where the sizes are constants.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from shape_poly._algebra import floats
from shape_poly._algebra.expression import MATH_FUNCTIONS, RELATIONS, Tree, evaluate, variables


def rounded(value: Any) -> Any:
    """`value`, such that no compiler can fuse or reorder the step before it with the next."""
    is_array = isinstance(value, jax.Array)
    return lax.select(value == value, value, value - value) if is_array else value


def multiply(a: Any, b: Any) -> Any:
    return rounded(a * b)


def divide(a: Any, b: Any) -> Any:
    """`a / b`, which XLA cannot turn into a product with the reciprocal of a constant."""
    if not (isinstance(a, jax.Array) or isinstance(b, jax.Array)):
        return a / b
    a, b = jax.numpy.broadcast_arrays(a, b)
    return rounded(lax.div(a, lax.select(a == b, a, b)))


def constant(values: np.ndarray) -> jax.Array:
    """Float64 values from three float32 parts, since a program's weights have 32 bits."""
    parts = []
    with np.errstate(all="ignore"):
        for _ in range(3):
            parts.append(values.astype(np.float32))
            values = np.where(np.isfinite(parts[-1]), values - parts[-1], 0)
    high, middle, low = map(jax.numpy.asarray, parts)
    with jax.enable_x64():
        return high.astype(float) + (middle.astype(float) + low.astype(float))


_OPERATORS: dict[str, Callable[..., Any]] = {
    "float": lambda x: x,
    "plus": lambda a, b: rounded(a + b),
    "times": multiply,
    "over": divide,
    "power": jax.numpy.power,
    "round": jax.numpy.rint,
    **{name: getattr(jax.numpy, name) for name in ("abs", "floor", "ceil", *MATH_FUNCTIONS)},
    **RELATIONS,
}


def compute(formula: Tree, value_of: Callable[[Tree], Any], dtype: Any) -> jax.Array:
    """A formula, or a comparison of two, as an array of `dtype`. `value_of` gives each leaf."""
    sides = formula[1:] if isinstance(formula, tuple) and formula[0] in RELATIONS else [formula]
    values = {leaf: value_of(leaf) for side in sides for leaf in floats.leaves(side)}

    def wide(part: Any) -> Any:
        if not variables(part):
            return np.float64(evaluate(part, {}))
        if part in values:
            return lax.convert_element_type(values[part], np.float64)
        return _OPERATORS[part[0]](*map(wide, part[1:]))

    with jax.enable_x64():
        result = wide(formula)
        is_integer = np.issubdtype(dtype, np.integer)  # A GPU's power may be an ulp off.
        return lax.convert_element_type(lax.round(result) if is_integer else result, dtype)
