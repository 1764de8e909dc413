"""roi_align, and the definition that tests/image/roi uses, against ONNX's reference `RoiAlign`."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import jaxdist
from tests.image.roi import definition


def by_onnx(image, boxes, shape, batch_index, spatial_scale, sampling_ratio, aligned):
    node = helper.make_node(
        "RoiAlign",
        ["X", "rois", "batch_indices"],
        ["Y"],
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=shape[0],
        output_width=shape[1],
        sampling_ratio=sampling_ratio or 0,
        spatial_scale=spatial_scale,
    )
    inputs = {"X": np.moveaxis(image, -1, 1), "rois": boxes, "batch_indices": batch_index}
    return np.moveaxis(ReferenceEvaluator(node).run(None, inputs)[0], 1, -1)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("sampling_ratio", [None, 1, 2])
def test_random_sizes_and_boxes(aligned, sampling_ratio):
    rng = np.random.default_rng([aligned, sampling_ratio or 0])
    (height, width), shape = rng.integers(1, 24, 2), tuple(rng.integers(1, 6, 2).tolist())
    image, scale = rng.random((3, height, width, 2), np.float32), float(rng.choice([1, 0.25]))
    boxes = definition.varied_boxes(rng, height, width) / scale
    options = {"batch_index": rng.integers(3, size=len(boxes)), "spatial_scale": scale}
    options |= {"sampling_ratio": sampling_ratio, "aligned": aligned}
    expected = by_onnx(image, boxes, shape, **options)
    for roi_align in (jaxdist.roi_align, definition.roi_align):
        np.testing.assert_allclose(roi_align(image, boxes, shape, **options), expected, atol=2e-5)
