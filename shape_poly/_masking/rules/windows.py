"""Convolutions and poolings. Their padding may depend on the sizes, as that of "SAME" does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.extend import source_info_util

from shape_poly._masking.buffers import Offset, fit, highest, lowest, replaced, window
from shape_poly._masking.interpreter import NoRuleError, Step, rule
from shape_poly._masking.padded import Frame, Padded
from shape_poly._masking.rules.layout import dilate
from shape_poly._masking.rules.reductions import identity, require_identity
from shape_poly._masking.sizes import Extent, Size, buffer, buffers, varies
from shape_poly._tracing.dims import Dim


class _Sweep(NamedTuple):
    """How a window moves along one axis of the operand."""

    axis: int
    low: Extent
    positions: Extent
    size: Extent
    stride: Extent
    spacing: Extent  # between its taps
    dilation: Any  # of the operand; an int, except in the gradient of a global pooling

    def reach(self, count: Dim) -> Dim:
        """The length of the padded operand that gives so many positions."""
        return (count - 1) * self.stride + (buffer(self.size) - 1) * self.spacing + 1


class _Aligned(NamedTuple):
    array: Any
    padding: tuple[tuple[Dim, Dim], ...]
    dilation: tuple[int, ...]


def _align(frame: Frame, array: Any, value: Any, sweeps: Sequence[_Sweep]) -> _Aligned:
    """An operand whose junk is `value`, and a fixed padding that give enough positions."""
    padding, dilation = [], []
    starts: list[int | Offset] = [0] * array.ndim
    lengths = {}
    for sweep in sweeps:
        reach = sweep.reach(max_dim(buffer(sweep.positions), 1))
        if isinstance(sweep.low, Size) or sweep.low < 0:  # A CPU misreads negative padding.
            array = dilate(frame, array, sweep.axis, sweep.dilation, value)
            starts[sweep.axis], lengths[sweep.axis] = frame.offset(-sweep.low), reach
            padding.append((0, 0))
            dilation.append(1)
        else:
            length = max_dim((array.shape[sweep.axis] - 1) * sweep.dilation + 1, 0)
            padding.append((sweep.low, max_dim(reach - sweep.low - length, 0)))
            dilation.append(sweep.dilation)
    shape = [lengths.get(axis, length) for axis, length in enumerate(array.shape)]
    return _Aligned(window(array, starts, shape, value), tuple(padding), tuple(dilation))


@rule("conv_general_dilated", keeps=["precision", "preferred_element_type"])
def _conv(
    step: Step,
    x: Padded,
    kernel: Padded,
    *,
    dimension_numbers: Any,
    padding: Any,
    window_strides: Any,
    lhs_dilation: Any,
    rhs_dilation: Any,
    feature_group_count: Extent,
    batch_group_count: Extent,
) -> Any:
    frame, (of_x, of_kernel, of_result) = step.frame, dimension_numbers
    if varies(*window_strides, *lhs_dilation, *rhs_dilation):
        raise NoRuleError("a stride or a dilation varies")
    for count, size in [
        (feature_group_count, x.shape[of_x[1]]),
        (batch_group_count, x.shape[of_x[0]]),
    ]:
        if count != 1 and varies(count, size, kernel.shape[of_kernel[0]]):
            raise NoRuleError("the number or the size of its groups varies")
    counts = [step.shape[axis] for axis in of_result[2:]]
    sizes = [kernel.shape[axis] for axis in of_kernel[2:]]
    lows = [low for low, _ in padding]
    sweeps = [
        *map(_Sweep, of_x[2:], lows, counts, sizes, window_strides, rhs_dilation, lhs_dilation)
    ]
    starts: list[int | Offset] = [0] * x.ndim
    for i, (sweep, axis) in enumerate(zip(sweeps, of_result[2:], strict=True)):
        low = sweep.low
        is_transposed = sweep.dilation > 1 and sweep.stride == 1
        if is_transposed and isinstance(low, Size) and isinstance(low.most, int) and low.most >= 0:
            # Shifting the result instead keeps the dilation inside the conv, which skips the holes.
            shift = low.most - low
            sweeps[i] = sweep._replace(low=low.most, positions=sweep.positions + shift)
            starts[axis] = frame.offset(shift)

    def convolve(lhs: Any, rhs: Any) -> Any:
        lhs, pads, dilation = _align(frame, lhs, 0, sweeps)
        is_unpadded = len(pads) == 2 and all(pair == (0, 0) for pair in pads)
        if frame.may_branch and is_unpadded and not varies(*sizes) and min(sizes) > 1:
            pads = ((0, 1), (0, 1))  # With no padding at all, JAX 0.10 is 4 times slower on a CPU.
        return window(step.bind(lhs, rhs, padding=pads, lhs_dilation=dilation), starts, step.buffer)

    # Even junk that no window reads is cleared, since a GPU may transform whole tiles.
    lhs, rhs = x.filled(0, of_x[1:]), kernel.filled(0, of_kernel[1:])
    for sweep, (_, high) in zip(sweeps, padding, strict=True):
        if varies(sweep.size) and sweep.dilation == 1 and not frame.bucket.is_at_least(high, 0):
            # What negative padding crops must not meet the zeros past the kernel's end.
            kept = replaced(x.shape, sweep.axis, x.shape[sweep.axis] + high)
            lhs = jnp.where(frame.valid(kept, [sweep.axis], lhs.shape), lhs, 0)
    result = convolve(lhs, rhs)
    # A kernel's gradient is spared this, since it would take thrice as long. Where it matters, an
    # infinity has already reached some of that gradient.
    is_gradient = "transpose(" in str(source_info_util.current_name_stack())
    slides = any(varies(sweep.size) and sweep.positions != 1 for sweep in sweeps)
    if slides and jnp.issubdtype(x.dtype, jnp.inexact) and not is_gradient:
        # Nor must those zeros meet an infinity that the kernel's own taps do not reach.
        is_finite, taps = jnp.isfinite(lhs), kernel.valid(of_kernel[1:]).astype(rhs.dtype)
        is_clean = convolve((~is_finite).astype(lhs.dtype), taps) == 0
        return jnp.where(is_clean, convolve(jnp.where(is_finite, lhs, 0), rhs), result)
    return result


_WINDOW = ("padding", "window_dimensions", "window_strides", "window_dilation", "base_dilation")


def _geometry(step: Step, x: Padded, counts: Sequence[Extent]) -> list[_Sweep]:
    """The sweeps of a pooling of `x` that has `counts` positions."""
    padding, *others = (
        step.frame.bucket.read(step.eqn.params.get(n, (1,) * x.ndim)) for n in _WINDOW
    )
    sweeps = map(_Sweep, range(x.ndim), [low for low, _ in padding], counts, *others)
    return [_over_buffer(sweep, x.shape[sweep.axis]) for sweep in sweeps]


def _over_buffer(sweep: _Sweep, length: Extent) -> _Sweep:
    """A window that spans its axis, as in a global pooling, may as well span the buffer."""
    is_global = varies(length) and sweep[1:4] == (0, 1, length) and sweep[5:] == (1, 1)
    return sweep._replace(size=buffer(length), stride=1) if is_global else sweep


def _pooled_axes(x: Padded, sweeps: Sequence[_Sweep]) -> list[int]:
    return [s.axis for s in sweeps if s[1:] != (0, x.shape[s.axis], 1, 1, 1, 1)]


def _window_params(sweeps: Sequence[_Sweep]) -> dict[str, Any]:
    return {
        "window_dimensions": tuple(sweep.size for sweep in sweeps),
        "window_strides": tuple(sweep.stride for sweep in sweeps),
    }


def _is_irregular(sweep: _Sweep) -> bool:
    return varies(sweep.size, sweep.stride, sweep.spacing, sweep.dilation)


def _pool(
    step: Step, operands: Sequence[tuple[Padded, Any]], sweeps: list[_Sweep], *rest: Any
) -> Any:
    """Binds a pooling to its operands, each with the value for its junk, and then `rest`."""
    if any(map(_is_irregular, sweeps)):
        raise NoRuleError("the size or the stride of its window varies")
    pooled = _pooled_axes(operands[0][0], sweeps)
    aligned = [_align(step.frame, x.filled(v, pooled), v, sweeps) for x, v in operands]
    return step.bind(
        *(each.array for each in aligned),
        *rest,
        padding=aligned[0].padding,
        base_dilation=aligned[0].dilation,
        **_window_params(sweeps),
    )


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min", keeps=_WINDOW)
def _reduce_window(step: Step, x: Padded) -> Any:
    sweeps, value = _geometry(step, x, step.shape), identity(step.name, x.dtype)
    reduce = {"sum": lax.reduce_sum, "max": lax.reduce_max, "min": lax.reduce_min}[step.name[-3:]]
    for sweep in [*filter(_is_irregular, sweeps)]:  # as in the gradient of a global pooling
        covered = _covered(x, sweep)
        shape = (*x.array.shape[: sweep.axis], *covered.shape, *x.array.shape[sweep.axis + 1 :])
        others = [axis for axis in range(len(shape)) if axis != sweep.axis]
        mask = lax.broadcast_in_dim(covered, shape, [sweep.axis, sweep.axis + 1])
        terms = jnp.where(mask, lax.broadcast_in_dim(x.array, shape, others), value)
        x = step.frame.hold(
            reduce(terms, [sweep.axis + 1]), replaced(x.shape, sweep.axis, sweep.positions)
        )
        sweeps[sweep.axis] = _Sweep(sweep.axis, 0, sweep.positions, 1, 1, 1, 1)
    return _pool(step, [(x, value)], sweeps)


def _covered(x: Padded, sweep: _Sweep) -> Any:
    """For each position of the window, which elements of the axis it covers."""
    shape = buffers((sweep.positions, x.shape[sweep.axis]))
    low, _, size, stride, spacing, dilation = map(x.frame.value, sweep[1:])
    position, element = (lax.broadcasted_iota(np.int32, shape, axis) for axis in (0, 1))
    tap, rest = jnp.divmod(element * dilation + low - position * stride, spacing)
    return (rest == 0) & (tap >= 0) & (tap < size) & (element < x.frame.value(x.shape[sweep.axis]))


@rule("reduce_window", keeps=[*_WINDOW, "jaxpr", "consts"])
def _reduce_window_by_function(step: Step, *operands: Padded) -> Any:
    initial = [x.array for x in operands[len(operands) // 2 :]]
    require_identity(step.eqn.params["jaxpr"], initial)
    pairs = list(zip(operands, initial, strict=False))
    return _pool(step, pairs, _geometry(step, operands[0], step.shape), *initial)


def _never_selected(select: Any, dtype: Any) -> Any:
    return lowest(dtype) if select is lax.ge_p else highest(dtype)


@rule("select_and_gather_add", keeps=_WINDOW)
def _pooled_tangent(step: Step, tangent: Padded, x: Padded, *, select_prim: Any) -> Any:
    operands = [(tangent, 0), (x, _never_selected(select_prim, x.dtype))]
    return _pool(step, operands, _geometry(step, x, step.shape))


@rule("select_and_scatter_add", keeps=_WINDOW)
def _pooling_gradient(step: Step, source: Padded, x: Padded, *, select_prim: Any) -> Any:
    frame, sweeps = step.frame, _geometry(step, x, source.shape)
    if any(map(_is_irregular, sweeps)):
        raise NoRuleError("the size or the stride of its window varies")
    never, pooled = _never_selected(select_prim, x.dtype), _pooled_axes(x, sweeps)
    lengths = [sweep.reach(max_dim(buffer(sweep.positions), 1)) for sweep in sweeps]
    padded = window(x.filled(never, pooled), [frame.offset(-s.low) for s in sweeps], lengths, never)
    values = fit(source.filled(0, pooled), [max_dim(length, 1) for length in source.array.shape])
    spread = step.bind(values, padded, padding=((0, 0),) * x.ndim, **_window_params(sweeps))
    return window(spread, [frame.offset(sweep.low) for sweep in sweeps], step.buffer)
