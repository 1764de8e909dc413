"""ROI align a sample at a time, in float64. tests/peers checks this against ONNX's reference."""

import numpy as np
from scipy import ndimage


def roi_align(image, boxes, shape, batch_index, spatial_scale=1, sampling_ratio=None, aligned=True):
    result = np.zeros((len(boxes), *shape, image.shape[-1]))
    corners = np.float64(boxes).reshape(-1, 2, 2)[..., ::-1] * spatial_scale - 0.5 * aligned
    for pooled, (start, end), features in zip(result, corners, image[batch_index], strict=True):
        size = end - start if aligned else np.maximum(end - start, 1)
        ratios = [sampling_ratio] * 2 if sampling_ratio else np.ceil(size / shape).astype(int)
        if min(ratios) < 1:
            continue
        axes = zip(start, size, np.multiply(shape, ratios), strict=True)
        y, x = np.meshgrid(*(a + (np.arange(n) + 0.5) * s / n for a, s, n in axes), indexing="ij")
        near = (y >= -1) & (y <= image.shape[1]) & (x >= -1) & (x <= image.shape[2])
        for channel, plane in enumerate(np.moveaxis(np.float64(features), -1, 0)):
            samples = near * ndimage.map_coordinates(plane, [y, x], order=1, mode="nearest")
            pooled[..., channel] = samples.reshape(shape[0], ratios[0], shape[1], -1).mean((1, 3))
    return result


def varied_boxes(rng, height, width):
    """Return 60 boxes: any, whole-numbered, of one pixel, tiny, inverted, empty and oversize."""
    size = np.array([width, height])
    start, extent = rng.uniform(-0.4, 1.1, (60, 2)) * size, rng.uniform(0, 1, (60, 2)) * size
    start[20:40], extent[20:30], extent[30:40] = start[20:40].round(), extent[20:30].round(), 1
    extent[40:44] /= 100
    extent[44:48] *= [[-1, 1], [1, -1], [-1, -1], [0, 0]]
    start[48:54], extent[48:54] = -extent[48:54] * 3, extent[48:54] * 9
    start[54], extent[54] = 0, size
    return np.float32(np.concatenate([start, start + extent], 1))
