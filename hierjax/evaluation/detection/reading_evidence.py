"""Evidence that one reading of a detector's results is wrong, since another finds the objects.

A bad detector is bad in every reading, so a low score is no evidence. A reading is refuted if the
other has no mistake, or corrects significantly many mistakes of the most confident detections.
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, special

from hierjax.evaluation.detection.overlaps import best_rows, paired_iou
from hierjax.io.boxes.annotations import Annotations, ScoredBoxes
from hierjax.io.boxes.conventions import MAX_FRACTION, RESIZINGS, Resizing, centres, to_corners

_HIT, _CLOSE, _STEP = 0.5, 0.75, 0.05  # COCO's IoU thresholds: the lowest, the strict, their step.
_ROUNDING = 0.5  # Pixels.
_SIGNIFICANCE = 0.005
_MAX_DETECTIONS, _MAX_PAIRS = 500, 100_000


def lies_inside(found: ScoredBoxes, truth: Annotations) -> bool:
    """Whether each box lies in its image, and they are not fractions taken for pixels."""
    corners, sizes = to_corners(found.xywh), np.tile(truth.sizes[found.images], 2)
    is_inside = (corners >= -2 * _ROUNDING) & (corners <= sizes + 2 * _ROUNDING)
    return bool(is_inside.all()) and not are_fractions(found, truth)


def are_fractions(found: ScoredBoxes, truth: Annotations) -> bool:
    """Whether the boxes are fractions that were taken for pixels."""
    return bool(found.xywh.any() and found.xywh.max() < MAX_FRACTION <= truth.xywh.max(initial=0))


def is_implausible(found: ScoredBoxes, truth: Annotations) -> bool:
    """Whether the boxes are misread fractions, or the centre of one lies beyond its image."""
    is_beyond = centres(found.xywh) > truth.sizes[found.images]
    return are_fractions(found, truth) or bool(is_beyond.any())


def fits_better(rival: ScoredBoxes, found: ScoredBoxes, truth: Annotations) -> bool:
    """Whether the objects, or else the edges of the images, favour the rival reading."""
    top, same_images = TopDetections(rival, truth), np.array_equal(found.images, rival.images)
    if same_images and np.array_equal(found.xywh, rival.xywh):
        return top.refute_labels(found, rival.labels)
    if TopDetections(found, truth).refute_boxes(rival, found):
        return False
    is_more_inside = lies_inside(rival, truth) and not lies_inside(found, truth)
    return (same_images and is_more_inside) or top.refute_boxes(found, rival)


class TopDetections:
    """The most confident detections of a reading, each paired with every object in its image.

    An image gives as many detections as it has objects, so that extra boxes gain nothing.
    """

    def __init__(self, found: ScoredBoxes, truth: Annotations) -> None:
        self._truth = truth
        objects = np.flatnonzero(~truth.crowd)
        self._objects = objects[np.argsort(truth.images[objects], kind="stable")]
        self._counts = np.bincount(truth.images[objects], minlength=len(truth.image_ids))
        rows = best_rows(found.images, found.scores, self._counts)
        rows = rows[np.argsort(-found.scores[rows], kind="stable")][:_MAX_DETECTIONS]
        counts = self._counts[found.images[rows]]
        self.rows = rows[np.cumsum(counts) - counts < _MAX_PAIRS]

    def overlaps(self, found: ScoredBoxes) -> tuple[np.ndarray, np.ndarray]:
        """In some reading, each detection's highest IoU with an object, and that object or -1."""
        detections, objects = self._pairs(found)
        ious = _iou(found.xywh[self.rows[detections]], self._truth.xywh[objects])
        best = best_rows(detections, ious, 1)
        highest, nearest = np.zeros(len(self.rows)), np.full(len(self.rows), -1)
        highest[detections[best]], nearest[detections[best]] = ious[best], objects[best]
        return highest, nearest

    def coincide(self, found: ScoredBoxes) -> bool:
        """Whether every detection is the box of an object, but for rounding."""
        _, objects = self.overlaps(found)
        if not len(objects) or objects.min() < 0:
            return False
        return bool(np.abs(found.xywh[self.rows] - self._truth.xywh[objects]).max() <= _ROUNDING)

    def refute_boxes(
        self, found: ScoredBoxes, rival: ScoredBoxes, *, is_fitted: bool = False
    ) -> bool:
        """Whether the boxes of `rival` show those of `found` to be misread.

        If the rival's size `is_fitted` to the objects, it could move any one box near an object.
        """
        (ours, _), (theirs, objects) = self.overlaps(found), self.overlaps(rival)
        if self.coincide(rival) and (not is_fitted or rival.xywh[self.rows].all(axis=1).any()):
            margin = 1 - _CLOSE if is_fitted else _STEP
            return not self.coincide(found) and bool((theirs - ours > margin).any())
        corrected = objects[theirs - ours >= _HIT]
        count = len(np.unique(self._truth.xywh[corrected], axis=0) if is_fitted else corrected)
        return _is_significant(count, int(np.sum((ours < _HIT) | (theirs - ours <= -_HIT))))

    def refute_labels(
        self, found: ScoredBoxes, rival: np.ndarray, *, is_fitted: bool = False
    ) -> bool:
        """Whether the labels `rival` show those of `found` to be misread.

        One class alone is no evidence: a detector may take every cat for a dog. If the rival
        `is_fitted` to the objects, its first correction in each class is no evidence either.
        """
        rows, true = self.hits(found)
        was_right, is_right = found.labels[rows] == true, rival[rows] == true
        corrected = true[is_right & ~was_right]
        if (classes := len(np.unique(corrected))) < 2:
            return False
        if is_right.all() and not is_fitted:
            return True
        free = classes if is_fitted else 0
        return _is_significant(len(corrected) - free, int(np.sum(~was_right | ~is_right)) - free)

    def hits(self, found: ScoredBoxes) -> tuple[np.ndarray, np.ndarray]:
        """The detections with a label that lie closely on an object, and those objects' labels."""
        ious, objects = self.overlaps(found)
        is_hit = (ious >= _CLOSE) & (found.labels[self.rows] >= 0)
        return self.rows[is_hit], self._truth.labels[objects[is_hit]]

    def renaming(self, found: ScoredBoxes) -> dict[int, int]:
        """The one-to-one change of labels that makes most detections right."""
        rows, true = self.hits(found)
        ours, row_of = np.unique(found.labels[rows], return_inverse=True)
        theirs, column_of = np.unique(true, return_inverse=True)
        counts = 0.5 * (ours[:, None] == theirs)  # On a tie, a label stays.
        np.add.at(counts, (row_of, column_of), 1)
        pairs = zip(*optimize.linear_sum_assignment(counts, maximize=True), strict=True)
        return {
            int(ours[a]): int(theirs[b]) for a, b in pairs if counts[a, b] and ours[a] != theirs[b]
        }

    def likely_resizings(self, found: ScoredBoxes) -> Iterator[tuple[str, bool]]:
        """For each way to resize images, the units in which these boxes come nearest to objects.

        Noise blurs that estimate, so the round sizes near it come too, marked with True.
        """
        detections, objects = self._pairs(found)
        boxes, true = found.xywh[self.rows[detections]], self._truth.xywh[objects]
        sizes = self._truth.sizes[self._truth.images[objects]]
        is_long = np.arange(2) == sizes.argmax(axis=1, keepdims=True)
        for kind in RESIZINGS:
            with np.errstate(all="ignore"):  # Sizes that are not known give NaN.
                # Each pair suggests the size at which its far corners meet.
                factors = to_corners(boxes)[:, 2:] / to_corners(true)[:, 2:]
                suggested = factors / Resizing(kind, np.ones(1)).factors(sizes)
                target = suggested = suggested if kind == "stretch" else suggested[is_long, None]
                for _ in range(2):
                    ious = _iou(Resizing(kind, target).undo(boxes, sizes), true)
                    best = best_rows(detections, np.nan_to_num(ious), 1)
                    target = np.median(suggested[best], axis=0) if len(best) else np.zeros(1)
            if np.isfinite(target).all() and (target > 0).all():
                steps = (0.05, 0.001) if kind == "scale" else (32, 100, 1)
                for step in steps:
                    rounded = np.maximum(np.round(target / step), 1) * step
                    yield str(Resizing(kind, rounded)), step != steps[-1]

    def _pairs(self, found: ScoredBoxes) -> tuple[np.ndarray, np.ndarray]:
        images = found.images[self.rows]
        counts, starts = self._counts[images], (np.cumsum(self._counts) - self._counts)[images]
        detections = np.repeat(np.arange(len(images)), counts)
        offsets = np.arange(len(detections)) - (np.cumsum(counts) - counts)[detections]
        return detections, self._objects[starts[detections] + offsets]


def _is_significant(successes: int, trials: int) -> bool:
    """The exact sign test: whether so many successes are too many for a fair coin."""
    return successes > 0 and bool(special.bdtrc(successes - 1, trials, 0.5) < _SIGNIFICANCE)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return paired_iou(to_corners(first), to_corners(second))
