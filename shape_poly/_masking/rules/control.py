"""Calls, branches and loops, whose bodies are masked in turn."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shape_poly._masking import batch_sums
from shape_poly._masking.interpreter import Step, rule, run
from shape_poly._masking.padded import Frame, Padded
from shape_poly._masking.sizes import Extent, Size, buffer, buffers


def _arrays(values: Sequence[Padded]) -> list[Any]:
    return [x.array for x in values]


def _enter(
    frame: Frame, fixed: Sequence[Padded], arrays: Sequence[Any], like: Sequence[Padded]
) -> list[Padded]:
    """The operands of a loop's body: those that stay `fixed`, and `arrays` shaped `like` others."""
    moving = (frame.hold(array, x.shape) for array, x in zip(arrays, like, strict=True))
    return [*(x.within(frame) for x in fixed), *moving]


@rule(
    "jit",
    keeps="""
        in_layouts out_layouts donated_invars ctx_mesh name keep_unused inline compiler_options_kvs
    """.split(),
)
def _jit(step: Step, *operands: Padded, jaxpr: Any, in_shardings: Any, out_shardings: Any) -> Any:
    def constrain(x: Padded, sharding: Any) -> Padded:
        if step.frame.erases_mesh or not isinstance(sharding, jax.NamedSharding):
            return x
        return step.frame.hold(lax.with_sharding_constraint(x.array, sharding), x.shape)

    results = run(step.frame, jaxpr, [*map(constrain, operands, in_shardings)])
    return [*map(constrain, results, out_shardings)]


@rule(
    *("call", "closed_call", "eval_jaxpr", "composite", "custom_jvp_call", "custom_vjp_call"),
    *("custom_vmap_call", "linear_call", "xla_metadata_call"),
    keeps="""
        name attributes version num_consts symbolic_zeros jvp_jaxpr_fun fwd_jaxpr_thunk bwd
        out_trees rule in_tree out_tree transpose_thunk num_callee_consts num_res xla_metadata
    """.split(),
)
def _call(
    step: Step,
    *operands: Padded,
    jaxpr: Any = None,
    call_jaxpr: Any = None,
    call: Any = None,
    callee: Any = None,
) -> Any:
    """A masked program is never differentiated, so it needs none of their custom rules."""
    (body,) = (body for body in (jaxpr, call_jaxpr, call, callee) if body is not None)
    return run(step.frame, body, operands)


@rule("remat2", keeps=["policy"])
def _checkpoint(
    step: Step, *operands: Padded, jaxpr: Any, prevent_cse: Any, differentiated: bool
) -> Any:
    inputs = list(operands)
    flags = prevent_cse if isinstance(prevent_cse, tuple) else [prevent_cse] * len(inputs)
    # Without the barrier, XLA would keep the forward pass's values and not compute them again.
    if held := [i for i, flag in enumerate(flags) if flag and differentiated]:
        arrays = lax.optimization_barrier([inputs[i].array for i in held])
        for i, array in zip(held, arrays, strict=True):
            inputs[i] = Padded(step.frame, array, inputs[i].shape, dict(inputs[i].junk))
    return run(step.frame, jaxpr, inputs)


@rule("call_hi_primitive")
def _high_level(step: Step, *operands: Padded, **params: Any) -> Any:
    return step.expand(functools.partial(step.eqn.primitive.to_lojax, **params), *operands)


@rule("custom_linear_solve")
def _linear_solve(step: Step, *operands: Padded, const_lengths: Any, jaxprs: Any) -> Any:
    start = const_lengths.matvec + const_lengths.vecmat
    own = operands[start : start + const_lengths.solve]
    return run(step.frame, jaxprs.solve, [*own, *operands[sum(const_lengths) :]])


@rule("cond")
def _cond(
    step: Step, index: Padded, *operands: Padded, branches: Any, branches_platforms: Any = None
) -> Any:
    def branch(jaxpr: Any, number: int) -> Callable[[], list[Any]]:
        def apply() -> list[Any]:
            # Under a ragged `vmap`, every branch runs.
            is_shared = step.frame.may_branch or branches_platforms
            frame = step.frame.inner(None if is_shared else index.array == number)
            return _arrays(run(frame, jaxpr, [x.within(frame) for x in operands]))

        return apply

    functions = [branch(jaxpr, number) for number, jaxpr in enumerate(branches)]
    if branches_platforms is None and index.follows_sizes and not step.frame.may_branch:
        # Under `jit` XLA drops this branch. Here the host would wait for it, so all sides run.
        return [
            lax.select_n(index.array, *sides)
            for sides in zip(*(fn() for fn in functions), strict=True)
        ]
    if branches_platforms is None:
        return lax.switch(index.array, functions)
    pairs = zip(branches_platforms, functions, strict=True)
    return lax.platform_dependent(**{n: fn for names, fn in pairs for n in names or ["default"]})


