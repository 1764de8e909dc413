"""A spatial transformer learns to undo random rotations and shifts of digits.

A small network looks at a distorted digit and proposes an angle and a shift. It is never told the
true ones: the loss compares the resampled image with the upright digit, so all that it learns
comes through the gradient of `grid_sample` with respect to its grid.
"""

import sys
from itertools import pairwise
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import jaxdist

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the figure to.")
SIZE = (16, 16)
LARGEST_POSE = np.float32([np.radians(45), 0.3, 0.3])  # angle, shift in x, shift in y
WIDTHS = (SIZE[0] * SIZE[1], 256, 128, 3)
STEPS, BATCH = 900, 64
HELD_OUT = 300


def move(images, poses):
    """Rotate and shift each image."""
    angle, x, y = poses.T
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    theta = jnp.array([[cos, -sin, x], [sin, cos, y]]).transpose(2, 0, 1)
    return jaxdist.grid_sample(images, jaxdist.affine_grid(theta, SIZE))


@jax.jit
def distort(key, images):
    poses = jax.random.uniform(key, (len(images), 3), minval=-1) * LARGEST_POSE
    return move(images, poses), poses


@jax.jit
def restore(layers, images):
    x = images.reshape(len(images), -1)
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    poses = x @ layers[-1][0] + layers[-1][1]
    return move(images, poses), poses


def train(digits):
    rng = np.random.default_rng(0)
    layers = [(rng.normal(0, (2 / m) ** 0.5, (m, n)), np.zeros(n)) for m, n in pairwise(WIDTHS)]
    layers[-1] = (0 * layers[-1][0], layers[-1][1])  # start from the identity
    layers = jax.device_put(layers)
    optimizer = optax.adam(optax.cosine_decay_schedule(3e-3, STEPS))

    @jax.jit
    def step(layers, state, number, upright):
        distorted, _ = distort(jax.random.key(number), upright)
        loss, gradient = jax.value_and_grad(
            lambda layers: jnp.mean((restore(layers, distorted)[0] - upright) ** 2)
        )(layers)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(layers, updates), state, loss

    state = optimizer.init(layers)
    for number in range(STEPS + 1):
        layers, state, loss = step(layers, state, number, rng.choice(digits, BATCH))
        if number % 300 == 0:
            print(f"  step {number:4}  loss {loss:.4f}")
    return layers


def save_picture(path, rows, columns=12):
    figure = Figure(figsize=(columns, 3.2), layout="constrained")
    grid = figure.subplots(len(rows), columns, subplot_kw={"xticks": [], "yticks": []})
    for row, (label, images) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, image in zip(row, images[:columns], strict=True):
            axes.imshow(image[..., 0], cmap="gray_r", vmin=0, vmax=1)
    figure.savefig(path, dpi=100)


def main(_):
    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)

    # The 8 × 8 digits, enlarged and given a margin to move in.
    small = load_digits().images[..., None] / 16
    zoom_out = jaxdist.affine_grid(np.tile(1.5 * np.eye(2, 3), (len(small), 1, 1)), SIZE)
    digits = np.asarray(jaxdist.grid_sample(small, zoom_out))
    print(f"Training on {len(digits) - HELD_OUT} digits")
    layers = train(digits[HELD_OUT:])

    upright = digits[:HELD_OUT]
    distorted, poses = distort(jax.random.key(STEPS + 1), upright)
    restored, corrections = restore(layers, distorted)
    tilts = [np.degrees(np.abs(p[:, 0]).mean()) for p in (poses, poses + corrections)]
    errors = [np.mean((images - upright) ** 2) for images in (distorted, restored)]
    print(f"Held-out digits: mean tilt {tilts[0]:.1f}° → {tilts[1]:.1f}°")
    print(f"                 squared error {errors[0]:.4f} → {errors[1]:.4f}")

    path = out / "spatial_transformer.png"
    save_picture(path, {"distorted": distorted, "restored": restored, "original": upright})
    print(f"Saved {path}")
    if not (tilts[1] < tilts[0] / 3 and errors[1] < errors[0] / 5):
        sys.exit("The network did not learn to restore the digits.")


if __name__ == "__main__":
    app.run(main)
