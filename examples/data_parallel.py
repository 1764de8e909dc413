"""Train data-parallel in two processes with jax.distributed, and compare with one process."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from jax.sharding import NamedSharding, PartitionSpec
from sklearn.datasets import load_digits

import jaxdist

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the losses to.")
WORKER = flags.DEFINE_bool("worker", False, "Set by the script itself, on the processes it starts.")
EXAMPLES = 512
STEPS = 60
OPTIMIZER = optax.sgd(0.5, momentum=0.9)


def loss(weights, images, labels, importance):
    features = jaxdist.resize(images, (6, 6), axes=(1, 2)).reshape(len(images), -1)
    log_probs = jaxdist.Categorical(logits=features @ weights).log_prob(labels)
    return -jaxdist.average(log_probs, weights=importance)


@jax.jit
def train_step(weights, optimizer_state, batch):
    value, gradient = jax.value_and_grad(loss)(weights, *batch)
    updates, optimizer_state = OPTIMIZER.update(gradient, optimizer_state)
    return optax.apply_updates(weights, updates), optimizer_state, value


def train(address, processes, rank, losses_path):
    jax.distributed.initialize(address, processes, rank, coordinator_bind_address=address)
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Explicit,))
    jax.set_mesh(mesh)

    digits = load_digits()
    images, labels = np.float32(digits.images[:EXAMPLES] / 16), digits.target[:EXAMPLES]
    importance = np.float32(1 / np.bincount(labels)[labels])  # every class counts the same
    sharding = NamedSharding(mesh, PartitionSpec("batch"))
    batch = [
        jax.make_array_from_process_local_data(sharding, np.split(array, processes)[rank])
        for array in (images, labels, importance)
    ]

    weights = jnp.zeros((6 * 6, 10))
    optimizer_state = OPTIMIZER.init(weights)
    losses = []
    for step in range(STEPS):
        weights, optimizer_state, value = train_step(weights, optimizer_state, batch)
        losses.append(float(value))
        if rank == 0 and step % 20 == 19:
            print(f"  step {step + 1}  loss {losses[-1]:.6f}", flush=True)
    if rank == 0:
        np.save(losses_path, losses)


def launch(processes, out):
    print(f"{processes} × {EXAMPLES // processes} examples", flush=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    losses_path = out / f"losses_of_{processes}.npy"
    command = [sys.executable, __file__, "--worker", address, str(processes)]
    workers = [subprocess.Popen([*command, str(rank), losses_path]) for rank in range(processes)]
    if any([worker.wait() for worker in workers]):  # noqa: C419 - wait for all of them
        sys.exit("A worker failed.")
    return np.load(losses_path)


def main(argv):
    if WORKER.value:
        address, processes, rank, losses_path = argv[1:]
        jax.config.update("jax_platforms", "cpu")  # two processes cannot share one accelerator
        train(address, int(processes), int(rank), losses_path)
        return

    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)
    difference = np.abs(launch(2, out) - launch(1, out)).max()
    print(f"Largest difference in the loss over {STEPS} steps: {difference:.1e}")
    if not difference < 1e-5:
        sys.exit("The two runs differ by more than rounding.")


if __name__ == "__main__":
    app.run(main)
