"""Random bits, which are those that the true shape would get."""

import math
from typing import Any

import jax

from shape_poly._masking.batch_sums import unless_inactive
from shape_poly._masking.interpreter import NoRuleError, Step, rule
from shape_poly._masking.padded import Padded
from shape_poly._masking.rules.layout import flatten, unflatten
from shape_poly._masking.sizes import TrueShape, buffer, buffers, varies


def _require_counters(keys: Padded, shape: TrueShape) -> None:
    """Partitionable threefry makes each element from its position in row-major order alone."""
    if varies(*keys.shape, *shape) and jax.random.key_impl(keys.array) != "threefry2x32":
        raise NoRuleError("its bits depend on the shape, except with the default threefry keys")
    if varies(*shape) and not jax.config.values["jax_threefry_partitionable"]:
        raise NoRuleError("its bits depend on the shape while `jax_threefry_partitionable` is off")


@rule("random_bits", "random_split", keeps=["bit_width", "num_streams"])
def _draw(step: Step, keys: Padded, *, shape: TrueShape) -> Any:
    _require_counters(keys, shape)
    if not varies(*shape[1:]) or 0 in shape:
        return step.bind(keys.array, shape=buffers(shape))
    flat = step.bind(keys.array, shape=(buffer(math.prod(shape)),))
    return jax.tree.map(lambda bits: unflatten(step.frame, bits, keys.ndim, shape), flat)


@rule("random_gamma", "random_poisson", keeps=["log_space", "dtype"])
def _draw_by_rejection(step: Step, keys: Padded, parameter: Padded) -> Any:
    """Each element loops until it is accepted, which junk might never be."""
    frame, shape = step.frame, parameter.shape[keys.ndim :]
    _require_counters(keys, shape)
    if not varies(*shape[1:]) or 0 in shape:
        return step.bind(keys.array, unless_inactive(frame, parameter.filled(1), 1))
    flat = flatten(frame, parameter.filled(1), keys.ndim, shape)
    return unflatten(
        frame, step.bind(keys.array, unless_inactive(frame, flat, 1)), keys.ndim, shape
    )


@rule("rng_uniform")
def _stateful_draw(step: Step, low: Padded, high: Padded, *, shape: TrueShape) -> Any:
    return step.bind(low.array, high.array, shape=step.buffer)
