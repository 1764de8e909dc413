"""Time and memory of serving distilgpt2 from a program: `python -m benchmarks.serving`.

It needs the `zoo` extra, and Linux for the peak memory. Given the path of a saved program, it
measures only the server, which is how it starts its own second process.
"""

import argparse
import copy
import functools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import shape_poly
from examples.serve_distilgpt2 import export_steps, steps_of

SHAPES = [(2, 7), (2, 12), (3, 19)]
BUCKETS = (16, 32, 64)


def seconds(fn, *args):
    started = time.perf_counter()
    jax.block_until_ready(fn(*args))
    return time.perf_counter() - started


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def tokens(shape):
    return np.random.default_rng(0).integers(0, 50_000, shape, np.int32)


def serve(path):
    """Load and call a program. Run this in a new process, so that the peak is the server's."""
    jax.numpy.zeros(1).block_until_ready()
    before, started = memory("VmRSS"), time.perf_counter()
    program = shape_poly.load(path)
    loading = time.perf_counter() - started
    for shape in SHAPES:
        seconds(program, tokens(shape))
    padded, compiled = program.padded(t=BUCKETS), []
    for t in BUCKETS:
        padded.warm(tokens((1, t)))
    jax.monitoring.register_event_duration_secs_listener(lambda e, *_, **__: compiled.append(e))
    for t in np.random.default_rng(0).integers(1, BUCKETS[-1] + 1, 200):
        seconds(padded, tokens((1, t)))
    compilations = sum("compile" in event for event in compiled)
    print(json.dumps([loading, before, memory("VmHWM"), compilations]))


def call_overhead(folder, layers):
    """Return the median µs of a compiled call, ours and `jit`'s, of a model with tiny layers."""
    rng = np.random.default_rng(0)
    weights = [jax.device_put(rng.standard_normal((8, 8), np.float32)) for _ in range(layers)]

    def model(x):
        for weight in weights:
            x = jax.nn.tanh(x @ weight)
        return {"y": x}

    x = jax.numpy.ones((2, 8))
    shape_poly.export_program(model, "b, 8")(x).save(folder / "small")
    calls = shape_poly.load(folder / "small"), jax.jit(model)
    rounds = [[seconds(call, x) for call in calls] for _ in range(2000)]
    return [1e6 * statistics.median(times) for times in zip(*rounds, strict=True)]


def medians(calls, count):
    rounds = [[seconds(call) for call in calls] for _ in range(count)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def decoding(folder, model):
    """Return the seconds for a token, from a file and under `jit`. Both donate the cache."""
    shape_poly.save_all(folder / "steps", export_steps(model))
    loaded = shape_poly.load_all(folder / "steps")

    def with_weights(params, *args):
        local = copy.copy(model)
        local._params = params
        return steps_of(local)[1](*args)

    def stepper(step):
        carry = loaded["prefill"](tokens((1, 8)))

        def call():
            nonlocal carry
            return (carry := step(*carry))

        return call

    jitted = functools.partial(jax.jit(with_weights, donate_argnums=2), model.params)
    calls = [*map(stepper, (loaded["decode"], jitted))]
    assert all(calls[0]()[0] == calls[1]()[0] for _ in range(3))
    return medians(calls, 100)


def nested_lists():
    """Return the seconds for a request of nested lists, and for `np.array` and then a call."""
    image = np.random.default_rng(0).random((224, 224, 3), np.float32)
    program, lists = shape_poly.export_program(jax.numpy.sum, "h, w, 3")(image), image.tolist()
    return medians([lambda: program(lists), lambda: program(np.array(lists, np.float32))], 30)


def many_cases():
    """Return the seconds to export 32 cases, 320 cases, and 100 windows that may not fit."""

    def by_value(x):
        return x * sum(range(len(x)))

    def windows(x):
        for _ in range(100):
            x = jax.lax.conv(x[None, None], np.full((1, 1, 3), 1 / 3, np.float32), (1,), "VALID")[
                0, 0
            ]
        return x

    exports = [
        shape_poly.export_program(by_value, "n", constraints=[f"n <= {k}"], max_cases=k)
        for k in (32, 320)
    ]
    examples = [np.ones(n, np.float32) for n in (3, 3, 300)]
    exports.append(shape_poly.export_program(windows, "n"))
    return [seconds(lambda e=e, x=x: e(x) and None) for e, x in zip(exports, examples, strict=True)]


def rows(folder):
    import transformers

    model = transformers.FlaxGPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(model.params))
    with_arguments = jax.jit(lambda params, x: model(x, params=params))
    shape_poly.export_program(jax.numpy.sin, "n")(np.ones(1))  # The first one sets things up.
    lowering = seconds(lambda: with_arguments.lower(model.params, tokens((2, 8))) and None)
    jax.clear_caches()
    started = time.perf_counter()
    program = shape_poly.export_program(model, "b, t")(tokens((2, 8)))
    export, count = time.perf_counter() - started, len(program.cases)
    yield (
        "export",
        f"{export:.1f} s; for each case, {export / count / lowering:.1f}× `jit`'s `lower`",
    )
    yield (
        "save",
        f"{seconds(program.save, folder / 'model'):.1f} s for {size / 1e6:.0f} MB of weights",
    )

    def compile_with_jit(x):
        with_arguments.lower(model.params, x).compile()

    pairs = [[seconds(f, tokens(s)) for f in (program.warm, compile_with_jit)] for s in SHAPES]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    yield (
        "compiling for a new size",
        f"{ours:.1f} s; {ours / theirs:.2f}× `jit` with the weights as arguments",
    )

    command = [sys.executable, "-m", "benchmarks.serving", folder / "model"]
    loading, before, peak, compilations = json.loads(subprocess.check_output(command))
    yield "load", f"{loading:.1f} s"
    yield (
        "the server's peak memory, with six sizes compiled",
        f"{peak / 1e6:.0f} MB, {peak / size:.2f}× the weights; {before / 1e6:.0f} MB is idle JAX",
    )
    yield "200 requests of random lengths, padded and warmed", f"{compilations} compilations"
    ours, theirs = decoding(folder, model)
    yield "a token, with a donated cache", f"{1e3 * ours:.1f} ms; {ours / theirs:.2f}× `jit`"
    ours, theirs = nested_lists()
    yield "a request of 224 × 224 × 3 nested lists", f"{ours / theirs:.2f}× `np.array` and a call"
    few, many, windows = many_cases()
    yield "exporting 320 cases", f"{many:.1f} s; {many / few:.1f}× the time for 32"
    yield "exporting 100 stacked `VALID` convolutions", f"{windows:.1f} s"
    for layers in (2, 100):
        ours, theirs = call_overhead(folder, layers)
        yield f"a warm call of {layers} tiny layers", f"{ours:.0f} µs; `jit` takes {theirs:.0f} µs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?")
    if path := parser.parse_args().program:
        serve(path)
        return
    with tempfile.TemporaryDirectory() as name:
        for row in rows(Path(name)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
