"""Boxes, anchors and non-maximum suppression in pure JAX, with static shapes.

Boxes are `(x0, y0, x1, y1)` in pixels. Each function takes one image; `jax.vmap` batches it.
"""

from hierjax.detection.anchors import grid_anchors, match_anchors
from hierjax.detection.geometry import box_iou, decode_boxes, encode_boxes
from hierjax.detection.multilevel import Detections, multilevel_nms
from hierjax.detection.pooling import roi_align
from hierjax.detection.suppression import nms

__all__ = [
    "Detections",
    "box_iou",
    "decode_boxes",
    "encode_boxes",
    "grid_anchors",
    "match_anchors",
    "multilevel_nms",
    "nms",
    "roi_align",
]
