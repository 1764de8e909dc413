"""Crop past the edge, flip and normalise photographs, their masks and their boxes, in one step."""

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
IGNORED = 255  # the label of what lies outside a photograph
OBJECT = 3  # the label of a rectangle in each photograph, which also has a bounding box
GREY = np.uint8(MEAN)


def random_window(key, size):
    """Return a square around an image of this (width, height), flipped half of the time.

    It may pass any edge of the image, and may be larger than it.
    """
    side_key, centre_key, flip_key = jax.random.split(key, 3)
    side = size.max() * jax.random.uniform(side_key, minval=0.6, maxval=1.5)
    x, y = size * jax.random.uniform(centre_key, (2,), minval=0.3, maxval=0.7)
    half_width = jnp.where(jax.random.bernoulli(flip_key), -side, side) / 2
    return jnp.array([x - half_width, y - side / 2, x + half_width, y + side / 2])


@jax.jit
@jax.vmap
def augment(key, image, mask, box, size):
    """Return a normalised random view of a padded image, with its mask and its bounding box."""
    window = random_window(key, size)
    image = jaxdist.resized_crop(image, window, SIZE, fill_value=GREY)
    mask = jaxdist.resized_crop(
        mask, window, SIZE, "nearest", fill_value=IGNORED, channel_axis=None
    )
    extent = jnp.array(SIZE[::-1])
    corners = (box.reshape(2, 2) - window[:2]) / (window[2:] - window[:2]) * extent
    return (image - MEAN) / DEVIATION, mask, jnp.sort(corners.clip(0, extent), axis=0).ravel()


def bounds(selected):
    """Return the (x0, y0, x1, y1) around the true pixels."""
    rows, columns = np.nonzero(selected)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def label(photograph):
    """Return a mask of dark, middle and bright regions and an object, and the two thresholds."""
    brightness = skimage.filters.gaussian(photograph.mean(-1), 3)
    levels = np.quantile(brightness, [1 / 3, 2 / 3])
    mask, (height, width) = np.digitize(brightness, levels).astype(np.uint8), brightness.shape
    mask[height // 3 : 2 * height // 3, width // 4 : width // 2] = OBJECT
    return mask, levels


def stack_padded(arrays, fill):
    height, width = np.max([array.shape[:2] for array in arrays], axis=0)
    batch = np.full((len(arrays), height, width, *arrays[0].shape[2:]), fill, np.uint8)
    for padded, array in zip(batch, arrays, strict=True):
        padded[: array.shape[0], : array.shape[1]] = array
    return batch


def draw(images, views, path):
    figure = Figure(figsize=(14, 8), layout="constrained")
    grid = figure.subplots(len(images), 1 + 2 * len(views), subplot_kw={"xticks": [], "yticks": []})
    colours = ListedColormap(["navy", "teal", "gold", "crimson"]).with_extremes(over="lightgray")
    for i, (row, image) in enumerate(zip(grid, images, strict=True)):
        row[0].imshow(image)
        for (pictures, masks, boxes), left, right in zip(views, row[1::2], row[2::2], strict=True):
            left.imshow(np.clip(pictures[i] / 255, 0, 1))
            (x0, y0, x1, y1) = boxes[i] - 0.5  # Matplotlib counts from the first pixel's centre
            left.plot(
                [x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], "crimson", scalex=False, scaley=False
            )
            right.imshow(masks[i], colours, vmin=0, vmax=OBJECT, interpolation="nearest")
    for panel, title in zip(grid[0], ["padded input", *["view", "mask"] * len(views)], strict=True):
        panel.set_title(title)
    figure.savefig(path, dpi=80)


def main(_):
    out = Path(OUT.value)
    out.mkdir(parents=True, exist_ok=True)

    photographs = [getattr(skimage.data, name)() for name in PHOTOGRAPHS]
    labels, levels = zip(*map(label, photographs), strict=True)
    # The batch is padded with the fills, so a window reads the same past any photograph's edge.
    images, masks = stack_padded(photographs, GREY), stack_padded(labels, IGNORED)
    boxes = np.float32([bounds(mask == OBJECT) for mask in labels])
    sizes = np.float32([photograph.shape[1::-1] for photograph in photographs])

    views = []
    for keys in jax.random.split(jax.random.key(0), (3, len(images))):
        normalised, *annotations = jax.device_get(augment(keys, images, masks, boxes, sizes))
        views.append((normalised * DEVIATION + MEAN, *annotations))
    draw(images, views, out / "augmentation.png")
    print(f"Saved {out / 'augmentation.png'}")

    check(*map(np.concatenate, zip(*views, strict=True)), levels * len(views))


def check(pictures, masks, boxes, levels):
    outside = masks == IGNORED
    regions = np.array([np.digitize(*pair) for pair in zip(pictures.mean(-1), levels, strict=True)])
    agreement = np.mean(regions == masks, where=masks < OBJECT)
    is_grey = np.mean(np.abs(pictures - GREY).max(-1) < 1, where=outside)
    box_error = np.abs([bounds(mask == OBJECT) for mask in masks] - boxes).max()
    print(
        f"{outside.mean():.0%} of the pixels lie past an edge, and {is_grey:.0%} of those are grey."
    )
    print(f"Masks match the brightness of their views at {agreement:.0%} of the other pixels.")
    print(f"Boxes are within {box_error:.2f} pixels of their objects' masks.")
    if agreement < 0.8 or is_grey < 0.95:
        sys.exit("Each mask should move with its image.")
    if box_error > 0.501:
        sys.exit("Each box should move with its mask.")


if __name__ == "__main__":
    app.run(main)