@rule("while")
def _while(
    step: Step,
    *operands: Padded,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> Any:
    of_test, rest = operands[:cond_nconsts], operands[cond_nconsts:]
    of_body, carry = rest[:body_nconsts], rest[body_nconsts:]

    def test(arrays: list[Any]) -> tuple[Frame, Padded]:
        frame = step.frame.inner()
        return frame, run(frame, cond_jaxpr, _enter(frame, of_test, arrays, carry))[0]

    def goes_on(arrays: list[Any]) -> Any:
        frame, flags = test(arrays)
        return batch_sums.unless_inactive(frame, jnp.any(flags.filled(False)))

    def body(arrays: list[Any]) -> list[Any]:
        frame = step.frame.inner()
        results = _arrays(run(frame, body_jaxpr, _enter(frame, of_body, arrays, carry)))
        if not cond_jaxpr.out_avals[0].shape:
            return results
        flags = test(arrays)[1].array  # `vmap` has given each element a test of its own.
        return [
            lax.select(lax.broadcast_in_dim(flags, new.shape, range(flags.ndim)), new, old)
            for new, old in zip(results, arrays, strict=True)
        ]

    return lax.while_loop(goes_on, body, _arrays(carry))


@rule("scan", keeps=["num_consts", "num_carry", "ft_in", "ft_out"])
def _scan(
    step: Step, *operands: Padded, jaxpr: Any, length: Extent, reverse: bool, unroll: int
) -> Any:
    # What is scanned has one more axis outside the body than inside it.
    stacked = sum(x.ndim > len(a.shape) for x, a in zip(operands, jaxpr.in_avals, strict=True))
    count = sum(len(s) == len(a.shape) for s, a in zip(step.shapes, jaxpr.out_avals, strict=True))
    first = len(operands) - stacked - count
    fixed, carry, xs = operands[:first], operands[first : first + count], operands[first + count :]
    like = [*carry, *(step.frame.hold(None, x.shape[1:]) for x in xs)]
    summed = batch_sums.accumulators(jaxpr.jaxpr, first, count) if step.frame.sums_batch else []

    def body(state: Any, slices: list[Any], active: Any = None) -> tuple[Any, list[Any]]:
        (old, totals), frame = state, step.frame.inner(active)
        inputs = _enter(frame, fixed, [*old, *slices], like)
        for i, total in zip(summed, totals, strict=True):
            inputs[first + i].total = total
        results = run(frame, jaxpr, inputs)
        new = _arrays(results[:count])
        if active is not None:
            new = [lax.select(active, *pair) for pair in zip(new, old, strict=True)]
        return (new, [results[i].total for i in summed]), _arrays(results[count:])

    state = _arrays(carry), [batch_sums.total(carry[i]) for i in summed]
    if not isinstance(length, Size):
        state, ys = lax.scan(body, state, _arrays(xs), length, reverse, unroll or True)
    elif step.frame.may_branch and unroll == 1:
        state, ys = _loop_to_the_true_length(step, body, state, _arrays(xs), length, reverse)
    else:  # Steps past the true length keep the carry. In reverse they come first.
        is_active = lax.iota(np.int32, buffer(length)) < step.frame.value(length)
        inputs = _arrays(xs), is_active
        state, ys = lax.scan(lambda s, x: body(s, *x), state, inputs, None, reverse, unroll or True)
    results = [*map(step.frame.hold, state[0], step.shapes)]
    for i, total in zip(summed, state[1], strict=True):
        results[i].total = total
    return [*results, *ys]


def _loop_to_the_true_length(
    step: Step, body: Callable[..., Any], state: Any, xs: list[Any], length: Extent, reverse: bool
) -> tuple[Any, list[Any]]:
    steps, count = step.frame.value(length), len(state[0])

    def iterate(number: Any, loop: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        at = steps - 1 - number if reverse else number
        slices = [
            lax.dynamic_index_in_dim(x, at, 0, False, allow_negative_indices=False) for x in xs
        ]
        state, rows = body(loop[0], slices)
        write = functools.partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)
        return state, [write(y, row, at, 0) for y, row in zip(loop[1], rows, strict=True)]

    pairs = zip(step.shapes[count:], step.eqn.outvars[count:], strict=True)
    ys = [lax.full(buffers(shape), 0, var.aval.dtype) for shape, var in pairs]
    return lax.fori_loop(np.int32(0), steps, iterate, (state, ys))
