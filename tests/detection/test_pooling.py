import math

import jax
import numpy as np
import pytest

from hierjax import InputError
from hierjax.detection import roi_align


def bilinear(features, y, x):
    rows, columns, _ = features.shape
    if not (-1 <= y <= rows and -1 <= x <= columns):
        return np.zeros(features.shape[-1])
    down = np.maximum(1 - np.abs(np.arange(rows) - np.clip(y, 0, rows - 1)), 0)
    across = np.maximum(1 - np.abs(np.arange(columns) - np.clip(x, 0, columns - 1)), 0)
    return np.einsum("r,c,rcf->f", down, across, features)


def plain_roi_align(maps, box, size, samples):
    """With the level of Lin et al. (2017), Eq. 1, among P2 to P5."""
    side = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
    level = int(np.clip(np.floor(4 + math.log2(side / 224 + 1e-8)), 2, 5))
    x0, y0, x1, y1 = box / 2**level - 0.5
    pooled = np.zeros((size, size, maps[0].shape[-1]))
    down, across = (samples or math.ceil(span / size) for span in (y1 - y0, x1 - x0))
    for row, column, i, j in np.ndindex(size, size, down, across):
        y = y0 + (row + (i + 0.5) / down) * (y1 - y0) / size
        x = x0 + (column + (j + 0.5) / across) * (x1 - x0) / size
        pooled[row, column] += bilinear(maps[level - 2], y, x) / (down * across)
    return pooled


STRIDES = (4, 8, 16, 32)
BOXES = np.array(
    [
        [10.3, 20.7, 50.2, 44.9],
        [100, 100, 212, 212],  # Exactly on the step to P3.
        [30, 40, 330, 290],
        [0, 0, 640, 480],
        [-40, -30, 25, 35],
        [600, 440, 700, 520],
        [7, 7, 7, 7],
        [-300, 200, 900, 209],
        [50, 60, 51.5, 61],
    ]
)


@pytest.fixture(scope="module")
def maps():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(480 // s, 640 // s, 2)).astype(np.float32) for s in STRIDES]


@pytest.mark.parametrize(("size", "samples"), [(7, 2), (3, 1), (7, 0), (2, 0)])
def test_roi_align_equals_its_definition(maps, size, samples):
    expected = [plain_roi_align(maps, box, size, samples) for box in BOXES]
    with jax.numpy_rank_promotion("raise"):
        pooled = roi_align(maps, BOXES, STRIDES, size=size, samples=samples)
    np.testing.assert_allclose(pooled, expected, atol=1e-4)


@pytest.mark.slow
def test_many_boxes_keep_their_order_and_no_box_is_no_row(maps):
    order = np.random.default_rng(0).integers(len(BOXES), size=150)
    few, many = (roi_align(maps, boxes, STRIDES, samples=0) for boxes in (BOXES, BOXES[order]))
    np.testing.assert_allclose(many, few[order], atol=1e-5)
    assert roi_align(maps, BOXES[:0], STRIDES).shape == (0, 7, 7, 2)


def test_the_gradient_is_the_transpose_of_the_pooling(maps):
    gradient = jax.jit(jax.grad(lambda maps: roi_align(maps, BOXES, STRIDES).sum()))(maps)
    total = sum(np.vdot(part, features) for part, features in zip(gradient, maps, strict=True))
    expected = sum(plain_roi_align(maps, box, 7, 2).sum() for box in BOXES)
    assert total == pytest.approx(expected, abs=1e-2)


def test_a_bare_map_or_missing_strides_are_refused(maps):
    with pytest.raises(InputError, match="list of"):
        roi_align(maps[3], BOXES, [32])
    with pytest.raises(InputError, match="rising strides"):
        roi_align(maps, BOXES, [4])
