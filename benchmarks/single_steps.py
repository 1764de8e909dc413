"""What padding and masks add to one call."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import shape_poly
from benchmarks.measure import Settings
from benchmarks.race import Runner, race
from benchmarks.results import Pair, Step
from benchmarks.varying_models import ENCODER, Task
from benchmarks.workload import close


def medians(settings: Settings, *calls: Callable[[], Any]) -> list[float]:
    runners = [
        Runner(str(i), lambda call=call: jax.block_until_ready(call()))
        for i, call in enumerate(calls)
    ]
    for runner in runners:
        runner.run()
    race(runners, settings.budget_seconds, settings.device.is_host)
    return [runner.seconds for runner in runners]


def one_bucket(
    title: str,
    settings: Settings,
    make: Callable[[], Any],
    specs: Any,
    args_at: Callable[[int], Any],
    full: int,
) -> Step:
    """Ours runs just below the bucket, so that it pads, and `jax.jit` at the bucket's size."""
    ours, theirs, compiling = shape_poly.jit(make(), *specs), jax.jit(make()), []
    for size in (full // 2, full):
        padded, exact = args_at(size - 3), args_at(size)
        start = time.perf_counter()
        compiled = theirs.lower(*exact).compile()
        middle = time.perf_counter()
        ours.warm(*padded)
        compiling.append((middle - start) / (time.perf_counter() - middle))
    close(1e-3)(jax.tree.leaves(ours(*padded))[-1], jax.tree.leaves(theirs(*padded))[-1])
    mine, other = medians(settings, lambda: ours(*padded), lambda: theirs(*exact))
    leaves, plan = ours._plan(padded, {})
    programs = compiled, plan.compiled.compile(plan.sizes, plan.arguments(leaves))
    their_bytes, our_bytes = (program.memory_analysis().temp_size_in_bytes for program in programs)
    return Step(title, other / mine, their_bytes / our_bytes, *compiling)


def training_step(
    task: Task, names: Sequence[str], full: int, title: str, settings: Settings
) -> Step:
    state = jax.block_until_ready(task.initial_state(**dict.fromkeys(names, full)))

    def args_at(size: int) -> Any:
        return state, *task.batch(**dict.fromkeys(names, size))

    return one_bucket(title, settings, task.new_step, (None, task.specs, None), args_at, full)


def distilgpt2(title: str, settings: Settings) -> Step:
    from transformers import FlaxGPT2LMHeadModel  # Version 5 has none, which leaves this out.

    model = FlaxGPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def make() -> Any:
        return lambda params, tokens: model(tokens, params=params).logits

    def args_at(t: int) -> Any:
        return model.params, np.random.default_rng(t).integers(50_000, size=(2, t), dtype=np.int32)

    return one_bucket(title, settings, make, (None, "_, t"), args_at, 128)


def call_overhead(title: str, settings: Settings) -> Pair:
    weights = [jnp.full((4, 4), 0.1 * i) for i in range(100)]

    def model(weights: Any, x: Any) -> Any:
        return x @ sum(weights)

    x, ours, theirs = jnp.ones((5, 4)), shape_poly.jit(model, None, "t, 4"), jax.jit(model)
    close(1e-5)(ours(weights, x), theirs(weights, x))
    return Pair(title, *medians(settings, lambda: ours(weights, x), lambda: theirs(weights, x)))


def ragged_batch(title: str, settings: Settings, *, gradient: bool) -> Pair:
    (tokens,), labels = ENCODER.batch(t=64, b=64)
    lengths = np.random.default_rng(0).integers(8, 65, 64, np.int32)
    args = jax.device_put((ENCODER.initial_state(t=8)[0], tokens, lengths))
    masked = shape_poly.masked(lambda p, x: ENCODER.model.apply({"params": p}, x), None, "t")

    def ours(params: Any, tokens: Any, lengths: Any) -> Any:
        return jax.vmap(lambda x, n: masked(params, x, t=n))(tokens, lengths)

    def by_hand(params: Any, tokens: Any, lengths: Any) -> Any:
        return ENCODER.model.apply({"params": params}, tokens, jnp.arange(64) < lengths[:, None])

    def differentiated(logits: Callable[..., Any]) -> Any:
        loss = optax.softmax_cross_entropy_with_integer_labels
        return jax.grad(lambda *args: loss(logits(*args), labels).mean())

    def flat(tree: Any) -> Any:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    jitted = [jax.jit(differentiated(fn) if gradient else fn) for fn in (ours, by_hand)]
    calls = [lambda fn=fn: fn(*args) for fn in jitted]
    close(1e-4)(*(flat(call()) for call in calls))
    return Pair(title, *medians(settings, *calls))
