"""Align two views of a photograph by gradient descent on an affine map.

The second view is rotated, zoomed, shifted, noisy and unevenly lit. Local contrast normalisation
removes the lighting, and working from coarse to fine keeps the descent out of local minima.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import app, flags
from matplotlib.figure import Figure
from scipy import ndimage
from sklearn.datasets import load_sample_image

import jaxdist

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the figure to.")
SIZE = 256
LEVELS = (16, 64)
STEPS = 120
TRUE_THETA = np.array([[0.85, -0.18, 0.08], [0.16, 0.8, -0.06]])


def two_views():
    """Return the distorted view and the original. SciPy warps it, independently of jaxdist."""
    photo = load_sample_image("china.jpg")[60 : 60 + SIZE, 100 : 100 + SIZE] / 255
    matrix, shift, centre = TRUE_THETA[::-1, 1::-1], TRUE_THETA[::-1, 2], np.full(2, SIZE / 2 - 0.5)
    offset = centre - matrix @ centre + shift * SIZE / 2
    planes = [ndimage.affine_transform(photo[..., c], matrix, offset, order=1) for c in range(3)]
    lighting = np.linspace(0.4, 1, SIZE)[:, None]
    noise = np.random.default_rng(0).normal(0, 0.01, photo.shape)
    return np.clip(np.stack(planes, -1) * lighting + noise, 0, 1), photo


def warp(image, theta):
    grid = jaxdist.affine_grid(theta, image.shape[:2])
    return jaxdist.grid_sample(image, grid, padding_mode="border")


@jax.jit
def descend(theta, target, source):
    pixel = 2 / len(target)  # the width of a pixel, in coordinates that run from -1 to 1
    optimizer = optax.adam(optax.cosine_decay_schedule(pixel / 5, STEPS))
    loss_and_gradient = jax.value_and_grad(lambda t: jnp.mean((warp(source, t) - target) ** 2))

    def step(carry, _):
        theta, state = carry
        loss, gradient = loss_and_gradient(theta)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(theta, updates), state), loss

    (theta, _), losses = jax.lax.scan(step, (theta, optimizer.init(theta)), length=STEPS)
    return theta, losses


def largest_error(theta):
    """Return how far a corner is from where it belongs, in pixels."""
    corners = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1], [1, 1, 1, 1]])
    return np.linalg.norm((np.asarray(theta) - TRUE_THETA) @ corners, axis=0).max() * SIZE / 2


def save_picture(path, panels):
    figure = Figure(figsize=(3 * len(panels), 3.3), layout="constrained")
    row = figure.subplots(1, len(panels), subplot_kw={"xticks": [], "yticks": []})
    for axes, (title, image) in zip(row, panels.items(), strict=True):
        axes.imshow(np.clip(image, 0, 1))
        axes.set_title(title)
    figure.savefig(path, dpi=100)


def main(_):
    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)

    target, source = two_views()
    theta = jnp.eye(2, 3)
    print(f"At the start, corners are up to {largest_error(theta):.1f} pixels off")
    for size in LEVELS:
        views = jaxdist.resize(np.stack([target, source]), (size, size), axes=(1, 2))
        # Flat regions are divided by a constant, so that their noise is not amplified.
        views = jaxdist.contrastive_normalization(views, threshold=0.05, thresval=0.05)
        theta, losses = descend(theta, *views)
        error = largest_error(theta)
        print(f"  {size:3}²: loss {losses[0]:.3f} → {losses[-1]:.3f}, {error:.2f} pixels off")

    path = out / "registration.png"
    overlays = {"overlaid": (source + target) / 2, "aligned": (warp(source, theta) + target) / 2}
    save_picture(path, {"source": source, "target": target, **overlays})
    print(f"Saved {path}")
    if not error < 0.5:
        sys.exit("The views are not aligned to half a pixel.")


if __name__ == "__main__":
    app.run(main)
