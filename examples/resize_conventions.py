"""Resize a photograph as each of five libraries would, and show how far apart the results are."""

import sys
from pathlib import Path

import jax
import numpy as np
from absl import app, flags
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

import jaxdist

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the figure to.")
CONVENTIONS = ["jax", "torch", "pillow", "opencv", "tensorflow"]
METHODS = ["nearest", "linear", "cubic", "area"]
SIZE = (72, 96)
LARGEST_SHOWN = 64  # the top of the colour scale for differences, out of 255


def draw(results, differences, path):
    figure = Figure(figsize=(13, 10.5), layout="constrained")
    grid = figure.subplots(
        1 + len(METHODS), len(CONVENTIONS), subplot_kw={"xticks": [], "yticks": []}
    )
    for column, convention in zip(grid.T, CONVENTIONS, strict=True):
        column[0].imshow(np.clip(results["linear", convention] / 255, 0, 1), interpolation="none")
        column[0].set_title(convention)
        for panel, method in zip(column[1:], METHODS, strict=True):
            difference = differences[method, convention]
            shown = panel.imshow(difference, "magma", vmin=0, vmax=LARGEST_SHOWN)
            panel.set_xlabel(f"up to {difference.max():.0f}")
    labels = ["linear", *(f"{method}: difference" for method in METHODS)]
    for panel, label in zip(grid[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    figure.colorbar(shown, ax=grid[1:], shrink=0.5, label="difference from jax, of 255 levels")
    figure.savefig(path, dpi=80)


def main(_):
    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)

    photograph = load_sample_image("china.jpg")[60:370, :413].astype(np.float32)
    results, differences = {}, {}
    print("Largest difference from jax, of 255 levels, with each library's defaults:")
    print(" " * 8 + "".join(f"{convention:>12}" for convention in CONVENTIONS))
    for method in METHODS:
        for convention in CONVENTIONS:
            result = jaxdist.resize(photograph, SIZE, method, axes=(0, 1), convention=convention)
            results[method, convention] = np.asarray(result)
            differences[method, convention] = np.abs(result - results[method, "jax"]).max(-1)
        print(f"{method:8}" + "".join(f"{differences[method, c].max():12.2f}" for c in CONVENTIONS))

    draw(results, differences, out / "resize_conventions.png")
    print(f"Saved {out / 'resize_conventions.png'}")

    expected = jax.image.resize(photograph, (*SIZE, 3), "linear")
    if np.abs(results["linear", "jax"] - expected).max() > 0.05:
        sys.exit("The default convention should give what jax.image.resize gives.")
    if differences["linear", "pillow"].max() > 0.05 or differences["linear", "torch"].max() < 10:
        sys.exit("Pillow's convention should antialias as JAX's does, and PyTorch's should not.")


if __name__ == "__main__":
    app.run(main)
