"""Crop, flip, rotate and normalise photographs of different sizes, and their masks, in one step."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import skimage
from absl import app, flags
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import jaxdist

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the figure to.")
PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket"]
SIZE = (160, 160)
MEAN, DEVIATION = np.float32([124, 116, 104]), np.float32([58, 57, 57])  # of ImageNet
IGNORED = 255  # the label of pixels that a rotation brings in
PADDING = 99  # the label of the batch's padding, which must never show up in a result


def random_box(key, size):
    """Return a box inside an image of this (width, height), flipped half of the time."""
    side_key, corner_key, flip_key = jax.random.split(key, 3)
    side = size.min() * jax.random.uniform(side_key, minval=0.5)
    x0, y0 = (size - side) * jax.random.uniform(corner_key, (2,))
    x1, y1 = jnp.minimum(jnp.array([x0, y0]) + side, size)
    flips = jax.random.bernoulli(flip_key)
    return jnp.array([jnp.where(flips, x1, x0), y0, jnp.where(flips, x0, x1), y1])


@jax.jit
@jax.vmap
def augment(key, image, mask, size):
    """Return a normalised random view of a padded image, and the same view of its mask."""
    box_key, angle_key = jax.random.split(key)
    box = random_box(box_key, size)
    image = jaxdist.resized_crop(image, box, SIZE)
    mask = jaxdist.resized_crop(mask[..., None], box, SIZE, "nearest")[..., 0]

    angle = jax.random.uniform(angle_key, minval=-0.5, maxval=0.5)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    # In the default units, from -1 to 1, this is a pure rotation only because SIZE is square.
    grid = jaxdist.affine_grid([[cos, -sin, 0], [sin, cos, 0]], SIZE)
    image = jaxdist.grid_sample((image - MEAN) / DEVIATION, grid)
    return image, jaxdist.grid_sample(mask, grid, "nearest", fill_value=IGNORED, channel_axis=None)


def label(photograph):
    """Return a mask of dark, middle and bright regions, and the two thresholds between them."""
    brightness = skimage.filters.gaussian(photograph.mean(-1), 3)
    levels = np.quantile(brightness, [1 / 3, 2 / 3])
    return np.digitize(brightness, levels).astype(np.uint8), levels


def stack_padded(arrays, fill):
    height, width = np.max([array.shape[:2] for array in arrays], axis=0)
    batch = np.full((len(arrays), height, width, *arrays[0].shape[2:]), fill, np.uint8)
    for padded, array in zip(batch, arrays, strict=True):
        padded[: array.shape[0], : array.shape[1]] = array
    return batch


def draw(images, views, path):
    figure = Figure(figsize=(14, 8), layout="constrained")
    grid = figure.subplots(len(images), 1 + 2 * len(views), subplot_kw={"xticks": [], "yticks": []})
    colours = ListedColormap(["navy", "teal", "gold"]).with_extremes(over="lightgray")
    for i, (row, image) in enumerate(zip(grid, images, strict=True)):
        row[0].imshow(image)
        for (pictures, masks), left, right in zip(views, row[1::2], row[2::2], strict=True):
            left.imshow(np.clip(pictures[i] / 255, 0, 1))
            right.imshow(masks[i], colours, vmin=0, vmax=2, interpolation="nearest")
    for panel, title in zip(grid[0], ["padded input", *["view", "mask"] * len(views)], strict=True):
        panel.set_title(title)
    figure.savefig(path, dpi=80)


def main(_):
    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)

    photographs = [getattr(skimage.data, name)() for name in PHOTOGRAPHS]
    labels, levels = zip(*map(label, photographs), strict=True)
    images, masks = stack_padded(photographs, (255, 0, 255)), stack_padded(labels, PADDING)
    sizes = np.float32([photograph.shape[1::-1] for photograph in photographs])

    views = []
    for keys in jax.random.split(jax.random.key(0), (3, len(images))):
        normalised, view_masks = jax.device_get(augment(keys, images, masks, sizes))
        views.append((normalised * DEVIATION + MEAN, view_masks))
    draw(images, views, out / "augmentation.png")
    print(f"Saved {out / 'augmentation.png'}")

    agreements = [
        np.mean(np.digitize(picture.mean(-1), own_levels) == mask, where=mask != IGNORED)
        for pictures, view_masks in views
        for picture, mask, own_levels in zip(pictures, view_masks, levels, strict=True)
    ]
    print(f"Masks match the brightness of their views at {np.mean(agreements):.0%} of pixels.")
    if np.mean(agreements) < 0.8:
        sys.exit("Each mask should move with its image.")
    if np.unique([view_masks for _, view_masks in views]).tolist() != [0, 1, 2, IGNORED]:
        sys.exit("The masks should hold the three classes and the ignored label, and no padding.")


if __name__ == "__main__":
    app.run(main)
