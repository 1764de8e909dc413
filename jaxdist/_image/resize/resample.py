"""Resizing as a linear JAX primitive, and the order of its steps.

JAX would transpose the gathers into scatters, which XLA runs an element at a time. The transpose
of a banded matrix is banded too, so here the gradient is the same kind of program as the value.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxdist._core.dtypes import is_floating
from jaxdist._core.lowering import LinearOp, Lowerings, Native
from jaxdist._image.resize import coordinates, cpu, default, native, padded, tpu
from jaxdist._image.resize.casts import cast
from jaxdist._image.resize.conventions import CONVENTIONS, COPYING_METHODS
from jaxdist._image.resize.passes import Plan, Step, fit, with_sizes
from jaxdist._image.resize.taps import Rule
from shape_poly import Dim, decide, dimension_as_value, symbolic_equal_dim


class Options(NamedTuple):
    """The checked arguments of `resize`."""

    method: str
    antialias: bool
    align_corners: bool
    convention: str
    precision: Any
    dtype: np.dtype


def resample(
    x: jax.Array, shape: Sequence[Dim], factors: Sequence[float] | None, options: Options
) -> jax.Array:
    """Return `x` resized to `shape`, which `factors` gave if there are any."""
    library, method = CONVENTIONS[options.convention], options.method
    changes = [new - old for old, new in zip(x.shape, shape, strict=True)]

    def by_rule(rule: Rule) -> jax.Array:
        steps = _steps(x.shape, shape, factors, rule, options)
        plan = Plan(steps, rule, x.dtype, options.dtype, options.precision)
        is_bytes = x.dtype == options.dtype == np.uint8 and method not in COPYING_METHODS
        if is_bytes and options.convention == "pillow":
            return _run_as_pillow(x, shape, plan._replace(fixed_point=True))
        # Axes shrink before any grows, so no intermediate is larger than both ends. A step along
        # an outer axis moves whole rows, which is cheap, so it gets the larger array.
        ordered = [s for s in steps if s.shrinks] + [s for s in reversed(steps) if not s.shrinks]
        return _run(x, shape, plan._replace(steps=tuple(ordered)))

    def run() -> jax.Array:
        usual = partial(by_rule, library.rule(method, options.antialias))
        if method not in library.when_growing:
            return usual()
        growth = int(max(factors) > 1) if factors else sum(max_dim(change, 0) for change in changes)
        return _if_positive(growth, partial(by_rule, library.when_growing[method]), usual)

    if factors and library.skips_same_shape:
        moved = sum(c if f > 1 else -c for c, f in zip(changes, factors, strict=True))
        return _if_positive(moved, run, lambda: cast(fit(x, shape), options.dtype))
    return run()


def _if_positive(size: Dim, then: Callable, otherwise: Callable) -> jax.Array:
    if jax.export.is_symbolic_dim(size):
        return lax.cond(dimension_as_value(size) > 0, then, otherwise)
    return then() if size > 0 else otherwise()


def _steps(
    old: Sequence[Dim],
    new: Sequence[Dim],
    factors: Sequence[float] | None,
    rule: Rule,
    options: Options,
) -> tuple[Step, ...]:
    library, axes = CONVENTIONS[options.convention], range(-len(old), 0)
    if factors and not options.align_corners and rule not in library.ignores_factor:
        optional = rule in library.skips_same_size
        steps = [_steps_by_factor(i, old[i], new[i], factors[i], optional) for i in axes]
    else:
        corners = library.antialiased_corners if options.antialias else coordinates.corners
        placement = corners if options.align_corners else coordinates.half_pixel
        steps = [_steps_to_size(i, old[i], new[i], placement) for i in axes]
    return tuple(itertools.chain(*steps))


def _steps_to_size(axis: int, old: Dim, new: Dim, placement: coordinates.Placement) -> list[Step]:
    """Return the steps for one axis. Symbolic sizes may need one to shrink and one to grow."""
    if symbolic_equal_dim(old, new):
        return []
    n_in, n_out = max_dim(old, 1), max_dim(new, 1)  # a symbolic size may be 0
    line, least, steps = placement(n_in, n_out), n_in, []
    optional = not isinstance(n_in * n_out, int)
    if not decide(n_in, "<=", n_out):
        least = min_dim(n_in, n_out)
        steps.append(Step(axis, n_in, least, True, line, optional=optional))
    if not decide(n_in, ">=", n_out):
        steps.append(Step(axis, least, n_out, False, line, optional=optional))
    return steps


def _steps_by_factor(axis: int, old: Dim, new: Dim, factor: float, optional: bool) -> list[Step]:
    """Return the step for one axis. If it is `optional`, there is none where the size stays."""
    if factor == 1 or (optional and symbolic_equal_dim(old, new)):
        return []
    n_in, n_out = max_dim(old, 1), max_dim(new, 1)
    optional = optional and not isinstance(n_in * n_out, int)
    return [Step(axis, n_in, n_out, factor < 1, coordinates.scaled(factor), factor, optional)]


def _run_as_pillow(x: jax.Array, shape: Sequence[Dim], plan: Plan) -> jax.Array:
    """Take the axes in Pillow 13's order, which decides the rounding.

    It starts with the width, unless the height loses more than twice as many pixels.
    """
    last_first = plan._replace(steps=tuple(sorted(plan.steps, key=lambda step: -step.axis)))
    losses = [x.shape[axis] - shape[axis] for axis in sorted({step.axis for step in plan.steps})]
    excess = losses[0] - 2 * max_dim(losses[1], 0) if len(losses) == 2 else 0
    return _if_positive(excess, partial(_run, x, shape, plan), partial(_run, x, shape, last_first))


def _run(x: jax.Array, shape: Sequence[Dim], plan: Plan) -> jax.Array:
    if not plan.steps:
        return cast(fit(x, shape), plan.target)
    filled = with_sizes(x.shape, {step.axis: step.n_in for step in reversed(plan.steps)})
    x = x if is_floating(plan.target) else lax.stop_gradient(x)
    return fit(_resample(fit(x, filled), plan=plan), shape)


def _shape_rule(x: jax.Array, plan: Plan, transposed: bool) -> jax.Array:
    if transposed:
        sizes, dtype = {step.axis: step.n_in for step in reversed(plan.steps)}, plan.source
    else:
        sizes, dtype = {step.axis: step.n_out for step in plan.steps}, plan.target
    return jnp.zeros_like(x, dtype, with_sizes(x.shape, sizes))


def _lowerings(transposed: bool) -> Lowerings:
    return Lowerings(
        partial(default.resample, transposed=transposed),
        cpu=partial(cpu.resample, transposed=transposed),
        tpu=partial(tpu.resample, transposed=transposed),
        native=Native(
            partial(native.resample, transposed=transposed),
            partial(native.accepts_resample, transposed=transposed),
        ),
        shape_rule=partial(_shape_rule, transposed=transposed),
    )


_resample = LinearOp("resample", _lowerings(False), _lowerings(True), takes_batch=True)
_resample.when_padded(partial(padded.resample, transposed=False))
_resample.transpose.when_padded(partial(padded.resample, transposed=True))
