"""Save a whole Adam step as a program, then train, stop and resume with it at several sizes."""

import pickle
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
from absl import app, flags
from models import ResNet, UNet

import shape_poly

OUT = flags.DEFINE_string("out", "build/examples", "The folder for the programs and checkpoints.")
FULL = flags.DEFINE_bool("full", False, "Train ResNet-18 and a wide U-Net, at more sizes.")

STEPS_PER_SIZE = 8

# This script trains in a process of its own. Its first lines block the libraries that made the
# program, to show that it needs none of them. A loaded program returns the state as plain dicts
# and tuples, so any checkpoint format can hold it.
TRAINER = """
import pickle, sys
sys.modules.update(flax=None, optax=None, jaxdist=None, z3=None)
import jax, shape_poly
from absl import app, flags
from pathlib import Path

FOLDER = flags.DEFINE_string("folder", None, "Holds the programs, batches and checkpoint.")
STOP = flags.DEFINE_integer("stop", None, "The number of steps after which to stop.")

def main(_):
    jax.config.update("jax_disable_most_optimizations", True)
    folder = Path(FOLDER.value)
    step, checkpoint = shape_poly.load(folder / "step.safetensors"), folder / "checkpoint.pickle"
    if checkpoint.exists():
        state, losses = pickle.loads(checkpoint.read_bytes())
    else:
        state, losses = shape_poly.load(folder / "start.safetensors")(), []
    batches = pickle.loads((folder / "batches.pickle").read_bytes())
    for batch in batches[len(losses) : STOP.value]:
        state, loss = step(state, *batch)
        losses.append(float(loss))
    checkpoint.write_bytes(pickle.dumps((jax.device_get(state), losses)))

app.run(main)
"""


def make_batch(rng, size, per_pixel):
    """Return noisy images of a red or green disc, labelled with its colour or with its mask."""
    batch, height, width = size
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    centre_y, centre_x = rng.uniform(-0.4, 0.4, (2, batch, 1, 1))
    disc = np.hypot(y - centre_y, x - centre_x) < 0.6
    colour = np.arange(batch) % 2
    images = disc[..., None] * np.eye(3)[colour, None, None] + rng.normal(0, 0.1, (*size, 3))
    return images.astype(np.float32), (disc if per_pixel else colour).astype(np.int32)


def make_step(model, images, **options):
    """Return the initial state and a training step. `statistics` holds those of batch norm."""
    optimizer = optax.adam(1e-2, eps=1e-4)

    def loss_of(params, statistics, images, labels):
        variables = {"params": params, **statistics}
        logits, statistics = model.apply(variables, images, mutable=list(statistics), **options)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

    def step(state, images, labels):
        params, statistics, moments = state
        gradient_of = jax.value_and_grad(loss_of, has_aux=True)
        (loss, statistics), gradient = gradient_of(params, statistics, images, labels)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, updates), statistics, moments), loss

    def start(key):
        statistics = model.init(key, images)
        params = statistics.pop("params")
        return params, statistics, optimizer.init(params)

    return jax.jit(start)(jax.random.key(0, impl="rbg")), step


def train(folder, model, sizes, label_spec, constraints=(), **options):
    rng = np.random.default_rng(0)
    per_pixel = label_spec != "b"
    batches = [make_batch(rng, size, per_pixel) for size in sizes * STEPS_PER_SIZE]
    state, step = make_step(model, batches[0][0], **options)

    folder.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    export = shape_poly.export_program(
        step, None, "b, h, w, 3", label_spec, constraints=constraints
    )
    export(state, *batches[0]).save(folder / "step.safetensors")
    # A program without arguments serves as a file for the initial state.
    shape_poly.export_program(lambda: state)().save(folder / "start.safetensors")
    print(f"{folder.name}: exported once in {time.perf_counter() - started:.1f} s", flush=True)
    (folder / "batches.pickle").write_bytes(pickle.dumps(batches))

    (folder / "checkpoint.pickle").unlink(missing_ok=True)
    for stop in (1, len(batches)):  # The second process resumes where the first stopped.
        command = [sys.executable, "-c", TRAINER, f"--folder={folder}", f"--stop={stop}"]
        subprocess.run(command, check=True)
    their_state, their_losses = pickle.loads((folder / "checkpoint.pickle").read_bytes())

    jitted, losses = jax.jit(step), []
    for batch in batches:
        state, loss = jitted(state, *batch)
        losses.append(float(loss))
    for index in [*range(len(sizes)), *range(len(batches))[-len(sizes) :]]:
        print(
            f"  step {index + 1:2}, images {batches[index][0].shape}: "
            f"loss {their_losses[index]:.5f} exported, {losses[index]:.5f} under jit"
        )
    np.testing.assert_allclose(their_losses, losses, rtol=1e-3, atol=1e-4)
    for theirs, ours in zip(jax.tree.leaves(their_state), jax.tree.leaves(state), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3)
    if not np.mean(losses[-len(sizes) :]) < 0.8 * np.mean(losses[: len(sizes)]):
        sys.exit("The loss did not fall.")


def main(_):
    # With so few steps, XLA's optimisations would take more time than they save.
    jax.config.update("jax_disable_most_optimizations", True)
    out = Path(OUT.value)
    resnet = ResNet() if FULL.value else ResNet(widths=(8, 16), blocks_per_stage=1)
    unet = UNet() if FULL.value else UNet(widths=(8, 8))
    count = 4 if FULL.value else 2

    sizes = [(4, 33, 50), (6, 47, 29), (4, 64, 64), (8, 35, 35)]
    train(out / "resnet", resnet, sizes[:count], "b", train=True)
    sizes = [(2, 16, 48), (3, 32, 16), (2, 32, 32), (1, 64, 48)]
    train(out / "unet", unet, sizes[:count], "b, h, w", ["h % 16 == 0", "w % 16 == 0"])
    print("The exported steps match the jitted ones.")


if __name__ == "__main__":
    app.run(main)
