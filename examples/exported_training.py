"""Export a whole Adam step once, and train with it at several image sizes where only JAX runs."""

import argparse
import pickle
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax
from models import ResNet, UNet

import shape_poly

STEPS_PER_SIZE = 8
QUICK_COMPILE = {"xla_backend_optimization_level": 0}  # So few steps repay no optimizing.

# The other process needs neither Flax, optax, jaxdist nor the model's code.
TRAINER = f"""
import pickle, sys
sys.modules.update(flax=None, optax=None, jaxdist=None, shape_poly=None, z3=None)
import jax
from pathlib import Path

folder = Path(sys.argv[1])
program = jax.export.deserialize((folder / "step.jax").read_bytes())
step = jax.jit(program.call, compiler_options={QUICK_COMPILE})
state, batches = pickle.loads((folder / "start.pickle").read_bytes())
losses = []
for batch in batches:
    state, loss = step(state, *batch)
    losses.append(loss)
(folder / "end.pickle").write_bytes(pickle.dumps(jax.device_get((state, losses))))
"""


def make_batch(rng, size, per_pixel):
    """Noisy images with a red or a green disc. The label is its colour, or the pixels it covers."""
    batch, height, width = size
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    centre_y, centre_x = rng.uniform(-0.4, 0.4, (2, batch, 1, 1))
    disc = np.hypot(y - centre_y, x - centre_x) < 0.6
    colour = np.arange(batch) % 2
    images = disc[..., None] * np.eye(3)[colour, None, None] + rng.normal(0, 0.1, (*size, 3))
    return images.astype(np.float32), (disc if per_pixel else colour).astype(np.int32)


def make_step(model, images, **options):
    """The first state as a flat list, which serializes as it is, and a training step for it."""
    optimizer = optax.adam(1e-2, eps=1e-4)

    def loss_of(params, statistics, images, labels):
        variables = {"params": params, **statistics}
        logits, statistics = model.apply(variables, images, mutable=list(statistics), **options)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

    def step(leaves, images, labels):
        params, statistics, moments = structure.unflatten(leaves)
        gradient_of = jax.value_and_grad(loss_of, has_aux=True)
        (loss, statistics), gradient = gradient_of(params, statistics, images, labels)
        updates, moments = optimizer.update(gradient, moments)
        return jax.tree.leaves((optax.apply_updates(params, updates), statistics, moments)), loss

    def start(key):
        statistics = model.init(key, images)
        params = statistics.pop("params")
        return params, statistics, optimizer.init(params)

    state = jax.jit(start, compiler_options=QUICK_COMPILE)(jax.random.key(0, impl="rbg"))
    leaves, structure = jax.tree.flatten(state)
    return leaves, step


def train(folder, model, sizes, label_spec, constraints=(), **options):
    rng = np.random.default_rng(0)
    per_pixel = label_spec != "b"
    batches = [make_batch(rng, size, per_pixel) for size in sizes * STEPS_PER_SIZE]
    state, step = make_step(model, batches[0][0], **options)

    started = time.perf_counter()
    export = shape_poly.export(step, None, "b, h, w, 3", label_spec, constraints=constraints)
    program = export(state, *batches[0]).serialize()
    print(f"{folder.name}: exported once in {time.perf_counter() - started:.1f} s", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "step.jax").write_bytes(program)
    (folder / "start.pickle").write_bytes(pickle.dumps((jax.device_get(state), batches)))

    with subprocess.Popen([sys.executable, "-c", TRAINER, folder]) as trainer:
        jitted, losses = jax.jit(step, compiler_options=QUICK_COMPILE), []
        for batch in batches:
            state, loss = jitted(state, *batch)
            losses.append(float(loss))
    if trainer.returncode:
        sys.exit("The process with JAX alone failed.")
    their_state, their_losses = pickle.loads((folder / "end.pickle").read_bytes())

    for index in [*range(len(sizes)), *range(len(batches))[-len(sizes) :]]:
        print(
            f"  step {index + 1:2}, images {batches[index][0].shape}: "
            f"loss {their_losses[index]:.5f} exported, {losses[index]:.5f} under jit"
        )
    np.testing.assert_allclose(their_losses, losses, rtol=1e-3, atol=1e-4)
    for theirs, ours in zip(their_state, state, strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3)
    if not np.mean(losses[-len(sizes) :]) < 0.8 * np.mean(losses[: len(sizes)]):
        sys.exit("The loss did not fall.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/examples"))
    parser.add_argument("--full", action="store_true", help="ResNet-18, a wide U-Net, more sizes")
    options = parser.parse_args()
    resnet = ResNet() if options.full else ResNet(widths=(8, 16), blocks_per_stage=1)
    unet = UNet() if options.full else UNet(widths=(8, 8))
    count = 4 if options.full else 2

    sizes = [(4, 33, 50), (6, 47, 29), (4, 64, 64), (8, 35, 35)]
    train(options.out / "resnet", resnet, sizes[:count], "b", train=True)
    sizes = [(2, 16, 48), (3, 32, 16), (2, 32, 32), (1, 64, 48)]
    train(options.out / "unet", unet, sizes[:count], "b, h, w", ["h % 16 == 0", "w % 16 == 0"])
    print("The exported steps match the jitted ones.")


if __name__ == "__main__":
    main()
