"""Time and memory of serving distilgpt2 from a program: `python -m benchmarks.serving`.

It needs the `zoo` extra, and Linux for the peak memory. Given the path of a saved program, it
measures only the server, which is how it starts its own second process.
"""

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
from absl import app

import shape_poly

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
    for layers in (2, 100):
        ours, theirs = call_overhead(folder, layers)
        yield f"a warm call of {layers} tiny layers", f"{ours:.0f} µs; `jit` takes {theirs:.0f} µs"


def main(argv):
    if len(argv) > 2:
        raise app.UsageError("Give no argument, or the path of one saved program.")
    if len(argv) == 2:
        serve(argv[1])
        return
    with tempfile.TemporaryDirectory() as name:
        for row in rows(Path(name)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    app.run(main)
