"""How boxes overlap, which are the best, and which object each detection finds. All in NumPy."""

import hotcoco
import numpy as np

from hierjax.io.boxes.annotations import Annotations, ScoredBoxes

_MATCH = 0.5  # IoU
_MAX_PER_IMAGE = 1000


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of the boxes in each row, which are given by their corners."""
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    shared = np.maximum(sides, 0).prod(axis=1)
    areas = sum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return shared / np.maximum(areas - shared, np.finfo(float).tiny)


def best_rows(keys: np.ndarray, scores: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """The rows of the `count` highest scores for each key, by key and then from the best.

    As an array, `count` is indexed by the keys.
    """
    order = np.lexsort([-scores, keys])
    keys = keys[order]
    ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return order[ranks < (count[keys] if isinstance(count, np.ndarray) else count)]


def best_of_each(keys: np.ndarray, found: ScoredBoxes, cap: int) -> ScoredBoxes:
    """The `cap` best detections with each key, in their original order."""
    return found.take(np.sort(best_rows(keys, found.scores, cap)))


def match_boxes(truth: Annotations, found: ScoredBoxes) -> tuple[np.ndarray, ...]:
    """Each object's detection or -1; and each detection's best IoU, and whether it is ignored.

    Detections choose in their order, those of the right class before all others.
    """
    partner, is_paired = np.full(len(truth.labels), -1), np.zeros(len(found.scores), bool)
    nearest, is_ignored = np.zeros(len(found.scores)), np.zeros(len(found.scores), bool)
    images = len(truth.image_ids)
    for objects, rows in zip(*(_by_image(x.images, images) for x in (truth, found)), strict=True):
        is_ignored[rows[_MAX_PER_IMAGE:]], rows = True, rows[:_MAX_PER_IMAGE]
        for part in np.array_split(objects, 1 + len(objects) // _MAX_PER_IMAGE):
            is_crowd, is_same = truth.crowd[part], found.labels[rows, None] == truth.labels[part]
            overlaps = hotcoco.mask.bbox_iou(found.xywh[rows], truth.xywh[part], is_crowd)
            nearest[rows] = np.maximum(nearest[rows], overlaps.max(axis=1, initial=0))
            is_ignored[rows] |= ((overlaps >= _MATCH) & is_crowd & is_same).any(axis=1)
            pairs = np.nonzero((overlaps >= _MATCH) & ~is_crowd)
            order = np.lexsort((-overlaps[pairs], pairs[0], ~is_same[pairs]))
            for row, match in zip(rows[pairs[0][order]], part[pairs[1][order]], strict=True):
                if partner[match] < 0 and not is_paired[row]:
                    partner[match], is_paired[row] = row, True
    return partner, nearest, is_ignored


def _by_image(images: np.ndarray, count: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(images.astype(int), minlength=count))
    return np.split(np.argsort(images, kind="stable"), ends[:-1])
