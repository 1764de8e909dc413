"""From the options of `resize` to a plan: which axes, by which rule, and in which order."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from jaxdist._core.dtypes import is_floating
from jaxdist._image.resize import coordinates, primitives
from jaxdist._image.resize.band import Axis, Rule
from jaxdist._image.resize.casts import cast, sum_dtype
from jaxdist._image.resize.conventions import CONVENTIONS
from jaxdist._image.resize.conventions.common import COPYING_METHODS
from jaxdist._image.resize.passes import Plan, fit, with_sizes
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
        axes = _axes(x, shape, factors, rule, options)
        plan = Plan(axes, rule, x.dtype, options.dtype, options.precision)
        is_bytes = x.dtype == options.dtype == np.uint8 and method not in COPYING_METHODS
        if is_bytes and library.fixed_point_order:
            return _run_in_fixed_point(x, shape, plan, library.fixed_point_order)
        # Axes shrink before any grows, so no intermediate is larger than both ends. A pass along
        # an outer axis moves whole rows, which is cheap, so it gets the larger array.
        ordered = [a for a in axes if a.shrinks] + [a for a in reversed(axes) if not a.shrinks]
        return _run(x, shape, plan._replace(axes=tuple(ordered)))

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


def _axes(
    x: jax.Array,
    new: Sequence[Dim],
    factors: Sequence[float] | None,
    rule: Rule,
    options: Options,
) -> tuple[Axis, ...]:
    library, dtype = CONVENTIONS[options.convention], sum_dtype(x.dtype, options.dtype)
    old, positions = x.shape, range(-x.ndim, 0)
    if factors and not options.align_corners and rule not in library.ignores_factor:
        optional = rule in library.skips_same_size
        axes = [_by_factor(i, old[i], new[i], dtype, factors[i], optional) for i in positions]
    else:
        corners = library.antialiased_corners if options.antialias else coordinates.corners
        placement = corners if options.align_corners else coordinates.half_pixel
        axes = [_to_size(i, old[i], new[i], dtype, placement) for i in positions]
    return tuple(itertools.chain(*axes))


def _to_size(
    position: int, old: Dim, new: Dim, dtype: np.dtype, placement: coordinates.Placement
) -> list[Axis]:
    """Return the stages of one axis. Symbolic sizes may need one to shrink and one to grow."""
    if symbolic_equal_dim(old, new):
        return []
    n_in, n_out = max_dim(old, 1), max_dim(new, 1)  # a symbolic size may be 0
    line, least, stages = placement(n_in, n_out), n_in, []
    optional = not isinstance(n_in * n_out, int)
    if not decide(n_in, "<=", n_out):
        least = min_dim(n_in, n_out)
        stages.append(Axis(n_in, least, True, line, dtype, position, optional=optional))
    if not decide(n_in, ">=", n_out):
        stages.append(Axis(least, n_out, False, line, dtype, position, optional=optional))
    return stages


def _by_factor(
    position: int, old: Dim, new: Dim, dtype: np.dtype, factor: float, optional: bool
) -> list[Axis]:
    """Return the stage of one axis. If it is `optional`, there is none where the size stays."""
    if factor == 1 or (optional and symbolic_equal_dim(old, new)):
        return []
    n_in, n_out = max_dim(old, 1), max_dim(new, 1)
    optional = optional and not isinstance(n_in * n_out, int)
    line = coordinates.scaled(factor)
    return [Axis(n_in, n_out, factor < 1, line, dtype, position, factor, optional)]


def _run_in_fixed_point(
    x: jax.Array, shape: Sequence[Dim], plan: Plan, order: Callable[[Sequence[Dim]], Dim]
) -> jax.Array:
    plan = plan._replace(fixed_point=True)
    inner_first = plan._replace(axes=tuple(sorted(plan.axes, key=lambda axis: -axis.position)))
    losses = [x.shape[i] - shape[i] for i in sorted({axis.position for axis in plan.axes})]
    return _if_positive(
        order(losses), partial(_run, x, shape, plan), partial(_run, x, shape, inner_first)
    )


def _run(x: jax.Array, shape: Sequence[Dim], plan: Plan) -> jax.Array:
    if not plan.axes:
        return cast(fit(x, shape), plan.target)
    filled = with_sizes(x.shape, {axis.position: axis.n_in for axis in reversed(plan.axes)})
    x = x if is_floating(plan.target) else lax.stop_gradient(x)
    return fit(primitives.resample(fit(x, filled), plan=plan), shape)
