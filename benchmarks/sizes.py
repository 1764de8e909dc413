"""Training and serving on sizes that change, beside `jax.jit` and PyTorch. It prints a table.

Whole runs include their compiling, which takes `jax.jit` minutes, so each is timed once.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags

import shape_poly
from benchmarks import varying_torch
from benchmarks.measure import Runner, race
from benchmarks.varying_models import CNN, ENCODER, GRAPH, LSTM, Task
from benchmarks.workload import close

ONLY = flags.DEFINE_multi_string("only", [""], "Run the parts whose name contains this.")

Rows = Iterator[tuple[str, str]]
COMPILATIONS: list[float] = []


def train(step: Callable[..., Any], state: Any, batches: Sequence[Any]) -> tuple[float, int, Any]:
    """Return the seconds and the compilations that a run takes, and its losses."""
    started, known, losses = time.perf_counter(), len(COMPILATIONS), []
    for batch in batches:
        state, loss = step(state, *batch)
        losses.append(float(loss))
    return time.perf_counter() - started, len(COMPILATIONS) - known, np.array(losses)


def whole_run(label: str, task: Task, sizes: list[dict[str, int]], buckets: Any = None) -> Rows:
    batches, state = [task.batch(**each) for each in sizes], task.initial_state(**sizes[0])
    jitted = jax.jit(task.new_step())
    theirs, count, expected = train(jitted, state, batches)
    eager, _, losses = train(varying_torch.new_step(task, state), state, batches)
    np.testing.assert_allclose(losses[:3], expected[:3], 1e-2)
    yield f"{label}, `jax.jit`", f"{theirs:.0f} s, {count} compilations"
    yield f"{label}, PyTorch", f"{eager:.1f} s"
    ours = {"no specs": shape_poly.jit(task.new_step())}
    if buckets:
        ours[f"buckets {buckets}"] = shape_poly.jit(
            task.new_step(), None, task.specs, None, buckets=buckets
        )
    for name, step in ours.items():
        seconds, count, losses = train(step, state, batches)
        np.testing.assert_allclose(losses[:3], expected[:3], 1e-3)  # Training amplifies rounding.
        yield (
            f"{label}, {name}",
            f"{seconds:.1f} s, {count} compilations: {theirs / seconds:.1f}× `jax.jit`",
        )
    rounds = [
        [train(step, state, batches)[0] for step in (ours["no specs"], jitted)] for _ in range(3)
    ]
    padded, plain = np.median(rounds, 0)
    yield (
        f"{label}, again when warm",
        f"{padded:.1f} s: {padded / plain:.2f}× the time of `jax.jit`, "
        f"{padded / eager:.2f}× that of PyTorch",
    )


def random_sizes(count: int, **ranges: tuple[int, int]) -> list[dict[str, int]]:
    rng = np.random.default_rng(0)
    return [{n: int(rng.integers(a, b + 1)) for n, (a, b) in ranges.items()} for _ in range(count)]


def encoder_run() -> Rows:
    return whole_run("encoder", ENCODER, random_sizes(100, t=(8, 256)), (32, 64, 128, 192, 256))


def cnn_run() -> Rows:
    return whole_run("CNN", CNN, random_sizes(200, h=(33, 96), w=(33, 96)))


def graph_run() -> Rows:
    return whole_run("graphs", GRAPH, random_sizes(200, n=(200, 1000), e=(1000, 4000)))


def medians(*calls: Callable[[], Any]) -> list[float]:
    runners = [
        Runner(str(i), lambda call=call: jax.block_until_ready(call()))
        for i, call in enumerate(calls)
    ]
    return [runner.seconds for runner in race(runners, budget_seconds=5).values()]


def one_bucket(
    label: str, make: Callable[[], Any], specs: Any, args_at: Callable[[int], Any], full: int
) -> Rows:
    """Ours runs just below the bucket, so that it pads, and `jax.jit` at the bucket's size."""
    ours, theirs, ratios = shape_poly.jit(make(), *specs), jax.jit(make()), []
    for size in (full // 2, full):
        padded, exact, times = args_at(size - 3), args_at(size), [time.perf_counter()]
        compiled = theirs.lower(*exact).compile()
        times.append(time.perf_counter())
        ours.warm(*padded)
        ratios.append((time.perf_counter() - times[1]) / (times[1] - times[0]))
    close(1e-3)(jax.tree.leaves(ours(*padded))[-1], jax.tree.leaves(theirs(*padded))[-1])
    mine, other = medians(lambda: ours(*padded), lambda: theirs(*exact))
    leaves, plan = ours._plan(padded, {})
    programs = plan.compiled.compile(plan.sizes, plan.arguments(leaves)), compiled
    memory = np.divide(*(program.memory_analysis().temp_size_in_bytes for program in programs))
    yield (
        f"one step, {label}",
        f"{mine / other:.2f}× the time, {memory:.2f}× the temporaries; compiling "
        f"{ratios[0]:.2f}× for the first bucket and {ratios[1]:.2f}× for the next",
    )


def single_steps() -> Rows:
    for label, task, full, sizes_at in [
        ("encoder", ENCODER, 128, lambda t: {"t": t}),
        ("bidirectional LSTM", LSTM, 128, lambda t: {"t": t}),
        ("CNN", CNN, 64, lambda side: {"h": side, "w": side}),
    ]:
        state = task.initial_state(**sizes_at(full))

        def args_at(
            size: int, task: Task = task, state: Any = state, sizes_at: Any = sizes_at
        ) -> Any:
            return state, *task.batch(**sizes_at(size))

        yield from one_bucket(label, task.new_step, (None, task.specs, None), args_at, full)


def distilgpt2() -> Rows:
    import transformers

    model = transformers.FlaxGPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def make() -> Any:
        return lambda params, tokens: model(tokens, params=params).logits

    def args_at(t: int) -> Any:
        return model.params, np.random.default_rng(t).integers(50_000, size=(2, t), dtype=np.int32)

    return one_bucket("distilgpt2", make, (None, "_, t"), args_at, 128)


def call_overhead() -> Rows:
    weights = [jnp.full((4, 4), 0.1 * i) for i in range(100)]

    def model(weights: Any, x: Any) -> Any:
        return x @ sum(weights)

    x, ours, theirs = jnp.ones((5, 4)), shape_poly.jit(model, None, "t, 4"), jax.jit(model)
    close(1e-5)(ours(weights, x), theirs(weights, x))
    mine, other = medians(lambda: ours(weights, x), lambda: theirs(weights, x))
    yield (
        "a warm call with 100 arrays of weights",
        f"{1e6 * (mine - other):.0f} µs more than `jax.jit`",
    )


def ragged_batch() -> Rows:
    (tokens,), labels = ENCODER.batch(t=64, b=64)
    lengths = np.random.default_rng(0).integers(8, 65, 64, np.int32)
    params = ENCODER.initial_state(t=8)[0]
    masked = shape_poly.masked(lambda p, x: ENCODER.model.apply({"params": p}, x), None, "t")

    def ours(params: Any, tokens: Any, lengths: Any) -> Any:
        return jax.vmap(lambda x, n: masked(params, x, t=n))(tokens, lengths)

    def by_hand(params: Any, tokens: Any, lengths: Any) -> Any:
        return ENCODER.model.apply({"params": params}, tokens, jnp.arange(64) < lengths[:, None])

    def gradient(logits: Callable[..., Any]) -> Any:
        loss = optax.softmax_cross_entropy_with_integer_labels
        return jax.grad(lambda *args: loss(logits(*args), labels).mean())

    def flat(tree: Any) -> Any:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])

    for label, transform in [("", lambda fn: fn), (", gradient", gradient)]:
        jitted = [jax.jit(transform(fn)) for fn in (ours, by_hand)]
        calls = [lambda fn=fn: fn(params, tokens, lengths) for fn in jitted]
        close(1e-4)(*(flat(call()) for call in calls))
        mine, other = medians(*calls)
        yield f"a ragged batch of 64{label}", f"{mine / other:.2f}× the time with masks by hand"


def main(_: Sequence[str]) -> None:
    def count(event: str, seconds: float, **_: Any) -> None:
        COMPILATIONS.extend([seconds] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    shape_poly.jit(jnp.sum, "t")(np.ones(3))  # The first use sets things up.
    parts = [encoder_run, cnn_run, graph_run, single_steps, distilgpt2, call_overhead, ragged_batch]
    for part in parts:
        if any(name in part.__name__ for name in ONLY.value):
            for row in part():
                print(f"| {' | '.join(row)} |", flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    app.run(main)
